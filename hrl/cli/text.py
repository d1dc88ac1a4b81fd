"""What the commands print."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from hrl.agent.builder import build
from hrl.agent.config import AgentConfig
from hrl.agent.level import Level
from hrl.cli.catalogue import roles_of
from hrl.config.run import RunConfig
from hrl.core import registry, yaml_io
from hrl.core.module import Module
from hrl.run.runner import Result
from hrl.study.plan import shown
from hrl.study.search.record import BEST_FILE, Record
from hrl.study.status import RunStatus
from hrl.training.env_factory import EnvFactory


def result(run: Result) -> str:
    last = run.evaluations[-1] if run.evaluations else {}
    lines = {key.removeprefix("eval/"): value for key, value in last.items() if "/" in key}
    total, most = sum(run.seconds.values()), sorted(run.seconds.items(), key=lambda x: -x[1])[:5]
    if total:
        shares = ", ".join(f"{name} {seconds / total:.0%}" for name, seconds in most)
        lines["time"] = f"{tqdm.format_interval(total)} ({shares})"
    return scores(
        {"step": f"{run.step:,}", **lines, "run": run.path, "video": run.video, "W&B": run.wandb}
    )


def scores(values: dict[str, Any]) -> str:
    shown = {
        k: f"{v:.3f}" if isinstance(v, float) else v for k, v in values.items() if v is not None
    }
    width = max(map(len, shown)) + 2
    return "\n".join(f"{name:<{width}}{value}" for name, value in shown.items())


def dataset(found: dict[str, Any]) -> str:
    lines = {key: value for key, value in found.items() if key != "arrays"}
    for key in ("length", "return"):
        lines[key] = lines[key] and "{mean:.6g} ({least:.6g} to {most:.6g})".format(**lines[key])
    return scores(lines | {_printable(key): kind for key, kind in found["arrays"].items()})


def statuses(runs: list[RunStatus]) -> str:
    table = [["variant", "task", "seed", "state", "step", "score", "left", ""]]
    for run in runs:
        shown = [name for name in ("success", "return") if run.scores.get(name) is not None]
        table.append([
            _printable(run.variant), _printable(run.task or ""), str(run.seed), run.state,
            f"{run.step:,}" + (f"/{run.steps:,}" if run.steps else ""),
            ", ".join(f"{name} {run.scores[name]:.2f}" for name in shown),
            "" if run.seconds_left is None else tqdm.format_interval(run.seconds_left),
            _printable(run.cause or ""),
        ])  # fmt: skip
    if len({run.task for run in runs} - {None}) < 2:
        table = [[row[0], *row[2:]] for row in table]
    return _aligned(table)


def search(folder: str) -> str:
    """The trials of the search in `folder`, best first, and its result. Empty if it holds none."""
    if (record := Record.read(path := Path(folder).expanduser())) is None:
        return ""
    table = [["trial", "state", _printable(record.metric or "score"), "fresh seeds", *record.space]]
    for trial in sorted(record.ranked(), key=lambda x: x.number != record.best):
        table.append([
            str(trial.number), trial.state, "" if trial.score is None else f"{trial.score:.4g}",
            trial.confirmation(), *(_printable(shown(trial.settings[k])) for k in record.space),
        ])  # fmt: skip
    if record.best is None:
        return _aligned(table)
    fresh = record.trials[record.best].confirmation()
    expected = f"\nIt scored {fresh} on fresh seeds: expect that, not the score of its trial."
    best = f"best: trial {record.best}, in {path / BEST_FILE}{expected * bool(fresh)}"
    return f"{_aligned(table)}\n\n{best}"


def _aligned(table: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def _printable(text: str) -> str:
    """On one line, and with nothing that a terminal would obey."""
    return "".join(x if x.isprintable() else repr(x)[1:-1] for x in " ".join(text.split()))


def config_and_graph(config: RunConfig) -> str:
    """The graph is a comment, so that the whole is a config file. With an env, it is built."""
    level = None
    if config.env is not None:
        task = EnvFactory.for_training(config).probe().task
        level = build(config.agent, task.contract.spec, task, 1, 0, torch.device("cpu")).level
    graph = "\n".join(f"# {line}" for line in _graph(config.agent, level, "agent", 0))
    return f"{yaml_io.to_text(config.to_data())}\n{graph}"


def _graph(config: AgentConfig, level: Level | None, path: str, depth: int) -> Iterator[str]:
    indent, title = "  " * depth, f"level {depth}: {path}" + " (frozen)" * config.frozen
    if level is not None:
        target = "the env" if level.below is None else f"level {depth + 1}"
        title += f", {level.inputs.size} inputs -> {level.spec.actions} actions for {target}"
    yield indent + title
    for slot, module in config.slots():
        roles = ", ".join(roles_of(registry.lookup(module.type_name)))
        line = f"{indent}  {slot:<12}{module.type_name:<19}{roles}"
        if level is not None and (found := level.needs.get(level.get(slot))):
            names = [x.path if isinstance(x, Module) else type(x).__name__ for x in found]
            line += f"  <- {', '.join(dict.fromkeys(names))}"
        yield line
    if config.below is not None:
        yield from _graph(config.below, level and level.below, f"{path}.below", depth + 1)

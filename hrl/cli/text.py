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
from hrl.core.secrets import mask
from hrl.reports.table import Table
from hrl.run.runner import Result
from hrl.study.plan import format_value
from hrl.study.search.record import BEST_FILE, SearchRecord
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
    """List names and values, one on each line. Values that are None are left out."""
    head, *rows = [
        (name, f"{value:.3f}" if isinstance(value, float) else str(value))
        for name, value in values.items()
        if value is not None
    ]
    table = Table.of(head)
    for row in rows:
        table.add(row)
    return table.as_text()


def dataset(found: dict[str, Any]) -> str:
    lines = {key: value for key, value in found.items() if key not in ("arrays", "events")}
    for key in ("length", "return"):
        lines[key] = lines[key] and "{mean:.6g} ({least:.6g} to {most:.6g})".format(**lines[key])
    text, events = scores(lines | found["arrays"]), found["events"]
    if not events:
        return text
    where = f"`{events['source']}`, in {events['steps']:,} steps"
    if not events["kinds"]:
        return f"{text}\n\nNo events were found in {where}."
    table = Table.of(["kind", "moves", "events", "median steps"])
    for number, kind in enumerate(events["kinds"]):
        table.add([str(number), kind["name"], f"{kind['count']:,}", str(kind["median_steps"])])
    return f"{text}\n\nEvents found in {where}:\n{table.as_text()}"


def statuses(runs: list[RunStatus]) -> str:
    """Tabulate the state of each run. The task gets a column if there are several."""
    several = len({run.task for run in runs} - {None}) > 1
    table = Table.of(["variant", *["task"] * several, "seed", "state", "step", "score", "left", ""])
    for run in runs:
        forms = {"success": ".2f", "return": ".2f", "loss": ".4g"}
        names = [name for name in forms if run.scores.get(name) is not None]
        table.add([
            run.variant, *[run.task or ""] * several, str(run.seed), run.state,
            f"{run.step:,}" + (f"/{run.steps:,}" if run.steps else ""),
            ", ".join(f"{name} {run.scores[name]:{forms[name]}}" for name in names),
            "" if run.seconds_left is None else tqdm.format_interval(run.seconds_left),
            run.cause or "",
        ])  # fmt: skip
    return table.as_text()


def search(folder: str) -> str:
    """Tabulate the trials of the search in `folder`, best first. Empty if it holds no search."""
    if (record := SearchRecord.read(path := Path(folder).expanduser())) is None:
        return ""
    table = Table.of(["trial", "state", record.metric or "score", "fresh seeds", *record.space])
    for trial in sorted(record.ranked(), key=lambda x: x.number != record.best):
        score = "" if trial.score is None else f"{trial.score:.4g}"
        settings = [format_value(mask(trial.settings)[key]) for key in record.space]
        table.add([str(trial.number), trial.state, score, trial.confirmation(), *settings])
    if record.best is None:
        return table.as_text()
    fresh = record.trials[record.best].confirmation()
    expected = f"\nIt scored {fresh} on fresh seeds: expect that, not the score of its trial."
    best = f"best: trial {record.best}, in {path / BEST_FILE}{expected * bool(fresh)}"
    return f"{table.as_text()}\n\n{best}"


def config_and_graph(config: RunConfig) -> str:
    """Show a config, and its module graph as a comment. With an env, the agent is built."""
    level = None
    if config.env is not None:
        task = EnvFactory.for_training(config).probe().task
        level = build(config.agent, task.contract.spec, task, 1, 0, torch.device("cpu")).level
    graph = "\n".join(f"# {line}" for line in _graph(config.agent, level, "agent", 0))
    return f"{yaml_io.to_text(mask(config.to_data()))}\n{graph}"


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

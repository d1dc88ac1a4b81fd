"""Training seeds of several variants, and going on with whatever is unfinished."""

import contextlib
import logging
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hrl import presets
from hrl.core import code, machine, yaml_io
from hrl.core.errors import InputError, unknown
from hrl.run.config import RunConfig
from hrl.run.loop import runner
from hrl.run.loop.signals import StopSignals
from hrl.run.resolve import Overrides, Source, read_overrides
from hrl.run.storage import files
from hrl.run.storage.folder import RunFolder
from hrl.study.executors import Executor, Local, Ray
from hrl.study.folder import Member, SweepFolder
from hrl.study.job import Job
from hrl.study.plan import Grid, Seeds, plan
from hrl.study.slurm import Slurm
from hrl.study.status import RunStatus, status_of

EXECUTORS: dict[str, type[Executor]] = {"local": Local, "ray": Ray, "slurm": Slurm}
log = logging.getLogger("hrl")


def sweep(
    source: Source,
    env: str | Callable[..., Any] | None = None,
    *,
    out: str | Path,
    seeds: Seeds | None = None,
    grid: Grid = (),
    variants: Mapping[str, Any] | None = None,
    steps: int | None = None,
    wandb: str | None = None,
    overrides: Overrides = (),
    executor: str = "local",
    options: Overrides = (),
) -> list[RunStatus]:
    """Train every variant at every point of the grid on every seed, or what is left of that.

    A run that fails stops no other, and raises nothing: look at the states that come back.

    Args:
        source: As for `train`. A file may also hold `variants`, `grid` and `seeds`.
        env: A Gymnasium id, or a function in a file that the runs can import.
        out: The sweep folder.
        seeds: Numbers, or text such as `0-4`.
        grid: The values of each dotted key, or a list of `KEY=A,B` strings.
        variants: What each changes, by name: parts of a config, or dotted keys.
        steps: Each run's budget. A larger one extends finished runs.
        wandb: As for `train`.
        overrides: Changes to every variant.
        executor: `local`, `ray` or `slurm`.
        options: The executor's.

    Raises:
        InputError: The input is wrong. No run has started.
        Stopped: A signal stopped the sweep, and its runs after a checkpoint.
    """
    if executor not in EXECUTORS:
        raise InputError(unknown("executor", executor, EXECUTORS))
    chosen = EXECUTORS[executor](dict(read_overrides(options)))
    given = {"env": env, "steps": steps, "wandb.mode": wandb}
    changes = [(k, x) for k, x in given.items() if x is not None] + read_overrides(overrides)
    folder = SweepFolder(Path(out).expanduser().resolve())
    if (folder.path / "run.json").exists():
        raise InputError(f"{out} holds one run, not a sweep. Choose another --out.")
    group = folder.record.setdefault("group", f"{folder.path.name}-{secrets.token_hex(3)}")

    def planned() -> tuple[list[Member], dict[Member, RunConfig], list[Member]]:
        configs, numbers = plan(source, seeds, grid, variants, changes)
        runs = {
            (member := folder.member(name, seed)): _own_config(config, member, group)
            for seed in numbers  # so that a sweep cut short has some seeds of every variant
            for name, config in configs.items()
        }
        members = [folder.member(name, seed) for name in configs for seed in numbers]
        return members, runs, _check(runs, here=executor == "local")

    members, runs, left = presets.now_or_earlier(planned)
    with files.only_writer(folder.path, "sweeping"), StopSignals() as signals:
        folder.add(members)
        log.info("%d of %d runs to train, in %s", len(left), len(runs), out)
        jobs = [_prepare(member, runs[member]) for member in left]
        with contextlib.closing(chosen.execute(jobs, folder.path, signals.check)) as ended:
            for number, job in enumerate(ended if jobs else (), 1):
                found = status_of(job.member)
                cause = f": {found.cause}" if found.cause else ""
                name = f"{found.variant}, seed {found.seed}"
                log.info("[%d/%d] %s: %s%s", number, len(jobs), name, found.state, cause)
    return [status_of(member) for member in folder.members() if member in runs]


def _own_config(config: RunConfig, member: Member, group: str) -> RunConfig:
    names = {"group": config.wandb.group or group, "name": f"{member.variant}, seed {member.seed}"}
    collect = config.collect
    if collect.has_workers and collect.workers is None and not collect.asynchronous:
        collect = collect.model_copy(update={"workers": 1})  # spare cores are for other runs
    wandb = config.wandb.model_copy(update=names)
    return config.model_copy(update={"seed": member.seed, "wandb": wandb, "collect": collect})


def _check(runs: dict[Member, RunConfig], here: bool) -> list[Member]:
    """The runs that are not finished, after building each variant of them once."""
    left, built = [], set()
    for member, config in runs.items():
        try:
            (run := RunFolder(member.path)).check(config)
            if run.record.get("status") == "done" and run.record["step"] >= config.steps:
                continue
            left.append(member)
            if member.variant not in built:
                built.add(member.variant)
                code.require_importable(config.to_data(), "run of a sweep")
                runner.rehearse(config, here)
        except InputError as error:
            raise type(error)(f"variant {member.variant!r}: {error}") from None
    return left


def _prepare(member: Member, config: RunConfig) -> Job:
    member.path.parent.mkdir(exist_ok=True)
    member.error_file.unlink(missing_ok=True)
    files.write_text(member.config_file, yaml_io.to_text(config.to_data()))
    cores = config.threads + config.collect.worker_count(config.num_envs)
    return Job(member, config.threads, cores, str(Path.cwd()), machine.import_path())

"""Training seeds of several variants, and going on with whatever is unfinished."""

import contextlib
import functools
import logging
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from hrl.study import suites, versions
from hrl.study.executors import Executor, Local, Ray
from hrl.study.folder import Member, SweepFolder
from hrl.study.job import Job
from hrl.study.plan import Grid, Seeds, for_each, plan
from hrl.study.slurm import Slurm
from hrl.study.status import RunStatus, status, status_of

EXECUTORS: dict[str, type[Executor]] = {"local": Local, "ray": Ray, "slurm": Slurm}
Configs = dict[versions.Key, RunConfig]
log = logging.getLogger("hrl")


def sweep(
    source: Source,
    env: str | Callable[..., Any] | None = None,
    *,
    out: str | Path,
    seeds: Seeds | None = None,
    grid: Grid = (),
    variants: Mapping[str, Any] | None = None,
    suite: str | Path | None = None,
    tasks: str | Sequence[str] = (),
    steps: int | None = None,
    wandb: str | None = None,
    overrides: Overrides = (),
    executor: str = "local",
    options: Overrides = (),
) -> list[RunStatus]:
    """Train one run for each combination of variant, grid point, task and seed.

    Called again, it resumes the runs that are not finished. A run that fails does not stop the
    others and raises nothing, so check the states that are returned.

    Args:
        source: As for `train`. A file may also hold `variants`, `grid` and `seeds`.
        env: A Gymnasium id, or a function in a file that the runs can import.
        out: The sweep folder.
        seeds: Numbers, or text such as `0-4`.
        grid: The values of each dotted key, or a list of `KEY=A,B` strings.
        variants: What each changes, by name: parts of a config, or dotted keys.
        suite: In place of `env`, a benchmark's tasks with their budgets: a name or a YAML file.
        tasks: Some of the suite's tasks, by name. By default all.
        steps: Each run's budget. A larger one extends finished runs.
        wandb: As for `train`.
        overrides: Changes to every variant.
        executor: `local`, `ray` or `slurm`.
        options: Settings of the executor. All take `runs_per_gpu`. `local` also takes `cores`,
            `ray` takes `address` and `gpus`, and `slurm` takes submitit's parameters.

    Returns:
        The status of each run.

    Raises:
        InputError: The input is wrong. No run has started.
        Stopped: A signal stopped the sweep, and its runs after a checkpoint.
    """
    machine.require_child_processes("a sweep")
    if executor not in EXECUTORS:
        raise InputError(unknown("executor", executor, EXECUTORS))
    chosen = EXECUTORS[executor](options)
    given = {"env": env, "steps": steps, "wandb.mode": wandb}
    changes = [(k, x) for k, x in given.items() if x is not None] + read_overrides(overrides)
    folder = SweepFolder(Path(out).expanduser().resolve())
    if (folder.path / "run.json").exists():
        raise InputError(f"{out} holds one run, not a sweep. Choose another --out.")
    if tasks and suite is None:
        raise InputError("--task picks among the tasks of a suite. Add --suite, or use --env.")
    picked = [tasks] if isinstance(tasks, str) else tasks
    benchmark, by_task = (None, {}) if suite is None else suites.read(suite, picked)
    folder.use(benchmark)
    group = folder.record.setdefault("group", f"{folder.path.name}-{secrets.token_hex(3)}")

    def planned() -> tuple[Configs, list[int], dict[Member, RunConfig]]:
        make = functools.partial(plan, source, seeds, grid, variants, changes)
        configs, numbers = _plan_tasks(make, by_task)
        runs = {
            (member := folder.member(name, seed, task)): _own_config(config, member, group)
            for seed in numbers  # so that a sweep cut short has some seeds of every variant
            for (name, task), config in configs.items()
        }
        return configs, numbers, _unfinished(runs, here=executor == "local")

    configs, numbers, left = presets.now_or_earlier(planned)
    members = [folder.member(name, seed, task) for name, task in configs for seed in numbers]
    versions.warn_of_edits(_records(folder.members()), configs)
    with files.only_writer(folder.path, "sweeping"), StopSignals() as signals:
        folder.add(members)
        log.info("%d of %d runs to train, in %s", len(left), len(members), out)
        jobs = [_prepare(member, config) for member, config in left.items()]
        with contextlib.closing(chosen.execute(jobs, folder.path, signals.check)) as ended:
            for number, job in enumerate(ended if jobs else (), 1):
                found = status_of(job.member)
                cause = f": {found.cause}" if found.cause else ""
                name = job.member.title
                log.info("[%d/%d] %s: %s%s", number, len(jobs), name, found.state, cause)
    paths = {member.path for member in members}
    return [run for run in status(folder.path) if run.path in paths]


def _plan_tasks(make: Callable[..., Any], by_task: Mapping[str, Any]) -> tuple[Configs, list[int]]:
    """Each variant's config on each task, and the seeds. With no suite, the one task is None."""
    plans: dict[Any, Any] = for_each(
        "task", {task: functools.partial(make, x, len(by_task)) for task, x in by_task.items()}
    )
    plans = plans or {None: make()}
    names, seeds = next(iter(plans.values()))
    return {(name, task): own[name] for name in names for task, (own, _) in plans.items()}, seeds


def _own_config(config: RunConfig, member: Member, group: str) -> RunConfig:
    """The config of one run: its variant's, with its seed and its name in W&B."""
    names = {"group": config.wandb.group or group, "name": member.title}
    collect = config.collect
    if collect.has_workers and collect.workers is None and not collect.asynchronous:
        collect = collect.model_copy(update={"workers": 1})  # spare cores are for other runs
    wandb = config.wandb.model_copy(update=names)
    return config.model_copy(update={"seed": member.seed, "wandb": wandb, "collect": collect})


def _unfinished(runs: dict[Member, RunConfig], here: bool) -> dict[Member, RunConfig]:
    """The runs that have steps left. As a check, each variant is built once on each task."""
    left, first = {}, dict[str, RunConfig]()
    for member, config in runs.items():
        try:
            (run := RunFolder(member.path)).check(config)
        except InputError as error:
            raise type(error)(f"variant {member.variant!r}: {error}") from None
        if run.record.get("status") != "done" or run.record["step"] < config.steps:
            left[member] = config
            first.setdefault(" on ".join(filter(None, [member.variant, member.task])), config)
    for_each("variant", {name: functools.partial(_build, x, here) for name, x in first.items()})
    return left


def _build(config: RunConfig, here: bool) -> None:
    code.require_importable(config.to_data(), "run of a sweep")
    runner.rehearse(config, here)


def _records(members: list[Member]) -> Iterator[tuple[versions.Key, dict[str, Any]]]:
    """The variant and task, and the `run.json`, of each run that has one."""
    for member in members:
        with contextlib.suppress(InputError):
            yield (member.variant, member.task), RunFolder.existing(member.path).record


def _prepare(member: Member, config: RunConfig) -> Job:
    member.path.parent.mkdir(parents=True, exist_ok=True)
    member.error_file.unlink(missing_ok=True)
    # Every executor shows a run only the GPU that it is to use, which is then number 0.
    data = config.to_data() | {"device": config.device.partition(":")[0]}
    files.write_text(member.config_file, yaml_io.to_text(data))
    cores = config.threads + config.collect.worker_count(config.num_envs)
    return Job(member, config.threads, cores, str(Path.cwd()), machine.import_path(), config.device)

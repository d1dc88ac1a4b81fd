"""Training seeds of several variants, and going on with whatever is unfinished."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hrl.config.resolve import Overrides, Source, read_overrides
from hrl.config.run import RunConfig
from hrl.core import machine
from hrl.core.errors import InputError, unknown
from hrl.run.signals import StopSignals
from hrl.store import files
from hrl.store.folder import RunFolder
from hrl.study import launch, suites, versions
from hrl.study.executors import Executor, Local, Ray
from hrl.study.folder import SEARCH_FILE, Member, SweepFolder
from hrl.study.plan import Grid, Seeds, for_each, plan
from hrl.study.search import driver
from hrl.study.search.request import Request, prepare
from hrl.study.search.space import Written
from hrl.study.slurm import Slurm
from hrl.study.status import RunStatus, status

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
    search: Written = (),
    trials: int | None = None,
    metric: str | None = None,
    minimize: bool = False,
    prune: bool = True,
    parallel: int | None = None,
    finalists: int | None = None,
    confirm: int | None = None,
) -> list[RunStatus]:
    """Train one run for each combination of variant, grid point, task and seed.

    Called again, it resumes the runs that are not finished. A run that fails does not stop the
    others and raises nothing, so check the states that are returned.

    With `search`, Optuna chooses the variants, and the best one is written to `out/best.yaml`.

    Args:
        source: As for `train`. A file may also hold `variants`, `grid` and `seeds`.
        env: A Gymnasium id, or a function in a file that the runs can import.
        out: The sweep folder.
        seeds: Numbers, or text such as `0-4`. In a search, those of each trial: by default 0.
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
        search: What to try for each dotted key: a range as `"1e-4:1e-2:log"` or as a tuple, or a
            list of choices. Or a list of `KEY=LOW:HIGH[:log]` and `KEY=A,B` strings.
        trials: How many settings the search tries. A larger number extends it.
        metric: The evaluation score to maximise. By default `eval.best_by`, or else success where
            the env reports it, or else return.
        minimize: Look for the lowest `metric` instead.
        prune: Stop a trial early when it is behind the others.
        parallel: Trials at once. By default as many as fit, up to half of `trials`.
        finalists: How many of the best trials are trained again on fresh seeds. By default one
            for every five trials, up to three.
        confirm: Fresh seeds for each finalist. By default three.

    Returns:
        The status of each run.

    Raises:
        InputError: The input is wrong. No run has started.
        RunError: A search could not confirm any settings.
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
    request = Request(trials, metric, minimize, prune, parallel, finalists, confirm)
    if search:
        if grid or variants or suite or tasks:
            raise InputError(
                "a search tunes one config on one env, so it takes no grid, variants or suite. "
                "Give any choices as --search KEY=A,B."
            )
        ready = prepare(source, search, seeds, changes, request, folder, executor == "local")
        driver.run(ready, request, folder.path, chosen)
        return status(folder.path)
    if flags := request.flags():
        raise InputError(f"{flags[0]} is for a search. Add --search KEY=LOW:HIGH, or drop it.")
    if (folder.path / SEARCH_FILE).exists():
        raise InputError(f"{out} holds a search. Add its --search, or choose another --out.")
    if tasks and suite is None:
        raise InputError("--task picks among the tasks of a suite. Add --suite, or use --env.")
    picked = [tasks] if isinstance(tasks, str) else tasks
    benchmark, by_task = (None, {}) if suite is None else suites.read(suite, picked)
    folder.use(benchmark)

    def planned() -> tuple[Configs, list[int], dict[Member, RunConfig]]:
        make = functools.partial(plan, source, seeds, grid, variants, changes)
        configs, numbers = _plan_tasks(make, by_task)
        runs = {
            (x := folder.member(name, seed, task)): launch.own_config(config, x, folder.group)
            for seed in numbers  # so that a sweep cut short has some seeds of every variant
            for (name, task), config in configs.items()
        }
        return configs, numbers, _unfinished(runs, here=executor == "local")

    configs, numbers, left = planned()
    members = [folder.member(name, seed, task) for name, task in configs for seed in numbers]
    versions.warn_of_edits(launch.records(folder.members()), configs)
    with files.only_writer(folder.path, "sweeping"), StopSignals() as signals:
        folder.add(members)
        log.info("%d of %d runs to train, in %s", len(left), len(members), out)
        jobs = [launch.prepare(member, config) for member, config in left.items()]
        launch.run_all(jobs, chosen, folder.path, signals.check)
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
    for_each("variant", {k: functools.partial(launch.rehearse, x, here) for k, x in first.items()})
    return left

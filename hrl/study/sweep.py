"""`sweep`: training several variants over seeds, and resuming whatever is unfinished."""

import functools
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hrl.config.resolve import Overrides, Source, read_overrides
from hrl.config.run import RunConfig
from hrl.core import machine
from hrl.core.errors import InputError, unknown
from hrl.presets import Presets
from hrl.run import resume
from hrl.run.signals import StopSignals
from hrl.store import files
from hrl.store.folder import RunFolder
from hrl.study import launch, suites
from hrl.study.executors import Executor, Local, Ray
from hrl.study.folder import SEARCH_FILE, Member, SweepFolder
from hrl.study.plan import Grid, Seeds, SweepSource, for_each
from hrl.study.search import driver
from hrl.study.search.setup import SearchOptions, set_up
from hrl.study.search.space import SpaceSpec
from hrl.study.slurm import Slurm
from hrl.study.status import RunStatus, status

EXECUTORS: dict[str, type[Executor]] = {"local": Local, "ray": Ray, "slurm": Slurm}
Key = tuple[str, str | None]
"""The names of a variant and of its task in a suite."""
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
    search: SpaceSpec = (),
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
        source: A preset, file or config, as for `train`. A file may also hold
            `variants`, `grid` and `seeds`.
        env: A Gymnasium id, or a function in a file that the runs can import.
        out: The sweep folder.
        seeds: Numbers, or text such as `0-4`. In a search, each trial's seeds (by default 0).
        grid: The values of each dotted key, or a list of `KEY=A,B` strings.
        variants: What each variant changes, by its name: parts of a config, or dotted keys.
        suite: The name or file of a benchmark's tasks and budgets. It replaces `env`.
        tasks: Some of the suite's tasks, by name. By default all.
        steps: Each run's budget. A larger one extends finished runs.
        wandb: `auto`, `online`, `offline` or `off`.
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
        parallel: The number of trials at once. By default as many as fit, up to half of `trials`.
        finalists: How many of the best trials are trained again on fresh seeds. By default one
            for every five trials, up to three.
        confirm: The number of fresh seeds for each finalist. By default three.

    Returns:
        The status of each run.

    Raises:
        InputError: The input is wrong. No run has started.
        RunError: A search has no result, or has runs that must be tried again.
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
    tuning = SearchOptions(trials, metric, minimize, prune, parallel, finalists, confirm)
    shared, local = SweepSource(source, changes), executor == "local"
    if search:
        if grid or variants or suite or tasks:
            raise InputError(
                "a search tunes one config on one env, so it takes no grid, variants or suite. "
                "Give any choices as --search KEY=A,B."
            )
        setup = set_up(shared, search, shared.seeds(seeds, default=0), tuning, folder, local)
        chosen.check_devices([setup.example.device] * ("device" not in setup.requested.space))
        driver.run(setup, tuning, folder, chosen)
        return status(folder.path)
    if flags := tuning.flags():
        raise InputError(f"{flags[0]} is for a search. Add --search KEY=LOW:HIGH, or drop it.")
    if (folder.path / SEARCH_FILE).exists():
        raise InputError(f"{out} holds a search. Add its --search, or choose another --out.")
    if tasks and suite is None:
        raise InputError("--task picks among the tasks of a suite. Add --suite, or use --env.")
    picked = [tasks] if isinstance(tasks, str) else tasks
    benchmark, by_task = (None, {}) if suite is None else suites.read(suite, picked)
    folder.use(benchmark)
    numbers = shared.seeds(seeds)
    configs = _configs(shared.variants(grid, variants, by_task, len(numbers)), folder)
    chosen.check_devices(config.device for config in configs.values())
    runs = {
        (member := folder.member(name, seed, task)): launch.run_config(config, member, folder.group)
        for seed in numbers  # so that a sweep cut short has some seeds of every variant
        for (name, task), config in configs.items()
    }
    left = _unfinished(runs, local)
    with files.only_writer(folder.path, "sweeping"), StopSignals() as signals:
        folder.add([folder.member(name, seed, task) for name, task in configs for seed in numbers])
        log.info("%d of %d runs to train, in %s", len(left), len(runs), out)
        jobs = [launch.make_job(member, config) for member, config in left.items()]
        launch.run_all(jobs, chosen, folder.path, signals.check)
    paths = {member.path for member in runs}
    return [run for run in status(folder.path) if run.path in paths]


def _configs(
    makers: Mapping[Key, Callable[[Presets], RunConfig]], folder: SweepFolder
) -> dict[Key, RunConfig]:
    """Make each variant's config on each task, with the presets that the sweep began with."""
    by_folder = defaultdict(list)
    for member in folder.members():
        by_folder[member.path.parent].append(member)
    earlier = {key: by_folder[folder.member(key[0], 0, key[1]).path.parent] for key in makers}

    def make(key: Key) -> RunConfig:
        return makers[key](launch.presets_for(earlier[key], makers[key], folder))

    made = for_each("variant", {_name(*key): functools.partial(make, key) for key in makers})
    configs = {key: made[_name(*key)] for key in makers}
    launch.warn_of_edits({member: configs[key] for key in makers for member in earlier[key]})
    return configs


def _unfinished(runs: dict[Member, RunConfig], local: bool) -> dict[Member, RunConfig]:
    """Return the runs that have steps left. As a check, build each variant once on each task."""
    left, builds = {}, dict[str, Callable[[], None]]()
    for member, config in runs.items():
        try:
            resume.check(run := RunFolder(member.path), config)
        except InputError as error:
            raise type(error)(f"variant {member.variant!r}: {error}") from None
        if run.record.get("status") != "done" or run.record["step"] < config.steps:
            left[member] = config
            build = functools.partial(launch.dry_run, config, local)
            builds.setdefault(_name(member.variant, member.task), build)
    for_each("variant", builds)
    return left


def _name(variant: str, task: str | None) -> str:
    return f"{variant} on {task}" if task else variant

"""The two questions that Optuna answers: what to try next, and whether to prune a trial.

Each gets a new study in memory, filled from the record. So there is no database, which shared file
systems serve badly, and a search that was killed resumes as if it had not been.
"""

from pathlib import Path
from typing import Any

from hrl.core import machine
from hrl.core.seeds import spawn
from hrl.store.folder import Row
from hrl.study.folder import Member
from hrl.study.search.record import SearchRecord, evaluations
from hrl.study.search.space import Choices, Point, Range, label

RANDOM_TRIALS = 6
"""Settings are drawn at random until this many trials have ended, and then by TPE."""
MIN_TRIALS = 3
"""A trial can be pruned only at an evaluation that this many ended trials have reached."""
GRACE = 1 / 3
"""The share of its budget that a trial gets before it can be pruned."""
MAX_DRAWS = 1000


def require() -> Any:
    return machine.extra("search", "optuna", "--search")


def suggest(record: SearchRecord) -> Point:
    """Return settings for the next trial that no earlier trial has had."""
    optuna = require()
    distributions = {key: _distribution(x) for key, x in record.space.items()}
    seed = spawn(record.seeds[0], "search", len(record.trials)) % 2**32
    study = _study(sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS))
    # TPE uses only the order of the trials. Given ranks, it also learns from those that failed.
    for rank, trial in enumerate(x for x in record.ranked() if x.state != "unfinished"):
        drawn = {
            key: label(x) if isinstance(record.space[key], Choices) else x
            for key, x in trial.settings.items()
        }
        study.add_trial(optuna.create_trial(params=drawn, distributions=distributions, value=rank))
    tried = {label(trial.settings) for trial in record.trials}
    at_random = optuna.samplers.RandomSampler(seed)
    for _ in range(MAX_DRAWS):
        point = {k: record.space[k].value(x) for k, x in study.ask(distributions).params.items()}
        if label(point) not in tried:  # the same settings and seed would give the same run
            break
        study.sampler = at_random
    return point


def should_prune(run: Path, rows: list[Row]) -> bool:
    """Decide whether a trial's run should end after the evaluations `rows`, and if so mark it.

    Each run asks in its own process, so this works under any executor. The decision uses the
    mean over the trial's seeds, and they all stop once one of them has.
    """
    if (record := SearchRecord.read(run.parents[1])) is None:
        return False
    record.choose_metric(rows)
    seeds = [Member(run.parent.name, x, run.with_name(f"seed-{x}")) for x in record.seeds]
    if not any(member.pruned_file.exists() for member in seeds):
        if rows[-1]["step"] < GRACE * record.protocol["steps"]:
            return False
        runs = [evaluations(member.path)[: len(rows)] for member in seeds]
        if not _is_below_median(record, record.mean_curve(runs)):
            return False
    next(member for member in seeds if member.path == run).pruned_file.touch()
    return True


def _is_below_median(record: SearchRecord, curve: list[float]) -> bool:
    """Tell whether the best of `curve` is worse than the ended trials' median at its end."""
    if len(others := [trial.curve for trial in record.trials if trial.curve]) < MIN_TRIALS:
        return False
    optuna = require()
    study = _study(
        direction="minimize" if record.minimize else "maximize",
        pruner=optuna.pruners.MedianPruner(n_startup_trials=MIN_TRIALS, n_min_trials=MIN_TRIALS),
    )
    for other in others:
        study.add_trial(optuna.create_trial(value=0, intermediate_values=dict(enumerate(other))))
    trial = study.ask()
    for index, value in enumerate(curve):
        trial.report(value, index)
    return bool(trial.should_prune())


def _study(**settings: Any) -> Any:
    optuna = require()
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # it would announce every study
    try:
        return optuna.create_study(**settings)
    finally:
        optuna.logging.set_verbosity(verbosity)


def _distribution(dimension: Range | Choices) -> Any:
    kinds = require().distributions
    if isinstance(dimension, Choices):
        return kinds.CategoricalDistribution(dimension.labels)
    kind = kinds.IntDistribution if dimension.is_whole else kinds.FloatDistribution
    return kind(dimension.low, dimension.high, log=dimension.log)

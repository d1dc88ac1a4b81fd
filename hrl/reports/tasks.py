"""The numbers of a report that span its tasks."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hrl.core.spaces import Array
from hrl.ops import statistics
from hrl.reports import differences
from hrl.reports.tables import Study, deviation, pairs
from hrl.store.folder import Row

LEVELS = 101
"""How many scores a performance profile is given at."""
COLUMNS = ("metric", "variant", "mean", "notes")


@dataclass(frozen=True)
class Aggregate:
    """One metric, over the tasks on which every variant has a score."""

    metric: str
    tasks: list[str]
    scores: dict[str, list[Array]]
    """For each variant and each of `tasks`, (seeds,)."""
    has_scale: bool
    """Whether scores on different tasks can be pooled. Otherwise they can only be ranked."""

    def summary(self, statistic: str) -> Iterator[Row]:
        for variant, scores in self.scores.items() if self.has_scale else ():
            low, high = statistics.stratified_interval(scores).tolist()
            row = {
                "metric": self.metric, "variant": variant, "tasks": len(scores),
                "runs": sum(map(len, scores)), "IQM": float(statistics.stratified_iqm(scores)),
                "low": low, "high": high,
            }  # fmt: skip
            if statistic == "mean":
                row["mean"], row["std"] = mean_over_tasks(scores)
            yield row

    def improvements(self) -> Iterator[Row]:
        for ours, theirs in pairs(list(self.scores)):
            samples = self.scores[ours], self.scores[theirs]
            low, high = statistics.mean_improvement_interval(*samples).tolist()
            yield {
                "metric": self.metric, "variant": ours, "over": theirs, "tasks": len(self.tasks),
                "probability": statistics.mean_improvement(*samples), "low": low, "high": high,
            }  # fmt: skip

    def profiles(self) -> Iterator[Row]:
        every = np.concatenate(list(itertools.chain(*self.scores.values())))
        levels = np.linspace(min(every.min(), 0), max(every.max(), 1), LEVELS).round(12)
        for variant, scores in self.scores.items() if self.has_scale else ():
            shares = statistics.profile(scores, levels)
            band = statistics.profile_band(scores, levels)
            for row in np.vstack([levels, shares, band]).T.tolist():
                numbers = zip(("score", "share above", "low", "high"), row, strict=True)
                yield {"metric": self.metric, "variant": variant, **dict(numbers)}


def mean_over_tasks(scores: list[Array]) -> tuple[float, float]:
    """The mean of the tasks' means, and the deviation of a mean over one run from each task."""
    spread = np.sqrt(sum(deviation(task) ** 2 for task in scores)) / len(scores)
    return float(np.mean([task.mean() for task in scores])), float(spread)


def aggregates(study: Study) -> tuple[list[Aggregate], list[str]]:
    """One for each metric that the variants have on two tasks or more, and notes on the rest."""
    found, notes = [], []
    for metric in study.metrics if len(study.tasks) > 1 else ():
        scores = scores_of(study, metric)
        if absent := [variant for variant, own in scores.items() if not own]:
            notes.append(f"Over tasks, {metric} leaves out {', '.join(absent)}: no score.")
        scores = {variant: own for variant, own in scores.items() if own}
        tasks = [task for task in study.tasks if all(task in own for own in scores.values())]
        if len(tasks) < 2 or not scores:
            notes.append(f"{metric} has no aggregate: the variants share fewer than two tasks.")
            continue
        if left := [task for task in study.tasks if task not in tasks]:
            notes.append(
                f"Over tasks, {metric} leaves out {', '.join(left)}, where a variant has no score."
            )
        scales = [_scale(study, metric, x, [own[x] for own in scores.values()]) for x in tasks]
        if has_scale := [scale for scale in scales if scale] if all(scales) else []:
            for task, (low, high) in zip(tasks, has_scale, strict=True):
                for own in scores.values():
                    own[task] = ((own[task] - low) / (high - low)).round(12)
            if set(has_scale) != {(0, 1)}:
                notes.append(f"Over tasks, {metric} is on the suite's scale of 0 to 1.")
        else:
            notes.append(
                f"{metric} has no IQM or profile over tasks, as they may differ in its scale. A "
                "suite can give each task a scale."
            )
        listed = {variant: [own[task] for task in tasks] for variant, own in scores.items()}
        found.append(Aggregate(metric, tasks, listed, bool(has_scale)))
    return found, notes


def by_task(study: Study) -> list[Row]:
    """Each variant's mean score on each task, and under them the published ones."""
    if len(study.tasks) < 2 and not study.suites:
        return []
    notes = {name: differences.describe(curves) for name, curves in study.variants.items()}
    table = []
    for metric in study.metrics:
        for variant, own in scores_of(study, metric).items():
            means = {task: float(scores.mean()) for task, scores in own.items()}
            table.append(_row(study, metric, variant, means, notes[variant]))
        for method, means in published(study, metric).items():
            table.append(_row(study, metric, f"{method} (published)", means, ""))
    return table


def published(study: Study, metric: str) -> dict[str, dict[str, float]]:
    """The scores that the suites quote, by method and task."""
    found: dict[str, dict[str, float]] = {}
    for task, suite in study.suites.items():
        if suite.published and suite.metrics[0] == metric:
            for method, score in suite.published.scores.get(task, {}).items():
                found.setdefault(method, {})[task] = score
    return found


def _row(study: Study, metric: str, name: str, means: dict[str, float], notes: str) -> Row:
    """The mean over tasks is given only if none is missing, and they have one scale."""
    cells = {f"task {x}" if x in COLUMNS else x: means.get(x) for x in study.tasks}
    row: Row = {"metric": metric, "variant": name, **cells}
    if len(study.tasks) > 1 and "success" in metric:
        row["mean"] = float(np.mean([*means.values()])) if len(means) == len(cells) else None
    return row | {"notes": notes}


def scores_of(study: Study, metric: str) -> dict[str, dict[str, Array]]:
    """By variant and task, (seeds,). Tasks where a variant has none are left out."""
    found: dict[str, dict[str, Array]] = {variant: {} for variant in study.variants}
    for task, part in study.tasks.items():
        for variant in part.variants:
            if len(scores := part.finals(variant, metric)):
                found[variant][task] = scores
    return found


def _scale(study: Study, metric: str, task: str, scores: list[Array]) -> tuple[float, float] | None:
    """The scores that count as 0 and as 1 on a task, if that is known."""
    suite = study.suites.get(task)
    if suite and suite.metrics[:1] == (metric,) and suite.tasks[task].scale:
        return suite.tasks[task].scale
    return (0, 1) if all(((x >= 0) & (x <= 1)).all() for x in scores) else None

"""The numbers of a report that span its tasks, after Agarwal et al. 2021 (arXiv 2108.13264)."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from hrl.core.spaces import Array
from hrl.ops import statistics
from hrl.reports import protocol
from hrl.reports.comparison import Comparison, pairs, sample_std
from hrl.store.folder import Row

PROFILE_POINTS = 101
NO_SCORE = np.full(1, np.nan)
Scores = dict[str, list[Array]]
"""For each variant, one array (seeds,) for each task."""


def over_tasks(comparison: Comparison) -> tuple[dict[str, list[Row]], list[str]]:
    """Return the rows of each CSV file about tasks, by its name, and notes on what is left out."""
    numbers: dict[str, list[Row]] = defaultdict(list)
    notes: list[str] = []
    if len(comparison.tasks) > 1 or comparison.suites:
        numbers["by-task"] += _by_task(comparison)
    for metric in comparison.metrics if len(comparison.tasks) > 1 else ():
        scores, has_scale = _on_shared_tasks(comparison, metric, notes)
        if has_scale:  # else scores on different tasks cannot be pooled, only ranked
            numbers["over-tasks"] += _summary(metric, scores, comparison.statistic)
            numbers["over-tasks-profile"] += _profiles(metric, scores)
        numbers["over-tasks-improvement"] += _improvement(metric, scores)
    return {name: rows for name, rows in numbers.items() if rows}, notes


def scores_by_task(comparison: Comparison, metric: str) -> dict[str, dict[str, Array]]:
    """Return the scores (seeds,) by variant and task, for the tasks where a variant has some."""
    by_variant: dict[str, dict[str, Array]] = {variant: {} for variant in comparison.variants}
    for task, part in comparison.tasks.items():
        for variant in part.variants:
            if len(scores := part.scores(variant, metric)):
                by_variant[variant][task] = scores
    return by_variant


def published(comparison: Comparison, metric: str) -> dict[str, dict[str, float]]:
    """Return the scores that the suites quote, by method and task."""
    by_method: dict[str, dict[str, float]] = {}
    for task, suite in comparison.suites.items():
        if suite.published and suite.metrics[0] == metric:
            for method, score in suite.published.scores.get(task, {}).items():
                by_method.setdefault(method, {})[task] = score
    return by_method


def mean_over_tasks(scores: list[Array]) -> tuple[float, float]:
    """Return the mean of the tasks' means, and the std of a mean over one run from each task."""
    std = np.sqrt(sum(sample_std(task) ** 2 for task in scores)) / len(scores)
    return float(np.mean([task.mean() for task in scores])), float(std)


def _on_shared_tasks(comparison: Comparison, metric: str, notes: list[str]) -> tuple[Scores, bool]:
    """Return the scores on the tasks that all variants share, and whether they have one scale.

    Whatever is left out or rescaled gets a sentence in `notes`.
    """
    scores, label = scores_by_task(comparison, metric), comparison.metrics[metric]
    if absent := [variant for variant, own in scores.items() if not own]:
        notes.append(f"Over tasks, {label} leaves out {', '.join(absent)}: no score.")
    scores = {variant: own for variant, own in scores.items() if own}
    tasks = [task for task in comparison.tasks if all(task in own for own in scores.values())]
    if len(tasks) < 2 or not scores:
        notes.append(f"{label} has no aggregate: the variants share fewer than two tasks.")
        return {}, False
    if others := ", ".join(task for task in comparison.tasks if task not in tasks):
        notes.append(f"Over tasks, {label} leaves out {others}, where a variant has no score.")
    scales: dict[str, tuple[float, float]] = {}  # the scores that count as 0 and as 1
    for task in tasks:
        suite = comparison.suites.get(task)
        if suite and suite.metrics[:1] == (metric,) and (scale := suite.tasks[task].scale):
            scales[task] = scale
        elif all(((own[task] >= 0) & (own[task] <= 1)).all() for own in scores.values()):
            scales[task] = 0, 1
    if has_scale := len(scales) == len(tasks):
        for (task, (low, high)), own in itertools.product(scales.items(), scores.values()):
            own[task] = ((own[task] - low) / (high - low)).round(12)
        if set(scales.values()) != {(0, 1)}:
            notes.append(f"Over tasks, {label} is on the suite's scale of 0 to 1.")
    else:
        notes.append(
            f"{label} has no IQM or profile over tasks, as they may differ in its scale. A suite "
            "can give each task a scale."
        )
    return {variant: [own[task] for task in tasks] for variant, own in scores.items()}, has_scale


def _summary(metric: str, scores: Scores, statistic: str) -> Iterator[Row]:
    for variant, own in scores.items():
        low, high = statistics.stratified_interval(own).tolist()
        row = {"metric": metric, "variant": variant, "tasks": len(own), "runs": sum(map(len, own))}
        row |= {"IQM": float(statistics.stratified_iqm(own)), "low": low, "high": high}
        if statistic == "mean":
            row["mean"], row["std"] = mean_over_tasks(own)
        yield row


def _improvement(metric: str, scores: Scores) -> Iterator[Row]:
    for first, second in pairs(list(scores)):
        samples = scores[first], scores[second]
        low, high = statistics.mean_improvement_interval(*samples).tolist()
        row = {"metric": metric, "variant": first, "over": second, "tasks": len(samples[0])}
        yield row | {"probability": statistics.mean_improvement(*samples), "low": low, "high": high}


def _profiles(metric: str, scores: Scores) -> Iterator[Row]:
    """Yield the performance profiles: the share of runs that score above each level."""
    pooled = np.concatenate(list(itertools.chain(*scores.values())))
    levels = np.linspace(min(pooled.min(), 0), max(pooled.max(), 1), PROFILE_POINTS).round(12)
    for variant, own in scores.items():
        columns = [levels, statistics.profile(own, levels), statistics.profile_band(own, levels)]
        for values in np.vstack(columns).T.tolist():
            numbers = zip(("score", "share above", "low", "high"), values, strict=True)
            yield {"metric": metric, "variant": variant, **dict(numbers)}


def _by_task(comparison: Comparison) -> Iterator[Row]:
    """Yield each variant's mean score on each task, and then the published scores."""
    notes = {name: protocol.differences(curves) for name, curves in comparison.variants.items()}
    taken = ("metric", "label", "variant", "mean", "notes")
    for metric in comparison.metrics:
        methods = {
            variant: {task: float(scores.mean()) for task, scores in own.items()}
            for variant, own in scores_by_task(comparison, metric).items()
        }
        quoted = {f"{name} (published)": x for name, x in published(comparison, metric).items()}
        for name, means in (*methods.items(), *quoted.items()):
            row: Row = {"metric": metric, "variant": name}
            row |= {f"task {x}" if x in taken else x: means.get(x) for x in comparison.tasks}
            if len(comparison.tasks) > 1 and "success" in metric:  # it has one scale on all tasks
                is_complete = len(means) == len(comparison.tasks)
                row["mean"] = float(np.mean([*means.values()])) if is_complete else None
            yield row | {"notes": notes.get(name, "")}

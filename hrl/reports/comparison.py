"""The numbers of a report that compare variants within a task."""

import functools
import itertools
import math
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hrl.core.spaces import Array
from hrl.ops import statistics
from hrl.reports.curves import Curve
from hrl.store.folder import Row
from hrl.study.suites import Suite

MAX_COMPARED = 30
"""With more variants than this, each is compared only with the first."""
MAX_POINTS = 300
"""The most points in the curve that averages a variant's seeds."""
SEVERAL = "(several)"
"""Stands in a setting's column where the runs of one row differ in it."""
Series = list[tuple[Array, Array]]
"""The x and y values of each seed's curve."""


@dataclass(frozen=True)
class Comparison:
    """The curves of a report, and the rows of the CSV files that are computed from them."""

    variants: Mapping[str, list[Curve]]
    metrics: Mapping[str, str]
    """The label of each metric, by its key."""
    thresholds: Mapping[str, float]
    window: int
    """A run's score is the mean of this many consecutive values."""
    statistic: str = "iqm"
    """`iqm` with a bootstrap interval, or `mean` with the standard deviation."""

    @property
    def runs(self) -> list[Curve]:
        return list(itertools.chain(*self.variants.values()))

    @functools.cached_property
    def tasks(self) -> dict[str, "Comparison"]:
        """The part of the comparison that is on each task."""
        by_task: dict[str, dict[str, list[Curve]]] = {}
        for variant, curves in self.variants.items():
            for curve in curves:
                by_task.setdefault(curve.task or "", {}).setdefault(variant, []).append(curve)
        return {task: replace(self, variants=variants) for task, variants in by_task.items()}

    @functools.cached_property
    def suites(self) -> dict[str, Suite]:
        """The suite of each task that is in one."""
        return {str(curve.task): curve.suite for curve in self.runs if curve.suite}

    def score(self, curve: Curve, metric: str) -> float:
        """Return a run's final score, to 12 digits so that rounding errors do not break ties."""
        values = curve.series(metric)[1]
        return float(f"{values[-self.window :].mean():.12g}") if len(values) else math.nan

    def scores(self, variant: str, metric: str) -> Array:
        scores = np.array([self.score(curve, metric) for curve in self.variants[variant]])
        return scores[~np.isnan(scores)]

    def series(self, variant: str, metric: str, axis: str = "step") -> Series:
        return [
            xy for curve in self.variants[variant] if len((xy := curve.series(metric, axis))[0])
        ]

    def average(self, seeds: Series) -> tuple[Array, Array, Array]:
        """Return shared x values (n,), each seed's values there (n, seeds), and their statistic.

        A seed that has ended keeps its last value.
        """
        grid = np.unique(np.concatenate([x for x, _ in seeds]))
        grid = grid[grid >= max(x[0] for x, _ in seeds)]
        if len(grid) > MAX_POINTS:
            grid = np.linspace(grid[0], grid[-1], MAX_POINTS)
        values = np.stack([np.interp(grid, x, y) for x, y in seeds], axis=-1)
        is_mean = self.statistic == "mean"
        return grid, values, values.mean(-1) if is_mean else statistics.interquartile_mean(values)

    def steps_to_threshold(self, curve: Curve, metric: str) -> float:
        """Return the first step at which the mean over the window reaches the threshold, or inf."""
        steps, values = curve.series(metric)
        window = min(self.window, len(values)) if curve.state == "done" else self.window
        if not 0 < window <= len(values):
            return math.inf
        means = sliding_window_view(values, window).mean(-1)
        return self._first_at_threshold(steps[window - 1 :], means, metric)

    def median_steps(self, variant: str, metric: str) -> float:
        return float(
            np.median([self.steps_to_threshold(x, metric) for x in self.variants[variant]])
        )

    def crossing(self, variant: str, metric: str) -> float:
        """Return the first step at which the variant's bold curve is at the threshold, or inf."""
        if not (seeds := self.series(variant, metric)):
            return math.inf
        grid, _, center = self.average(seeds)
        return self._first_at_threshold(grid, center, metric)

    def _first_at_threshold(self, steps: Array, values: Array, metric: str) -> float:
        return float(steps[values >= self.thresholds[metric] - 1e-9].min(initial=math.inf))

    def on_each_task(self, make: Callable[["Comparison"], Iterator[Row]]) -> list[Row]:
        """Join the rows that `make` gives for each task. Several tasks get a column `task`."""
        if len(self.tasks) < 2:
            return list(make(self))
        return [{"task": task} | row for task, part in self.tasks.items() for row in make(part)]

    def summary(self) -> Iterator[Row]:
        for metric, (variant, curves) in itertools.product(self.metrics, self.variants.items()):
            scores = self.scores(variant, metric)
            row: Row = {"metric": metric, "variant": variant, "seeds": len(curves)}
            row |= {"with data": len(scores), "complete": sum(x.state == "done" for x in curves)}
            if len(scores):
                row["IQM"] = float(statistics.interquartile_mean(scores))
                row["low"], row["high"] = statistics.interquartile_interval(scores).tolist()
                if self.statistic == "mean":
                    row |= {"mean": float(scores.mean()), "std": float(sample_std(scores))}
            if metric in self.thresholds:
                row["threshold"] = self.thresholds[metric]
                row["reached"] = sum(self.steps_to_threshold(x, metric) < math.inf for x in curves)
                row["median steps to it"] = self.median_steps(variant, metric)
                row["curve crosses at"] = self.crossing(variant, metric)
            yield row

    def improvement(self) -> Iterator[Row]:
        for metric in self.metrics:
            scores = {name: self.scores(name, metric) for name in self.variants}
            for first, second in pairs(list(scores)):
                row: Row = {"metric": metric, "variant": first, "over": second}
                if all(map(len, samples := (scores[first], scores[second]))):
                    row["probability"] = statistics.improvement(*samples)
                    row["low"], row["high"] = statistics.improvement_interval(*samples).tolist()
                yield row

    def seeds(self) -> Iterator[Row]:
        for curve in self.runs:
            row = _identify(curve) | {"step": curve.last_step}
            row |= {metric: self.score(curve, metric) for metric in self.metrics}
            for metric in self.thresholds:
                row[f"steps to threshold, {metric}"] = self.steps_to_threshold(curve, metric)
            row["cause"] = curve.cause
            yield row | {x: getattr(curve, x) for x in ("code", "data_note") if getattr(curve, x)}

    def curves(self) -> Iterator[Row]:
        """Yield every logged value of the metrics. A seed with no data still has a row."""
        runs, keys = self.runs, ("step", "time", *self.metrics)
        labels = [x for x in ("code", "task", "data_note") if any(getattr(y, x) for y in runs)]
        for curve in runs:
            empty = np.full(len(curve.columns.get("step", ())), np.nan)
            table = np.stack([curve.columns.get(key, empty) for key in keys], axis=-1)
            rows = table[~np.isnan(table[:, 2:]).all(-1)].tolist() or [[None] * len(keys)]
            more = {label: getattr(curve, label) for label in labels}
            more |= _avoid_names(curve.settings, keys)
            yield from (_identify(curve) | dict(zip(keys, x, strict=True)) | more for x in rows)

    def with_settings(self, rows: list[Row]) -> list[Row]:
        """Add the metric's label if it has one, and a column for each setting that varies.

        Rows that compare two variants also get `over KEY`. A setting that differs within every
        row, as `env` does over tasks, is left out.
        """
        if any(key != label for key, label in self.metrics.items()):
            rows = [x | {"label": self.metrics[x["metric"]]} if "metric" in x else x for x in rows]
        taken = {name for row in rows for name in row}

        @functools.cache
        def shared(variant: str, task: str | None, seed: int | None) -> Row:
            runs = (self if task is None else self.tasks[task]).variants.get(variant, [])
            own = [curve.settings for curve in runs if seed in (None, curve.seed)]
            first = own[0] if own else {}
            return {k: x if all(y[k] == x for y in own) else SEVERAL for k, x in first.items()}

        added = []
        for row in rows:
            names = {"variant": row["variant"]} if "notes" in row else row  # the rest are tasks
            where = names.get("task"), names.get("seed")
            ours, theirs = (shared(names.get(x), *where) for x in ("variant", "over"))
            added.append(_avoid_names(ours, taken) | {f"over {k}": x for k, x in theirs.items()})
        useful = {key for row in added for key, x in row.items() if x != SEVERAL}
        return [
            row | {key: x for key, x in more.items() if key in useful}
            for row, more in zip(rows, added, strict=True)
        ]


def sample_std(scores: Array) -> Array:
    """Return the standard deviation with n - 1. Shapes: (..., n) -> (...), NaN if n is 1."""
    return scores.std(-1, ddof=1) if scores.shape[-1] > 1 else np.full(scores.shape[:-1], np.nan)


def pairs(variants: list[str]) -> list[tuple[str, str]]:
    """Return the pairs of variants to compare."""
    count = None if len(variants) <= MAX_COMPARED else len(variants) - 1
    return list(itertools.islice(itertools.combinations(variants, 2), count))


def _avoid_names(settings: Row, taken: Container[str]) -> Row:
    """Rename any setting whose key is also the name of a task or a metric."""
    return {f"setting {key}" if key in taken else key: x for key, x in settings.items()}


def _identify(curve: Curve) -> Row:
    return {"variant": curve.variant, "seed": curve.seed, "state": curve.state}

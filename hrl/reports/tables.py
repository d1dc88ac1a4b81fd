"""The numbers of a report."""

import functools
import itertools
import math
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hrl.core.spaces import Array
from hrl.ops.statistics import (
    improvement,
    improvement_interval,
    interquartile_interval,
    interquartile_mean,
)
from hrl.reports.curves import Curve
from hrl.store.folder import Row
from hrl.study.suites import Suite

MAX_COMPARED = 30
"""With more variants than this, each is compared with the first alone."""
STATISTICS = ("iqm", "mean")
SEVERAL = "(several)"
"""In the column of a setting, where the runs of one row differ in it."""


@dataclass(frozen=True)
class Study:
    """The curves of a report, and the tables that are computed from them."""

    variants: Mapping[str, list[Curve]]
    metrics: Mapping[str, str]
    """The label of each metric, by its key."""
    thresholds: Mapping[str, float]
    window: int
    """A seed's score is the mean of this many values in a row."""
    statistic: str = "iqm"
    """How seeds are summed up: `iqm` with a bootstrap interval, or `mean` with the deviation."""

    @property
    def runs(self) -> list[Curve]:
        return list(itertools.chain(*self.variants.values()))

    @functools.cached_property
    def tasks(self) -> dict[str, "Study"]:
        """The part of the study that is on each task."""
        found: dict[str, dict[str, list[Curve]]] = {}
        for variant, curves in self.variants.items():
            for curve in curves:
                found.setdefault(curve.task or "", {}).setdefault(variant, []).append(curve)
        return {task: replace(self, variants=variants) for task, variants in found.items()}

    @functools.cached_property
    def suites(self) -> dict[str, Suite]:
        """The suite of each task that is in one."""
        return {str(curve.task): curve.suite for curve in self.runs if curve.suite}

    def on_each_task(self, make: Callable[["Study"], list[Row]]) -> list[Row]:
        """A table such as `Study.summary` for each task, joined. Several tasks are named in it."""
        if len(self.tasks) < 2:
            return make(self)
        return [{"task": task} | row for task, part in self.tasks.items() for row in make(part)]

    def final(self, curve: Curve, metric: str) -> float:
        """To 12 digits, so that rounding errors do not break ties."""
        values = curve.series(metric)[1]
        return float(f"{values[-self.window :].mean():.12g}") if len(values) else math.nan

    def finals(self, variant: str, metric: str) -> Array:
        scores = np.array([self.final(curve, metric) for curve in self.variants[variant]])
        return scores[~np.isnan(scores)]

    def steps_to_threshold(self, curve: Curve, metric: str) -> float:
        """The first step at which the mean over the window reaches the threshold, else inf."""
        steps, values = curve.series(metric)
        window = min(self.window, len(values)) if curve.state == "done" else self.window
        if not 0 < window <= len(values):
            return math.inf
        reached = sliding_window_view(values, window).mean(-1) >= self.thresholds[metric] - 1e-9
        return float(steps[window - 1 + reached.argmax()]) if reached.any() else math.inf

    def summary(self) -> list[Row]:
        table = []
        for metric, (variant, curves) in itertools.product(self.metrics, self.variants.items()):
            scores = self.finals(variant, metric)
            row: Row = {"metric": metric, "variant": variant, "seeds": len(curves)}
            row |= {"with data": len(scores), "complete": sum(x.state == "done" for x in curves)}
            if len(scores):
                low, high = interquartile_interval(scores).tolist()
                row |= {"IQM": float(interquartile_mean(scores)), "low": low, "high": high}
                if self.statistic == "mean":
                    row |= {"mean": float(scores.mean()), "std": float(deviation(scores))}
            if metric in self.thresholds:
                steps = np.array([self.steps_to_threshold(curve, metric) for curve in curves])
                row |= {
                    "threshold": self.thresholds[metric],
                    "reached": int(np.isfinite(steps).sum()),
                }
                row["median steps to it"] = float(np.median(steps))
            table.append(row)
        return table

    def improvements(self) -> list[Row]:
        table, names = [], list(self.variants)
        for metric in self.metrics:
            finals = {name: self.finals(name, metric) for name in names}
            for ours, theirs in pairs(names):
                row: Row = {"metric": metric, "variant": ours, "over": theirs}
                if all(map(len, samples := (finals[ours], finals[theirs]))):
                    low, high = improvement_interval(*samples).tolist()
                    row |= {"probability": improvement(*samples), "low": low, "high": high}
                table.append(row)
        return table

    def seeds(self) -> list[Row]:
        return [
            _named(curve)
            | {"step": curve.last_step}
            | {metric: self.final(curve, metric) for metric in self.metrics}
            | {
                f"steps to threshold, {m}": self.steps_to_threshold(curve, m)
                for m in self.thresholds
            }
            | {"cause": curve.cause}
            | ({"code": curve.code} if curve.code else {})
            | ({"data_note": curve.data_note} if curve.data_note else {})
            for curve in self.runs
        ]

    def curves(self) -> Iterator[Row]:
        """Every logged value of the metrics. A seed with no data still has a row."""
        every, keys = self.runs, ("step", "time", *self.metrics)
        labels = [x for x in ("code", "task", "data_note") if any(getattr(y, x) for y in every)]
        for curve in every:
            empty = np.full(len(curve.columns.get("step", ())), np.nan)
            table = np.stack([curve.columns.get(key, empty) for key in keys], axis=-1)
            rows = table[~np.isnan(table[:, 2:]).all(-1)].tolist() or [[None] * len(keys)]
            more = {label: getattr(curve, label) for label in labels}
            more |= _renamed(curve.settings, keys)
            yield from (_named(curve) | dict(zip(keys, row, strict=True)) | more for row in rows)

    def with_settings(self, table: list[Row]) -> list[Row]:
        """`table` with a column for each setting that varies, and `over KEY` where rows compare.

        A setting that no row has one value of, such as `env` over tasks, is left out.
        """
        taken = {name for row in table for name in row}

        @functools.cache
        def shared(variant: str, task: str | None, seed: int | None) -> Row:
            runs = (self if task is None else self.tasks[task]).variants.get(variant, [])
            own = [curve.settings for curve in runs if seed in (None, curve.seed)]
            first = own[0] if own else {}
            return {k: x if all(y[k] == x for y in own) else SEVERAL for k, x in first.items()}

        added = []
        for row in table:
            about = {"variant": row["variant"]} if "notes" in row else row  # the rest are tasks
            place = about.get("task"), about.get("seed")
            ours, theirs = (shared(about.get(x), *place) for x in ("variant", "over"))
            added.append(_renamed(ours, taken) | {f"over {k}": x for k, x in theirs.items()})
        useful = {key for row in added for key, x in row.items() if x != SEVERAL}
        return [
            row | {key: x for key, x in more.items() if key in useful}
            for row, more in zip(table, added, strict=True)
        ]


def deviation(scores: Array) -> Array:
    """The sample standard deviation, with n - 1. (..., n) -> (...), NaN if n is 1."""
    return scores.std(-1, ddof=1) if scores.shape[-1] > 1 else np.full(scores.shape[:-1], np.nan)


def pairs(variants: list[str]) -> list[tuple[str, str]]:
    """The variants to compare."""
    most = None if len(variants) <= MAX_COMPARED else len(variants) - 1
    return list(itertools.islice(itertools.combinations(variants, 2), most))


def _renamed(settings: Row, taken: Container[str]) -> Row:
    """A task or a metric may have the name of a setting."""
    return {f"setting {key}" if key in taken else key: x for key, x in settings.items()}


def _named(curve: Curve) -> Row:
    return {"variant": curve.variant, "seed": curve.seed, "state": curve.state}

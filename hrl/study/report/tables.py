"""The numbers of a report."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hrl.core.spaces import Array
from hrl.ops.statistics import improvement, interquartile_mean, interval
from hrl.run.storage.folder import Row
from hrl.study.report.curves import Curve

MAX_COMPARED = 30
"""With more variants than this, each is compared with the first alone."""


@dataclass(frozen=True)
class Study:
    variants: Mapping[str, list[Curve]]
    metrics: Mapping[str, str]
    """Each with its label."""
    thresholds: Mapping[str, float]
    window: int
    """A seed's score is the mean of this many values in a row."""

    def final(self, curve: Curve, metric: str) -> float:
        values = curve.series(metric)[1]
        return float(values[-self.window :].mean()) if len(values) else math.nan

    def finals(self, variant: str, metric: str) -> Array:
        scores = np.array([self.final(curve, metric) for curve in self.variants[variant]])
        return scores[~np.isnan(scores)]

    def steps_to_threshold(self, curve: Curve, metric: str) -> float:
        steps, values = curve.series(metric)
        window = min(self.window, len(values)) if curve.state == "done" else self.window
        for end in range(max(window, 1), len(values) + 1):
            if values[end - window : end].mean() >= self.thresholds[metric] - 1e-9:
                return float(steps[end - 1])
        return math.inf

    def summary(self) -> list[Row]:
        table = []
        for metric, (variant, curves) in itertools.product(self.metrics, self.variants.items()):
            scores = self.finals(variant, metric)
            row: Row = {"metric": metric, "variant": variant, "seeds": len(curves)}
            row |= {"with data": len(scores), "complete": sum(x.state == "done" for x in curves)}
            if len(scores):
                low, high = interval(interquartile_mean, scores).tolist()
                row |= {"IQM": float(interquartile_mean(scores)), "low": low, "high": high}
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
        pairs = list(itertools.combinations(names, 2))
        pairs = pairs if len(names) <= MAX_COMPARED else pairs[: len(names) - 1]
        for metric, (ours, theirs) in itertools.product(self.metrics, pairs):
            row: Row = {"metric": metric, "variant": ours, "over": theirs}
            samples = self.finals(ours, metric), self.finals(theirs, metric)
            if all(map(len, samples)):
                low, high = interval(improvement, *samples).tolist()
                row |= {"probability": float(improvement(*samples)), "low": low, "high": high}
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
            for curves in self.variants.values()
            for curve in curves
        ]

    def curves(self) -> list[Row]:
        """A seed with no data still has a line."""
        table = []
        for curve in itertools.chain(*self.variants.values()):
            rows = [row for row in curve.rows if row.keys() & self.metrics.keys()]
            keys = ("step", "time", *self.metrics)
            table += [_named(curve) | {key: row.get(key) for key in keys} for row in rows or [{}]]
        return table


def _named(curve: Curve) -> Row:
    return {"variant": curve.variant, "seed": curve.seed, "state": curve.state}

"""Drawing the aggregates over tasks."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hrl.reports.figure import BANDS, THRESHOLD, marked
from hrl.reports.look import Look, style
from hrl.reports.sheet import Sheet, wrap
from hrl.reports.tables import Study
from hrl.reports.tasks import Aggregate
from hrl.store.folder import Row

KINDS = ("over-tasks", "over-tasks-profile", "over-tasks-improvement")


def draw(
    study: Study, aggregates: list[Aggregate], tables: Mapping[str, list[Row]], sheet: Sheet
) -> Figure:
    """For each metric: the score, the performance profile, and the chance of improvement.

    Metrics that have only the last of these are drawn only if no metric has all three.
    """
    scaled = [x for x in aggregates if x.has_scale]
    panels = [
        (aggregate, kind, rows)
        for aggregate in scaled or aggregates
        for kind in KINDS
        if (rows := [x for x in tables.get(kind, ()) if x["metric"] == aggregate.metric])
    ]
    look, kinds = sheet.look, len({kind for _, kind, _ in panels})
    across = kinds if sheet.across(kinds, 16) == kinds else 1
    down = math.ceil(len(panels) / across)
    painter = _Painter(study, look, look.width / across)
    name_lines = max(painter.label(name).count("\n") + 1 for name in study.variants)
    least = max(8, 5 + len(study.variants) * (0.1 + name_lines)) * look.em
    legend = {name: Line2D([], [], **painter.style(name)) for name in study.variants if scaled}
    figure, _ = sheet.figure(
        [legend], down, max(least, (15 if across > 1 else 11) * look.em), least
    )
    grid = figure.add_gridspec(down, across)
    painters = dict(zip(KINDS, (painter.scores, painter.profiles, painter.chances), strict=True))
    for index, (aggregate, kind, rows) in enumerate(panels):
        painters[kind](panel := figure.add_subplot(grid[index]), rows)
        about = f"{study.metrics[aggregate.metric]}, {len(aggregate.tasks)} tasks"
        panel.set_title(wrap(about, 0.65 * painter.width, look.small))
    return figure


@dataclass(frozen=True)
class _Painter:
    """Fills panels that are `width` inches wide with their labels."""

    study: Study
    look: Look
    width: float

    def style(self, name: str) -> dict[str, Any]:
        return style(list(self.study.variants).index(name))

    def label(self, name: str) -> str:
        return wrap(name, 0.42 * self.width, self.look.small)

    def scores(self, panel: Any, rows: list[Row]) -> None:
        if self.study.statistic == "mean":
            ends = [(x["mean"], x["mean"] - x["std"], x["mean"] + x["std"]) for x in rows]
        else:
            ends = [(x["IQM"], x["low"], x["high"]) for x in rows]
        self._intervals(panel, [x["variant"] for x in rows], ends, BANDS[self.study.statistic])

    def profiles(self, panel: Any, rows: list[Row]) -> None:
        for number, name in enumerate(dict.fromkeys(row["variant"] for row in rows)):
            own, line = [row for row in rows if row["variant"] == name], self.style(name)
            keys = ("score", "share above", "low", "high")
            x, y, low, high = (np.array([row[key] for row in own]) for key in keys)
            panel.fill_between(x, low, high, step="post", color=line["color"], alpha=0.15, lw=0)
            panel.step(x, y, where="post", markevery=marked(x, number), **line)
        panel.set(xlabel="score", ylabel="share of runs\nabove it", ylim=(-0.04, 1.04))

    def chances(self, panel: Any, rows: list[Row]) -> None:
        """Of the first variant over each of the others. The table has every pair."""
        first = rows[0]["variant"]
        rows = [row for row in rows if row["variant"] == first]
        ends = [(x["probability"], x["low"], x["high"]) for x in rows]
        self._intervals(panel, [x["over"] for x in rows], ends, f"P({first} is better)")
        panel.axvline(0.5, **THRESHOLD)

    def _intervals(
        self, panel: Any, names: list[str], ends: list[tuple[float, float, float]], about: str
    ) -> None:
        """A marker and a bar for each variant, from the top down, on an axis of at least 0 to 1."""
        for place, (name, (centre, *bar)) in enumerate(zip(names, ends, strict=True)):
            line = self.style(name)
            panel.hlines(place, *bar, color=line["color"], lw=5, alpha=0.35)
            panel.plot(centre, place, **line | {"ms": line["ms"] + 1})
        panel.set_yticks(range(len(names)), map(self.label, names))
        panel.set_xlabel(wrap(about, 0.6 * self.width, self.look.font_size))
        low, high = panel.get_xlim()
        panel.set(xlim=(min(low, -0.04), max(high, 1.04)), ylim=(len(names) - 0.5, -0.5))

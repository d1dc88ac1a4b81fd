"""Drawing the aggregates over tasks."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hrl.reports.comparison import Comparison
from hrl.reports.curve_figure import BANDS, THRESHOLD, marker_indices
from hrl.reports.layout import new_figure, panels_per_row, wrap
from hrl.reports.style import Style, line_style
from hrl.store.folder import Row

SCORES, PROFILE, IMPROVEMENT = KINDS = "over-tasks", "over-tasks-profile", "over-tasks-improvement"


def draw(comparison: Comparison, numbers: Mapping[str, list[Row]], style: Style) -> Figure:
    """Draw each metric's score, performance profile and probability of improvement.

    Metrics without a common scale have only the last of these, and are drawn only if all are so.
    """
    tasks = {x["metric"]: x["tasks"] for x in numbers.get(SCORES) or numbers[IMPROVEMENT]}
    panels = [
        (metric, kind, rows)
        for metric in tasks
        for kind in KINDS
        if (rows := [x for x in numbers.get(kind, ()) if x["metric"] == metric])
    ]
    kinds = len({kind for _, kind, _ in panels})
    columns = kinds if panels_per_row(style, kinds, 16) == kinds else 1
    row_count, width = math.ceil(len(panels) / columns), style.width / columns
    lines = {name: line_style(index) for index, name in enumerate(comparison.variants)}
    labels = {name: wrap(name, 0.42 * width, style.small) for name in lines}
    least = max(8, 5 + len(lines) * (1.1 + max(x.count("\n") for x in labels.values()))) * style.em
    legend = {name: Line2D([], [], **line) for name, line in lines.items() if SCORES in numbers}
    height = max(least, (15 if columns > 1 else 11) * style.em)
    figure, _ = new_figure(style, [legend], row_count, height, least)
    for index, (metric, kind, rows) in enumerate(panels):
        title = f"{comparison.metrics[metric]}, {tasks[metric]} tasks"
        panel = figure.add_subplot(row_count, columns, index + 1)
        panel.set_title(wrap(title, 0.65 * width, style.small))
        if kind == PROFILE:
            _draw_profiles(panel, rows, lines)
            continue
        if kind == SCORES:
            about, bars = BANDS[comparison.statistic], {x["variant"]: _bar(x) for x in rows}
        else:  # the first variant against each of the others; the table has every pair
            first = rows[0]["variant"]
            about = f"P({first} is better)"
            bars = {x["over"]: _bar(x) for x in rows if x["variant"] == first}
            panel.axvline(0.5, **THRESHOLD)
        for y, (name, (center, low, high)) in enumerate(bars.items()):
            panel.hlines(y, low, high, color=lines[name]["color"], lw=5, alpha=0.35)
            panel.plot(center, y, **lines[name] | {"ms": lines[name]["ms"] + 1})
        panel.set_yticks(range(len(bars)), [labels[name] for name in bars])
        panel.set_xlabel(wrap(about, 0.6 * width, style.font_size))
        left, right = panel.get_xlim()
        panel.set(xlim=(min(left, -0.04), max(right, 1.04)), ylim=(len(bars) - 0.5, -0.5))
    return figure


def _bar(row: Row) -> tuple[float, float, float]:
    """Return the center and the two ends of a row's interval."""
    if "mean" in row:
        return row["mean"], row["mean"] - row["std"], row["mean"] + row["std"]
    return row["IQM" if "IQM" in row else "probability"], row["low"], row["high"]


def _draw_profiles(panel: Any, rows: list[Row], lines: Mapping[str, dict[str, Any]]) -> None:
    for index, name in enumerate(dict.fromkeys(row["variant"] for row in rows)):
        own, keys = (
            [x for x in rows if x["variant"] == name],
            ("score", "share above", "low", "high"),
        )
        x, y, low, high = (np.array([row[key] for row in own]) for key in keys)
        panel.fill_between(x, low, high, step="post", color=lines[name]["color"], alpha=0.15, lw=0)
        panel.step(x, y, where="post", markevery=marker_indices(x, index), **lines[name])
    panel.set(xlabel="score", ylabel="share of runs\nabove it", ylim=(-0.04, 1.04))

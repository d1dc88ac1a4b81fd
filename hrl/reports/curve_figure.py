"""Drawing learning curves."""

import itertools
import math
from collections import Counter
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator

from hrl.core.spaces import Array
from hrl.ops.statistics import interquartile_band
from hrl.reports.comparison import Comparison, Series, sample_std
from hrl.reports.curves import AXES
from hrl.reports.layout import new_figure, panels_per_row, wrap
from hrl.reports.style import Style, line_style

BANDS = {"iqm": "IQM, 95% interval", "mean": "mean ± s.d."}
MARKERS_PER_LINE = 4
SEED: dict[str, Any] = {"lw": 0.4, "alpha": 0.45, "marker": "x", "ms": 2.5, "mew": 0.5}
ENDED: dict[str, Any] = {"lw": 0.9, "alpha": 0.7, "mfc": "white", "mew": 0.7}
"""The part of a bold line where some seeds have ended, and count with their last values."""
THRESHOLD: dict[str, Any] = {"color": "0.4", "ls": (0, (1, 2.5)), "lw": 0.6}
REACHED: dict[str, Any] = {"ls": "", "marker": "|", "ms": 7, "mew": 1.3, "zorder": 4}
"""The tick on the threshold that shows the summary table's median steps."""


def draw(comparison: Comparison, axis: str, style: Style) -> Figure:
    """Draw a panel for each metric and task: a thin line for each seed, and their average."""
    rows = _panel_rows(comparison, style)
    columns = max(map(len, rows))
    width = style.width / columns
    titles = {task: wrap(task, width - 3.5 * style.em, style.small) for task in comparison.tasks}
    top = style.em * max(len(title.splitlines()) for title in titles.values())
    height = min(0.62 * width + 2.5 * style.em, (22 if len(rows) == 1 else 14) * style.em)
    legends = _legends(comparison, axis, style)
    figure, height = new_figure(style, legends, len(rows), height + top, 7 * style.em + top)
    grid, indices = figure.add_gridspec(len(rows), columns), list(comparison.variants)
    for y, row in enumerate(rows):
        for x, (metric, task) in enumerate(row):
            panel, part = figure.add_subplot(grid[y, x], title=titles[task]), comparison.tasks[task]
            for name in part.variants:
                index, seeds = indices.index(name), part.series(name, metric, axis)
                color = line_style(index)["color"]
                for seed in seeds if style.seed_curves else ():
                    panel.plot(*seed, color=color, markevery=[-1], **SEED)
                if seeds:
                    _draw_average(panel, part, seeds, index, "success" in metric)
                if axis == "step" and (steps := _reached_at(part, name, metric)):
                    panel.plot(steps, part.thresholds[metric], color=color, **REACHED)
            if metric in comparison.thresholds:
                panel.axhline(comparison.thresholds[metric], **THRESHOLD)
            if x == 0 or len(comparison.tasks) < 2:
                label = comparison.metrics[metric]
                panel.set_ylabel(wrap(label, height - style.em, style.font_size))
            if y == len(rows) - 1 or x >= len(rows[y + 1]):
                panel.set_xlabel(AXES[axis])
            _set_ticks(panel, "success" in metric, width / style.em, height / style.em)
    return figure


def marker_indices(x: Array, index: int) -> list[int]:
    """Choose the points of a line that get a marker. Each variant's are offset from the others."""
    shares = (np.arange(MARKERS_PER_LINE) + (0.3 + 0.382 * index) % 1) / MARKERS_PER_LINE
    return sorted({int(np.abs(x - place).argmin()) for place in x[0] + shares * (x[-1] - x[0])})


def _panel_rows(comparison: Comparison, style: Style) -> list[list[tuple[str, str]]]:
    """Return the metric and task of each panel. With several tasks, each metric starts a row."""
    tasks = comparison.tasks
    if len(tasks) < 2:
        groups = [list(itertools.product(comparison.metrics, tasks))]
        count = panels_per_row(style, len(groups[0]), 16)
    else:
        groups, count = [], panels_per_row(style, len(tasks), 13)
        for metric in comparison.metrics:
            logged = [k for k, part in tasks.items() if any(metric in x.columns for x in part.runs)]
            groups.append([(metric, task) for task in logged or tasks])
    return [x[start : start + count] for x in groups for start in range(0, len(x), count)]


def _reached_at(part: Comparison, variant: str, metric: str) -> float | None:
    steps = part.median_steps(variant, metric) if metric in part.thresholds else math.inf
    return steps if steps < math.inf else None


def _set_ticks(panel: Any, is_rate: bool, width: float, height: float) -> None:
    """Use as many ticks as a panel of this size, in ems, has room for."""
    panel.set_xlim(0, None)
    panel.xaxis.set_major_locator(MaxNLocator(min(int(width / 3.6), 8), steps=[1, 2, 2.5, 5, 10]))
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    if is_rate:
        panel.set(ylim=(-0.04, 1.04), yticks=np.linspace(0, 1, 6 if height > 13 else 3))
    else:
        panel.yaxis.set_major_locator(MaxNLocator(6 if height > 13 else 4, steps=[1, 2, 5, 10]))


def _draw_average(panel: Any, part: Comparison, seeds: Series, index: int, is_rate: bool) -> None:
    """Draw the bold line of one variant, and its band."""
    grid, values, center = part.average(seeds)
    if part.statistic == "mean":
        low, high = center - sample_std(values), center + sample_std(values)
        if is_rate:
            low, high = low.clip(0), high.clip(None, 1)
    else:
        low, high = interquartile_band(values)
    line, markers = line_style(index), marker_indices(grid, index)
    if len(grid) > 1:
        panel.fill_between(grid, low, high, color=line["color"], alpha=0.15, lw=0)
    else:
        panel.vlines(grid, low, high, color=line["color"], alpha=0.25, lw=3)
    end = int((grid <= min(x[-1] for x, _ in seeds)).sum())  # where the first seed ends
    if end:
        early = [n for n in markers if n < end] or [0]
        panel.plot(grid[:end], center[:end], **line, markevery=early, zorder=3)
    if end < len(grid):
        start = max(end - 1, 0)
        late = [n - start for n in markers if n >= end] or [-1]
        panel.plot(grid[start:], center[start:], **line | ENDED, markevery=late, zorder=3)


def _legends(comparison: Comparison, axis: str, style: Style) -> list[dict[str, Artist]]:
    """Return one legend of the variants, and one of the other marks in the figure."""
    variants: dict[str, Artist] = {}
    for index, (name, curves) in enumerate(comparison.variants.items()):
        unit = "run" if len({curve.task for curve in curves}) > 1 else "seed"
        states = Counter(curve.state for curve in curves if curve.state != "done")
        counts = [f"{len(curves)} {unit}{'s' * (len(curves) > 1)}"]
        counts += [f"{count} {state}" for state, count in states.items()]
        variants[f"{name} ({', '.join(counts)})"] = Line2D([], [], **line_style(index))
    parts, metrics = comparison.tasks.values(), comparison.metrics
    lines = [(part, name, metric) for part in parts for name in part.variants for metric in metrics]
    drawn = [part.series(name, metric, axis) for part, name, metric in lines]
    marks: dict[str, Artist] = {}
    if any(len(seeds) > 1 for seeds in drawn):
        marks[BANDS[comparison.statistic]] = Patch(color="0.85", lw=0)
    if style.seed_curves:
        marks["one seed, and its end"] = Line2D([], [], color="0.2", **SEED)
    if any(len({x[-1] for x, _ in seeds}) > 1 for seeds in drawn):
        ended: dict[str, Any] = line_style(0) | ENDED | {"color": "0.3"}
        marks["ended seeds keep their last value"] = Line2D([], [], **ended)
    if comparison.thresholds:
        marks["threshold"] = Line2D([], [], **THRESHOLD)
    if axis == "step" and any(_reached_at(*line) for line in lines):
        label = f"median seed at it, {comparison.window} in a row"
        marks[label] = Line2D([], [], color="0.2", **REACHED)
    return [variants, marks]

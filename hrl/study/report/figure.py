"""Drawing learning curves."""

import textwrap
from collections import Counter
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from hrl.ops.statistics import interquartile_band, interquartile_mean
from hrl.study.report.curves import Curve
from hrl.study.report.tables import Study

AXES = {"step": "steps", "time": "seconds"}
MAX_POINTS, ACROSS = 300, 3
MARKERS = ("", "s", "^", "D", "v")
"""For when the ten colours have been used."""


def draw(study: Study, axis: str, title: str) -> Figure:
    """A panel for each metric, with a thin line for each seed and their IQM in bold."""
    across, down = min(len(study.metrics), ACROSS), -(-len(study.metrics) // ACROSS)
    handles = {name: Line2D([], [], **_style(i)) for i, name in enumerate(study.variants)}
    legend = {_label(name, study.variants[name]): handle for name, handle in handles.items()}
    legend["one seed, and its end"] = Line2D([], [], color="0.4", lw=0.7, marker="x", ms=4)
    legend["IQM, holding ended seeds"] = Line2D([], [], color="0.4", lw=2, ls="--")
    if study.thresholds:
        legend["threshold"] = Line2D([], [], color="0.3", ls=":", lw=1)
    heights = [0.17 * (label.count("\n") + 1.25) for label in legend]  # inches
    width, height, columns = 3 + 4.2 * across, 3.4 * down, 1
    place: Any = "outside right center"
    if sum(heights) + 0.5 > height:  # a long legend goes below, so that the panels keep their size
        columns, place = int(width // 3.3), "outside lower center"
        height += max(map(sum, np.array_split(heights, columns)))
    figure = Figure(figsize=(width, height), layout="constrained")
    for index, (metric, label) in enumerate(study.metrics.items()):
        panel = figure.add_subplot(down, across, index + 1)
        for number, curves in enumerate(study.variants.values()):
            _plot(panel, [curve.series(metric, axis) for curve in curves], _style(number))
        if metric in study.thresholds:
            panel.axhline(study.thresholds[metric], color="0.3", ls=":", lw=1)
        panel.set_ylabel(label, parse_math=False)
        panel.set(xlabel=AXES[axis], xlim=(0, None))
        if "success" in metric:
            panel.set_ylim(-0.03, 1.03)
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.spines[["top", "right"]].set_visible(False)
    box = figure.legend(
        legend.values(), legend, loc=place, ncols=columns, frameon=False, fontsize=9
    )
    for text in box.get_texts():
        text.set_parse_math(False)
    if title:
        figure.suptitle(title, parse_math=False)
    return figure


def _plot(panel: Any, series: list[Any], style: dict[str, Any]) -> None:
    if not (series := [(x, y) for x, y in series if len(x)]):
        return
    for x, y in series:
        panel.plot(x, y, color=style["color"], lw=0.7, alpha=0.5, marker="x", ms=4, markevery=[-1])
    grid = np.unique(np.concatenate([x for x, _ in series]))
    grid = grid[grid >= max(x[0] for x, _ in series)]
    if len(grid) > MAX_POINTS:
        grid = np.linspace(grid[0], grid[-1], MAX_POINTS)
    values = np.stack([np.interp(grid, x, y) for x, y in series], axis=-1)
    centre, first_end = interquartile_mean(values), min(x[-1] for x, _ in series)
    panel.fill_between(grid, *interquartile_band(values), color=style["color"], alpha=0.15, lw=0)
    whole = int((grid <= first_end).sum())
    panel.plot(grid[:whole], centre[:whole], **style)
    panel.plot(grid[max(whole - 1, 0) :], centre[max(whole - 1, 0) :], **style, ls="--")


def _style(index: int) -> dict[str, Any]:
    marker = MARKERS[index // 10 % len(MARKERS)]
    return {"color": f"C{index % 10}", "lw": 2, "marker": marker, "ms": 4, "markevery": 0.2}


def _label(name: str, curves: list[Curve]) -> str:
    others = Counter(curve.state for curve in curves if curve.state != "done")
    counts = [
        f"{len(curves)} seed{'s' * (len(curves) > 1)}",
        *(f"{n} {x}" for x, n in others.items()),
    ]
    name, count = textwrap.fill(name, 36), f"({', '.join(counts)})"
    return f"{name} {count}" if len(name) + len(count) < 36 else f"{name}\n{count}"

"""Drawing learning curves."""

import io
import itertools
import textwrap
from collections import Counter
from collections.abc import Sequence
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
    """A panel for each metric and task, with a thin line for each seed and their IQM in bold."""
    styles = {name: style(number) for number, name in enumerate(study.variants)}
    legend = {_label(x, study.variants[x]): Line2D([], [], **styles[x]) for x in study.variants}
    legend["one seed, and its end"] = Line2D([], [], color="0.4", lw=0.7, marker="x", ms=4)
    legend["IQM, holding ended seeds"] = Line2D([], [], color="0.4", lw=2, ls="--")
    if study.thresholds:
        legend["threshold"] = Line2D([], [], color="0.3", ls=":", lw=1)
    rows, several = _rows(study), len(study.tasks) > 1
    across, down = max(map(len, rows)), len(rows)
    width, height = (3.4, 2.7) if several else (4.2, 3.4)
    figure = with_legend(legend, width * across, height * down, title)
    for number, row in enumerate(rows):
        for index, (metric, task) in enumerate(row, number * across + 1):
            panel = figure.add_subplot(down, across, index)
            for name, curves in study.tasks[task].variants.items():
                _plot(panel, [curve.series(metric, axis) for curve in curves], styles[name])
            if metric in study.thresholds:
                panel.axhline(study.thresholds[metric], color="0.3", ls=":", lw=1)
            if several:
                panel.set_title(textwrap.fill(task, 36), fontsize=10, parse_math=False)
            panel.set_ylabel(study.metrics[metric], parse_math=False)
            panel.set(xlabel=AXES[axis], xlim=(0, None))
            if "success" in metric:
                panel.set_ylim(-0.03, 1.03)
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))
            panel.spines[["top", "right"]].set_visible(False)
    return figure


def with_legend(legend: dict[str, Line2D], width: float, height: float, title: str) -> Figure:
    """An empty figure, with so many inches for panels beside its legend."""
    heights = [0.17 * (label.count("\n") + 1.25) for label in legend]
    width, columns = width + 3, 1
    place: Any = "outside right center"
    if sum(heights) + 0.5 > height:  # a long legend goes below, so that the panels keep their size
        columns, place = int(width // 3.3), "outside lower center"
        height += max(map(sum, np.array_split(heights, columns)))
    figure = Figure(figsize=(width, height), layout="constrained")
    box = figure.legend(
        legend.values(), legend, loc=place, ncols=columns, frameon=False, fontsize=9
    )
    for text in box.get_texts():
        text.set_parse_math(False)
    if title:
        figure.suptitle(title, parse_math=False)
    return figure


def save(figure: Figure, footnotes: Sequence[str]) -> dict[str, bytes]:
    """The figure as PDF and as PNG, by suffix. Footnotes go under it, and make it taller."""
    if footnotes:
        text = "\n".join(textwrap.fill(x, int(figure.get_figwidth() * 14)) for x in footnotes)
        figure.text(0.01, -0.02, text, va="top", fontsize=8, color="0.3", parse_math=False)
    saved = {}
    for kind in ("pdf", "png"):
        edges = "tight" if footnotes else None
        figure.savefig(buffer := io.BytesIO(), format=kind, dpi=110, bbox_inches=edges)
        saved[kind] = buffer.getvalue()
    return saved


def _rows(study: Study) -> list[list[tuple[str, str]]]:
    """The metric and the task of each panel. With several tasks, each metric starts a row."""

    def wrapped(panels: list[tuple[str, str]], most: int) -> list[list[tuple[str, str]]]:
        return [panels[start : start + most] for start in range(0, len(panels), most)]

    if len(study.tasks) < 2:
        return wrapped(list(itertools.product(study.metrics, study.tasks)), ACROSS)
    across, rows = ACROSS + (len(study.tasks) % ACROSS > 0), []
    for metric in study.metrics:
        logged = [k for k, x in study.tasks.items() if any(metric in y.columns for y in x.runs)]
        rows += wrapped([(metric, task) for task in logged or study.tasks], across)
    return rows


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


def style(index: int) -> dict[str, Any]:
    marker = MARKERS[index // 10 % len(MARKERS)]
    return {"color": f"C{index % 10}", "lw": 2, "marker": marker, "ms": 4, "markevery": 0.2}


def _label(name: str, curves: list[Curve]) -> str:
    others = Counter(curve.state for curve in curves if curve.state != "done")
    unit = "run" if len({curve.task for curve in curves}) > 1 else "seed"
    counts = [
        f"{len(curves)} {unit}{'s' * (len(curves) > 1)}",
        *(f"{n} {x}" for x, n in others.items()),
    ]
    name, count = textwrap.fill(name, 36), f"({', '.join(counts)})"
    return f"{name} {count}" if len(name) + len(count) < 36 else f"{name}\n{count}"

"""Drawing learning curves, and saving figures."""

import io
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator

from hrl.core.spaces import Array
from hrl.ops.statistics import interquartile_band, interquartile_mean
from hrl.reports.curves import Curve
from hrl.reports.look import style
from hrl.reports.sheet import Sheet, wrap
from hrl.reports.tables import Study, deviation

AXES = {"step": "steps", "time": "seconds"}
BANDS = {"iqm": "IQM, 95% interval", "mean": "mean ± s.d."}
MAX_POINTS, MARKS = 300, 4
SEED: dict[str, Any] = {"lw": 0.4, "alpha": 0.45, "marker": "x", "ms": 2.5, "mew": 0.5}
HELD: dict[str, Any] = {"lw": 0.9, "alpha": 0.7, "mfc": "white", "mew": 0.7}
"""For the part of a line where some seeds have ended, and count with their last values."""
THRESHOLD: dict[str, Any] = {"color": "0.4", "ls": (0, (1, 2.5)), "lw": 0.6}
Series = list[tuple[Array, Array]]


def draw(study: Study, axis: str, sheet: Sheet) -> Figure:
    """A panel for each metric and task, with a thin line for each seed and their centre in bold."""
    look, several = sheet.look, len(study.tasks) > 1
    rows = _rows(study, sheet)
    series = {
        (metric, task): {
            name: [xy for curve in curves if len((xy := curve.series(metric, axis))[0])]
            for name, curves in study.tasks[task].variants.items()
        }
        for metric, task in itertools.chain(*rows)
    }
    legends = _legends(study, [x for panel in series.values() for x in panel.values()], sheet)
    across, down = max(map(len, rows)), len(rows)
    width = look.width / across
    names = {task: wrap(task, width - 3.5 * look.em, look.small) for task in study.tasks}
    height = min(0.62 * width + 2.5 * look.em, (22 if down == 1 else 14) * look.em)
    titles = look.em * several * max(x.count("\n") + 1 for x in names.values())
    figure, tall = sheet.figure(legends, down, height + titles, 7 * look.em + titles)
    grid, numbers = figure.add_gridspec(down, across), {x: n for n, x in enumerate(study.variants)}
    for number, row in enumerate(rows):
        for index, (metric, task) in enumerate(row):
            panel = figure.add_subplot(grid[number, index])
            for name, seeds in series[metric, task].items():
                for x, y in seeds if look.seed_curves else ():
                    panel.plot(x, y, color=style(numbers[name])["color"], markevery=[-1], **SEED)
                if seeds:
                    _centre(panel, seeds, study.statistic, numbers[name], "success" in metric)
            if metric in study.thresholds:
                panel.axhline(study.thresholds[metric], **THRESHOLD)
            if several:
                panel.set_title(names[task])
            if index == 0 or not several:
                panel.set_ylabel(wrap(study.metrics[metric], tall - look.em, look.font_size))
            if number == down - 1 or index >= len(rows[number + 1]):
                panel.set_xlabel(AXES[axis])
            _ticks(panel, "success" in metric, width / look.em, tall / look.em)
    return figure


def save(figure: Figure) -> dict[str, bytes]:
    """The figure as PDF and as PNG, by suffix."""
    if engine := figure.get_layout_engine():  # once, where saving would do it for each file
        engine.execute(figure)
        figure.set_layout_engine(None)
    saved = {}
    for kind, metadata in (("pdf", {"CreationDate": None}), ("png", {})):
        figure.savefig(buffer := io.BytesIO(), format=kind, dpi="figure", metadata=metadata)
        saved[kind] = buffer.getvalue()
    return saved


def _rows(study: Study, sheet: Sheet) -> list[list[tuple[str, str]]]:
    """The metric and the task of each panel. With several tasks, each metric starts a row."""

    def wrapped(panels: list[tuple[str, str]], most: int) -> list[list[tuple[str, str]]]:
        return [panels[start : start + most] for start in range(0, len(panels), most)]

    if len(study.tasks) < 2:
        panels = list(itertools.product(study.metrics, study.tasks))
        return wrapped(panels, sheet.across(len(panels), 16))
    across, rows = sheet.across(len(study.tasks), 13), []
    for metric in study.metrics:
        logged = [k for k, x in study.tasks.items() if any(metric in y.columns for y in x.runs)]
        rows += wrapped([(metric, task) for task in logged or study.tasks], across)
    return rows


def _ticks(panel: Any, is_share: bool, wide: float, tall: float) -> None:
    """As many as a panel of so many ems has room for."""
    panel.set_xlim(0, None)
    panel.xaxis.set_major_locator(MaxNLocator(min(int(wide / 3.6), 8), steps=[1, 2, 2.5, 5, 10]))
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    if is_share:
        panel.set(ylim=(-0.04, 1.04), yticks=np.linspace(0, 1, 6 if tall > 13 else 3))
    else:
        panel.yaxis.set_major_locator(MaxNLocator(6 if tall > 13 else 4, steps=[1, 2, 5, 10]))


def _centre(panel: Any, seeds: Series, statistic: str, number: int, is_share: bool) -> None:
    """The bold line of one variant, and its band."""
    grid = np.unique(np.concatenate([x for x, _ in seeds]))
    grid = grid[grid >= max(x[0] for x, _ in seeds)]
    if len(grid) > MAX_POINTS:
        grid = np.linspace(grid[0], grid[-1], MAX_POINTS)
    values = np.stack([np.interp(grid, x, y) for x, y in seeds], axis=-1)
    if statistic == "mean":
        centre = values.mean(-1)
        low, high = centre - deviation(values), centre + deviation(values)
        if is_share:
            low, high = low.clip(0), high.clip(None, 1)
    else:
        centre, (low, high) = interquartile_mean(values), interquartile_band(values)
    line = style(number)
    if len(grid) > 1:
        panel.fill_between(grid, low, high, color=line["color"], alpha=0.15, lw=0)
    else:
        panel.vlines(grid, low, high, color=line["color"], alpha=0.25, lw=3)
    whole, marks = int((grid <= min(x[-1] for x, _ in seeds)).sum()), marked(grid, number)
    own = [n for n in marks if n < whole] or [0]
    if whole:
        panel.plot(grid[:whole], centre[:whole], **line, markevery=own, zorder=3)
    if whole < len(grid):
        start = max(whole - 1, 0)
        held = [n - start for n in marks if n >= whole] or [-1]
        panel.plot(grid[start:], centre[start:], **line | HELD, markevery=held, zorder=3)


def marked(x: Array, number: int) -> list[int]:
    """Which points of a line get a marker. Variants take turns, so that none hides another's."""
    shares = (np.arange(MARKS) + (0.3 + 0.382 * number) % 1) / MARKS
    places = x[0] + shares * (x[-1] - x[0])
    return sorted({int(np.abs(x - place).argmin()) for place in places})


def _legends(study: Study, drawn: Sequence[Series], sheet: Sheet) -> list[dict[str, Artist]]:
    """The variants, and then the other marks that this figure has."""
    legend: dict[str, Artist] = {}
    variants: dict[str, Artist] = {
        _label(name, curves): Line2D([], [], **style(number))
        for number, (name, curves) in enumerate(study.variants.items())
    }
    if any(len(seeds) > 1 for seeds in drawn):
        legend[BANDS[study.statistic]] = Patch(color="0.85", lw=0)
    if sheet.look.seed_curves:
        legend["one seed, and its end"] = Line2D([], [], color="0.2", **SEED)
    held: dict[str, Any] = style(0) | HELD | {"color": "0.3"}
    if any(len({x[-1] for x, _ in seeds}) > 1 for seeds in drawn):
        legend["ended seeds keep their last value"] = Line2D([], [], **held)
    if study.thresholds:
        legend["threshold"] = Line2D([], [], **THRESHOLD)
    return [variants, legend]


def _label(name: str, curves: list[Curve]) -> str:
    others = Counter(curve.state for curve in curves if curve.state != "done")
    unit = "run" if len({curve.task for curve in curves}) > 1 else "seed"
    counts = [
        f"{len(curves)} {unit}{'s' * (len(curves) > 1)}",
        *(f"{n} {x}" for x, n in others.items()),
    ]
    return f"{name} ({', '.join(counts)})"

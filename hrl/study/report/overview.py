"""Drawing the aggregates over tasks."""

import functools
import textwrap
from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from hrl.run.storage.folder import Row
from hrl.study.report.figure import style, with_legend
from hrl.study.report.tables import Study
from hrl.study.report.tasks import Aggregate

Styles = Mapping[str, dict[str, Any]]


def draw(
    study: Study, aggregates: list[Aggregate], tables: Mapping[str, list[Row]], title: str
) -> Figure:
    """A row for each metric: the IQM, the performance profile, and the chance of improvement.

    Metrics that have only the last of these are drawn only if no metric has all three.
    """
    styles = {name: style(number) for number, name in enumerate(study.variants)}
    painters = {
        "over-tasks": _means,
        "over-tasks-profile": _profiles,
        "over-tasks-improvement": _improvements,
    }
    painters = {name: painter for name, painter in painters.items() if name in tables}
    scaled = [x for x in aggregates if x.has_scale]
    shown = scaled or [x for x in aggregates if len(x.scores) > 1]
    legend = {textwrap.fill(name, 36): Line2D([], [], **x) for name, x in styles.items()}
    height = max(3.0, 1 + 0.3 * len(styles))
    figure = with_legend(legend, 4.2 * len(painters), height * len(shown), title)
    place = functools.partial(figure.add_subplot, len(shown), len(painters))
    for number, aggregate in enumerate(shown):
        for index, (name, paint) in enumerate(painters.items(), number * len(painters) + 1):
            if rows := [row for row in tables[name] if row["metric"] == aggregate.metric]:
                paint(panel := place(index), rows, styles)
                about = f"{study.metrics[aggregate.metric]}, {len(aggregate.tasks)} tasks"
                panel.set_title(about, fontsize=10, parse_math=False)
                panel.spines[["top", "right"]].set_visible(False)
    return figure


def _means(panel: Any, rows: list[Row], styles: Styles) -> None:
    _intervals(panel, {row["variant"]: row for row in rows}, "IQM", styles)
    panel.set_xlabel("IQM")


def _profiles(panel: Any, rows: list[Row], styles: Styles) -> None:
    for name in dict.fromkeys(row["variant"] for row in rows):
        own = [row for row in rows if row["variant"] == name]
        x, y, low, high = ([row[k] for row in own] for k in ("score", "share above", "low", "high"))
        panel.fill_between(x, low, high, step="post", color=styles[name]["color"], alpha=0.15, lw=0)
        panel.step(x, y, where="post", **styles[name])
    panel.set(xlabel="score", ylabel="share of runs above it", ylim=(-0.03, 1.03))


def _improvements(panel: Any, rows: list[Row], styles: Styles) -> None:
    """Of the first variant over each of the others. The table has every pair."""
    first = rows[0]["variant"]
    _intervals(panel, {x["over"]: x for x in rows if x["variant"] == first}, "probability", styles)
    panel.axvline(0.5, color="0.3", ls=":", lw=1)
    panel.set_xlabel(textwrap.fill(f"probability that {first} is better", 40), parse_math=False)


def _intervals(panel: Any, rows: dict[str, Row], key: str, styles: Styles) -> None:
    """A dot and a bar for each variant, from the top down, on an axis of at least 0 to 1."""
    for place, (name, row) in enumerate(rows.items()):
        color = styles[name]["color"]
        panel.plot([row["low"], row["high"]], [place] * 2, color=color, lw=7, alpha=0.35,
                   solid_capstyle="butt")  # fmt: skip
        panel.plot(row[key], place, "o", color=color)
    labels = [name if len(name) < 26 else f"{name[:8]}...{name[-14:]}" for name in rows]
    panel.set_yticks(range(len(rows)), labels, parse_math=False)
    low, high = panel.get_xlim()
    panel.set(xlim=(min(low, -0.03), max(high, 1.03)), ylim=(len(rows) - 0.5, -0.5))

"""Laying out and saving a figure of an exact width: a title, panels, legends and footnotes."""

import functools
import io
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.legend import Legend
from matplotlib.textpath import text_to_path

from hrl.reports.style import Style

MARGIN = 0.03
"""The inches that are left blank around everything."""
HANDLE, HANDLE_GAP, COLUMN_GAP = 3.2, 0.5, 1.0
"""Lengths in a legend, in units of its font size. A handle is long enough to show its dashes."""


def panels_per_row(style: Style, panels: int, min_ems: float) -> int:
    """Return how many panels of at least `min_ems` go in a row, if rows are filled evenly."""
    most = max(int(style.width / (min_ems * style.em)), 1)
    return math.ceil(panels / math.ceil(panels / most))


def new_figure(
    style: Style, legends: Sequence[Mapping[str, Artist]], rows: int, height: float, least: float
) -> tuple[Figure, float]:
    """Return a figure with everything but its panels, and the height of one row of panels.

    Each of the `rows` gets `height` inches, or as few as `least` to stay within the user's height.
    """
    room, figure = style.width - 2 * MARGIN, Figure(figsize=(style.width, 1))
    renderer = FigureCanvasAgg(figure).get_renderer()

    def top_of(artist: Artist) -> float:
        return float(artist.get_window_extent(renderer).y1 / figure.dpi + MARGIN)

    inches, below, above = figure.dpi_scale_trans, MARGIN, 0.0
    if style.footnotes:
        text = "\n".join(wrap(note, room, style.small) for note in style.footnotes)
        font: dict[str, Any] = {"size": style.small, "color": "0.25", "va": "bottom"}
        below = top_of(figure.text(MARGIN, below, text, transform=inches, **font))
    for entries in filter(None, reversed(legends)):
        below = top_of(_add_legend(figure, style, entries, below))
    boxes = [x.get_window_extent(renderer).transformed(inches.inverted()) for x in figure.legends]
    for legend, box in zip(figure.legends, boxes, strict=True):  # align their left edges
        legend.set_bbox_to_anchor((min(x.x0 for x in boxes) + box.width / 2, box.y0), inches)
    if style.title:
        text = wrap(style.title, room, style.font_size)
        title = figure.text(style.width / 2, 0, text, transform=inches, ha="center", va="bottom")
        above = top_of(title) + MARGIN
    wanted = style.height or min(below + rows * height + above, style.max_height)
    figure.set_figheight(total := max(wanted, below + rows * least + above))
    if style.title:
        title.set_y(total - above + MARGIN)
    panels = (0, below / total, 1, 1 - (below + above) / total)
    figure.set_layout_engine(ConstrainedLayoutEngine(rect=panels, w_pad=MARGIN, h_pad=MARGIN))
    return figure, (total - below - above) / rows


def save(figure: Figure) -> Iterator[tuple[str, bytes]]:
    """Yield the suffix and the content of the figure's PDF and PNG files."""
    if engine := figure.get_layout_engine():  # once, where saving would do it for each file
        engine.execute(figure)
        figure.set_layout_engine(None)
    for suffix, metadata in (("pdf", {"CreationDate": None}), ("png", {})):
        figure.savefig(buffer := io.BytesIO(), format=suffix, dpi="figure", metadata=metadata)
        yield suffix, buffer.getvalue()


def wrap(text: str, inches: float, size: float) -> str:
    """Break `text` into lines that fit `inches` in a font of `size` points."""
    return "\n".join(break_lines(text, inches, functools.partial(_width, size=size)))


def break_lines(text: str, room: float, measure: Callable[[str], float]) -> list[str]:
    """Break after spaces. A word that is too long breaks after punctuation, or else anywhere."""

    def pieces(part: str, breaks: Sequence[str]) -> list[str]:
        if not breaks or measure(part.rstrip()) <= room:
            return [part]
        return [y for x in re.split(breaks[0], part) if x for y in pieces(x, breaks[1:])]

    lines = [""]
    for piece in pieces(" ".join(text.split()), (r"(?<= )", r"(?<=[-_/=,])|(?<=\.)(?=\D)", "")):
        if lines[-1] and measure((lines[-1] + piece).rstrip()) > room:
            lines.append("")
        lines[-1] += piece
    return [line.strip() for line in lines]


def _add_legend(figure: Figure, style: Style, entries: Mapping[str, Artist], y: float) -> Legend:
    """Add a legend whose bottom is at `y` inches, in as few rows as the width allows."""
    size, room = style.small, style.width - 2 * MARGIN
    handle, gap = (HANDLE + HANDLE_GAP) * size / 72, COLUMN_GAP * size / 72
    labels = [wrap(label, room - handle, size) for label in entries]
    widths = [handle + max(_width(x, size) for x in label.split("\n")) for label in labels]

    def fits(columns: int) -> bool:
        rows, longer = divmod(len(widths), columns)  # as Matplotlib divides them
        starts = [n * rows + min(n, longer) for n in range(columns + 1)]
        widest = [max(widths[starts[n] : starts[n + 1]]) for n in range(columns)]
        return sum(widest) + gap * (columns - 1) <= room

    fitting = [1, *filter(fits, range(2, min(len(labels), 12) + 1))]
    return figure.legend(
        list(entries.values()), labels, loc="lower center", frameon=False,
        ncols=min(fitting, key=lambda columns: math.ceil(len(labels) / columns)),
        bbox_to_anchor=(style.width / 2, y), bbox_transform=figure.dpi_scale_trans,
        handlelength=HANDLE, handletextpad=HANDLE_GAP, columnspacing=COLUMN_GAP,
        borderpad=0, borderaxespad=0, labelspacing=0.35,
    )  # fmt: skip


def _width(text: str, size: float) -> float:
    """Return the width of one line in inches, with 4% to spare for rounding to pixels."""
    font = FontProperties(size=size)
    return 1.04 * text_to_path.get_text_width_height_descent(text, font, False)[0] / 72

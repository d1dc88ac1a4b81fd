"""Laying out a figure of an exact width: a title, a grid of panels, legends and footnotes."""

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.legend import Legend
from matplotlib.textpath import text_to_path

from hrl.reports.look import PAGE_HEIGHT, Look

EDGE = 0.03
"""Inches left blank around everything."""
HANDLE, HANDLE_GAP, COLUMN_GAP = 3.2, 0.5, 1.0
"""In a legend, in units of its type size. A handle is long enough to show its dashes."""


@dataclass(frozen=True)
class Sheet:
    """What the figures of one report have in common. Use it under `Look.matplotlib_settings`."""

    look: Look
    title: str = ""
    footnotes: Sequence[str] = ()

    def across(self, panels: int, narrowest: float) -> int:
        """How many panels go in a row, if each needs `narrowest` ems. Rows are filled evenly."""
        most = max(int(self.look.width / (narrowest * self.look.em)), 1)
        return math.ceil(panels / math.ceil(panels / most))

    def figure(
        self, legends: Sequence[Mapping[str, Artist]], down: int, row_height: float, least: float
    ) -> tuple[Figure, float]:
        """A figure with everything but its panels, and the height that a row of them has.

        Each of the `down` rows of panels gets `row_height` inches. To keep to a stated height or
        to a page, that shrinks as far as `least`.
        """
        look, room = self.look, self.look.width - 2 * EDGE
        figure = Figure(figsize=(look.width, 1))
        renderer = FigureCanvasAgg(figure).get_renderer()

        def top_of(artist: Artist) -> float:
            return float(artist.get_window_extent(renderer).y1 / figure.dpi + EDGE)

        inches, below, above = figure.dpi_scale_trans, EDGE, 0.0
        if self.footnotes:
            text = "\n".join(wrap(note, room, look.small) for note in self.footnotes)
            style: dict[str, Any] = {"size": look.small, "color": "0.25", "va": "bottom"}
            below = top_of(figure.text(EDGE, below, text, transform=inches, **style))
        blocks = []
        for legend in filter(None, reversed(legends)):
            blocks.append(self._legend(figure, legend, below))
            below = top_of(blocks[-1])
        boxes = [x.get_window_extent(renderer).transformed(inches.inverted()) for x in blocks]
        for block, box in zip(blocks, boxes, strict=True):  # all start where the widest does
            block.set_bbox_to_anchor((min(x.x0 for x in boxes) + box.width / 2, box.y0), inches)
        if self.title:
            text = wrap(self.title, room, look.font_size)
            title = figure.text(look.width / 2, 0, text, transform=inches, ha="center", va="bottom")
            above = top_of(title) + EDGE
        wanted = look.height or min(below + down * row_height + above, self.max_height)
        height = max(wanted, below + down * least + above)
        figure.set_figheight(height)
        if self.title:
            title.set_y(height - above + EDGE)
        panels = (0, below / height, 1, 1 - (below + above) / height)
        figure.set_layout_engine(ConstrainedLayoutEngine(rect=panels, w_pad=EDGE, h_pad=EDGE))
        return figure, (height - below - above) / down

    @property
    def max_height(self) -> float:
        """The stated one, or a page's. Larger type is for larger paper, such as a poster."""
        return self.look.height or PAGE_HEIGHT * max(self.look.font_size / Look.font_size, 1)

    def _legend(self, figure: Figure, entries: Mapping[str, Artist], bottom: float) -> Legend:
        """In as few rows as the width allows."""
        size, room = self.look.small, self.look.width - 2 * EDGE
        handle, gap = (HANDLE + HANDLE_GAP) * size / 72, COLUMN_GAP * size / 72
        labels = [wrap(label, room - handle, size) for label in entries]
        widths = [handle + max(width_of(x, size) for x in label.split("\n")) for label in labels]

        def fits(columns: int) -> bool:
            rows, longer = divmod(len(widths), columns)  # as matplotlib divides them
            starts = [n * rows + min(n, longer) for n in range(columns + 1)]
            widest = [max(widths[starts[n] : starts[n + 1]]) for n in range(columns)]
            return sum(widest) + gap * (columns - 1) <= room

        fitting = [1, *filter(fits, range(2, min(len(labels), 12) + 1))]
        return figure.legend(
            list(entries.values()), labels, loc="lower center", frameon=False,
            ncols=min(fitting, key=lambda columns: math.ceil(len(labels) / columns)),
            bbox_to_anchor=(self.look.width / 2, bottom), bbox_transform=figure.dpi_scale_trans,
            handlelength=HANDLE, handletextpad=HANDLE_GAP, columnspacing=COLUMN_GAP,
            borderpad=0, borderaxespad=0, labelspacing=0.35,
        )  # fmt: skip


def width_of(text: str, size: float) -> float:
    """In inches, of one line in type of `size` points. Pixels can make it a little wider."""
    font = FontProperties(size=size)
    return 1.04 * text_to_path.get_text_width_height_descent(text, font, False)[0] / 72


def wrap(text: str, inches: float, size: float) -> str:
    """`text` in lines that fit, in type of `size` points."""
    return "\n".join(lines(text, inches, functools.partial(width_of, size=size)))


def lines(text: str, room: float, measure: Callable[[str], float]) -> list[str]:
    """Break after spaces. A word that is too long breaks after punctuation, or else anywhere."""

    def pieces(part: str, breaks: Sequence[str]) -> list[str]:
        if not breaks or measure(part.rstrip()) <= room:
            return [part]
        return [y for x in re.split(breaks[0], part) if x for y in pieces(x, breaks[1:])]

    found = [""]
    for piece in pieces(" ".join(text.split()), (r"(?<= )", r"(?<=[-_/=,])|(?<=\.)(?=\D)", "")):
        if found[-1] and measure((found[-1] + piece).rstrip()) > room:
            found.append("")
        found[-1] += piece
    return [line.strip() for line in found]

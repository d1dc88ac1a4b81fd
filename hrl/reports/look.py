"""How a report is to look in print: its size, its type, and the line of each variant."""

import math
import re
from dataclasses import dataclass
from typing import Any

from hrl.core.errors import InputError

WIDTHS = {"column": 3.25, "page": 6.75}
"""In inches, those of a two-column paper on letter paper."""
PAGE_HEIGHT = 8.5
"""In inches, what such a page has room for above a caption."""
PER_INCH = {"in": 1.0, "cm": 2.54, "mm": 25.4, "pt": 72.27}
"""`pt` is TeX's point, in which LaTeX prints its lengths."""

COLOURS = (
    "#004488", "#D49A1A", "#BB5566", "#000000", "#56B4E9",
    "#117733", "#EE7733", "#882255", "#44AA99", "#777777",
)  # fmt: skip
"""After Tol's and Okabe and Ito's colour-blind palettes. The first four differ in grey too."""
DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.3, 1, 1.3), (8, 2), (3, 1.2, 1, 1.2, 1, 1.2))
MARKERS = "os^DvP*"
"""Seven markers and six dashes make 42 lines that can be told apart with no colour."""


@dataclass(frozen=True)
class Look:
    """Lengths are in inches, and type is in points."""

    width: float = WIDTHS["page"]
    height: float | None = None
    """By default a figure is as tall as its panels need."""
    font_size: float = 8
    """Of axis labels. Ticks, legends and notes are a point smaller."""
    seed_curves: bool = True
    dpi: int = 150
    """Of the PNG files. With a stated size they are for print, and have twice as many."""

    @property
    def em(self) -> float:
        return self.font_size / 72

    @property
    def small(self) -> float:
        return self.font_size - 1

    def matplotlib_settings(self) -> dict[Any, Any]:
        """They override whatever in a user's `matplotlibrc` would change the size or the fonts."""
        usual = ("font.size", "axes.labelsize", "figure.titlesize")
        small = ("axes.titlesize", "xtick.labelsize", "ytick.labelsize", "legend.fontsize")
        ticks = {"size": 2.5, "width": 0.6, "pad": 2}
        return {
            **dict.fromkeys(usual, self.font_size), **dict.fromkeys(small, self.small),
            **{f"{x}tick.major.{key}": value for x in "xy" for key, value in ticks.items()},
            "pdf.fonttype": 42, "pdf.use14corefonts": False,  # TrueType, embedded
            "text.usetex": False, "text.parse_math": False, "axes.formatter.use_mathtext": False,
            "savefig.bbox": None, "figure.autolayout": False, "figure.dpi": self.dpi,
            "figure.constrained_layout.use": False, "axes.formatter.useoffset": False,
            "axes.spines.top": False, "axes.spines.right": False, "axes.linewidth": 0.6,
            "axes.labelpad": 2, "axes.titlepad": 3,
        }  # fmt: skip


def read(size: str | None, font_size: float, seed_curves: bool) -> Look:
    """`size` is a width, such as `column` or `8.5cm`, and perhaps a height: `columnx2in`."""
    length = rf"(\d+\.?\d*|\.\d+)({'|'.join(PER_INCH)})"
    pattern = rf"(?:({'|'.join(WIDTHS)})|{length}|(\d+\.?\d*)(?=x))(?:x{length})?"
    found = re.fullmatch(pattern, "page" if size is None else "".join(str(size).lower().split()))
    if not found:
        raise InputError(
            f"{size!r} is no size. Write column, page, a width with its unit (in, cm, mm or pt) "
            "such as 8.5cm, or a width and a height such as 3.25x2in."
        )
    if not (math.isfinite(font_size) and 5 <= font_size <= 40):
        raise InputError(f"the font size must be from 5 to 40 points, not {font_size:g}.")
    name, number, unit, bare, tall, tall_unit = found.groups()
    width = WIDTHS[name] if name else float(number or bare) / PER_INCH[unit or tall_unit]
    height = float(tall) / PER_INCH[tall_unit] if tall else None
    look = Look(width, height, font_size, seed_curves, Look.dpi * (1 if size is None else 2))
    if width < 16 * look.em:
        raise InputError(
            f"{size or 'page'} is too narrow for type of {font_size:g} points, which needs "
            f"{16 * look.em:.2f}in. Choose a larger --size, or a smaller --font-size."
        )
    if width > 40 or (height is not None and not 0 < height <= 40):
        raise InputError(f"each side of a figure must be above 0 and at most 40in, unlike {size}.")
    return look


def style(index: int) -> dict[str, Any]:
    """The line of the variant with this number, as arguments of matplotlib's `plot`."""
    dashes, marker = DASHES[index % len(DASHES)], MARKERS[index % len(MARKERS)]
    return {
        "color": COLOURS[index % len(COLOURS)], "ls": (0, dashes) if dashes else "-", "lw": 1.2,
        "marker": marker, "ms": {"*": 5.5, "P": 4.2, "D": 3.0}.get(marker, 3.5), "mew": 0,
    }  # fmt: skip

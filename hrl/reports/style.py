"""How a report's figures look: their size, their fonts, and the line of each variant."""

import contextlib
import logging
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib import font_manager

from hrl.core.errors import InputError

WIDTHS = {"column": 3.25, "page": 6.75}
"""The widths of a two-column paper on letter paper, in inches."""
PAGE_HEIGHT = 8.5
"""The inches that such a page has room for above a caption."""
PER_INCH = {"in": 1.0, "cm": 2.54, "mm": 25.4, "pt": 72.27}
"""`pt` is TeX's point, in which LaTeX prints its lengths."""
COLORS = (
    "#004488", "#D49A1A", "#BB5566", "#000000", "#56B4E9",
    "#117733", "#EE7733", "#882255", "#44AA99", "#777777",
)  # fmt: skip
"""From the color-blind palettes of Tol, and of Okabe and Ito. The first four differ in gray too."""
DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.3, 1, 1.3), (8, 2), (3, 1.2, 1, 1.2, 1, 1.2))
MARKERS = "os^DvP*"
"""Seven markers and six dash patterns make 42 lines that can be told apart with no color."""
log = logging.getLogger("hrl")


@dataclass(frozen=True)
class Style:
    """What the figures of one report share. Lengths are in inches, and font sizes in points."""

    width: float = WIDTHS["page"]
    height: float | None = None
    """The figure's height. By default it is as tall as its panels need."""
    font_size: float = 8
    """The size of axis labels. Ticks, legends and notes are a point smaller."""
    seed_curves: bool = True
    for_print: bool = False
    """Whether the user gave a size. PNG files then have twice the resolution."""
    title: str = ""
    footnotes: Sequence[str] = ()

    @classmethod
    def parse(cls, size: str | None, font_size: float, seed_curves: bool) -> "Style":
        """Read a `size`: a width such as `column` or `8.5cm`, and maybe a height, as in `3x2in`."""
        length = rf"(\d+\.?\d*|\.\d+)({'|'.join(PER_INCH)})"
        pattern = rf"(?:({'|'.join(WIDTHS)})|{length}|(\d+\.?\d*)(?=x))(?:x{length})?"
        text = "page" if size is None else "".join(str(size).lower().split())
        if not (match := re.fullmatch(pattern, text)):
            raise InputError(
                f"{size!r} is not a size. Write column, page, a width with its unit (in, cm, mm or "
                "pt) such as 8.5cm, or a width and a height such as 3.25x2in."
            )
        if not (math.isfinite(font_size) and 5 <= font_size <= 40):
            raise InputError(f"the font size must be from 5 to 40 points, not {font_size:g}.")
        name, number, unit, bare, tall, tall_unit = match.groups()
        width = WIDTHS[name] if name else float(number or bare) / PER_INCH[unit or tall_unit]
        height = float(tall) / PER_INCH[tall_unit] if tall else None
        if width < (needed := 16 * font_size / 72):
            raise InputError(
                f"{text} is too narrow for type of {font_size:g} points, which needs "
                f"{needed:.2f}in. Choose a larger --size, or a smaller --font-size."
            )
        if width > 40 or (height is not None and not 0 < height <= 40):
            raise InputError(f"each side of a figure must be above 0 and at most 40in, not {size}.")
        return cls(width, height, font_size, seed_curves, for_print=size is not None)

    @property
    def em(self) -> float:
        return self.font_size / 72

    @property
    def small(self) -> float:
        return self.font_size - 1

    @property
    def max_height(self) -> float:
        """The user's height, or else a page's. Larger type implies larger paper, as on a poster."""
        return self.height or PAGE_HEIGHT * max(self.font_size / Style.font_size, 1)

    @contextlib.contextmanager
    def applied(self, labels: Sequence[str] = ()) -> Iterator[None]:
        """Set Matplotlib up to draw in this style, with fonts that can show all of `labels`.

        This overrides whatever in a user's `matplotlibrc` would change the size of a figure.
        """
        usual = ("font.size", "axes.labelsize", "figure.titlesize")
        small = ("axes.titlesize", "xtick.labelsize", "ytick.labelsize", "legend.fontsize")
        ticks = {"size": 2.5, "width": 0.6, "pad": 2}
        settings: dict[Any, Any] = {
            **dict.fromkeys(usual, self.font_size), **dict.fromkeys(small, self.small),
            **{f"{x}tick.major.{key}": value for x in "xy" for key, value in ticks.items()},
            **_font_settings("".join([self.title, *self.footnotes, *labels])),
            "pdf.use14corefonts": False, "figure.dpi": 300 if self.for_print else 150,
            "text.usetex": False, "text.parse_math": False, "axes.formatter.use_mathtext": False,
            "savefig.bbox": None, "figure.autolayout": False, "axes.labelpad": 2,
            "figure.constrained_layout.use": False, "axes.formatter.useoffset": False,
            "axes.spines.top": False, "axes.spines.right": False, "axes.linewidth": 0.6,
            "axes.titlepad": 3,
        }  # fmt: skip
        with matplotlib.rc_context(settings), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")  # said once already
            yield


def line_style(index: int) -> dict[str, Any]:
    """Return the line of the variant with this index, as arguments of Matplotlib's `plot`."""
    dashes, marker = DASHES[index % len(DASHES)], MARKERS[index % len(MARKERS)]
    return {
        "color": COLORS[index % len(COLORS)], "ls": (0, dashes) if dashes else "-", "lw": 1.2,
        "marker": marker, "ms": {"*": 5.5, "P": 4.2, "D": 3.0}.get(marker, 3.5), "mew": 0,
    }  # fmt: skip


def _font_settings(text: str) -> dict[str, Any]:
    """Extend the user's `font.family` with installed fonts, until they have all of `text`."""
    families, font_type = list(matplotlib.rcParams["font.family"]), 42
    missing = set(filter(str.isprintable, text))
    for family in families:
        path = font_manager.findfont(font_manager.FontProperties(family=[family]))
        missing -= _characters(path, missing)
    # Matplotlib embeds PostScript outlines correctly only as Type 3, which some publishers refuse.
    fonts = [x for x in font_manager.fontManager.ttflist if missing and "Last Resort" not in x.name]
    for font in sorted(
        fonts, key=lambda x: (_is_postscript(x.fname), "Sans" not in x.name, x.name)
    ):
        if font.style == "normal" and (found := _characters(font.fname, missing)):
            families.append(font.name)
            font_type = 3 if _is_postscript(font.fname) else font_type
            if not (missing := missing - found):
                break
    if missing:
        log.warning(
            "no font that Matplotlib knows has the characters %s, so the figures show boxes. "
            "Install one, such as fonts-wqy-microhei on Debian, delete %s, and report again.",
            "".join(sorted(missing)[:20]), f"{matplotlib.get_cachedir()}/fontlist-*.json",
        )  # fmt: skip
    return {"font.family": families, "pdf.fonttype": font_type}


def _characters(font_file: str, among: set[str]) -> set[str]:
    with contextlib.suppress(OSError, RuntimeError):  # the font has been removed, or is damaged
        font = font_manager.get_font(font_file)
        return {x for x in among if font.get_char_index(ord(x))}
    return set()


def _is_postscript(font_file: str) -> bool:
    with contextlib.suppress(OSError), open(font_file, "rb") as file:  # noqa: PTH123
        return b"CFF " in file.read(1024)  # the name of a table, in the directory at its start
    return False

"""Finding installed fonts for the characters that matplotlib's own font lacks, such as Chinese."""

import contextlib
import logging
import warnings
from collections.abc import Iterator

import matplotlib
from matplotlib import font_manager

log = logging.getLogger("hrl")


@contextlib.contextmanager
def covering(text: str) -> Iterator[None]:
    """Figures drawn and saved in this block can show `text`, or the user is told once."""
    families = list(matplotlib.rcParams["font.family"])
    missing = {x for x in text if x.isprintable()}
    for family in families:
        path: str = font_manager.findfont(font_manager.FontProperties(family=[family]))
        missing -= _drawn_by(path, missing)
    # matplotlib's cached list of fonts would lack those that were installed since it was made.
    for path in sorted(font_manager.findSystemFonts(), key=_plain_first) if missing else ():
        with contextlib.suppress(OSError, RuntimeError):  # a damaged font, or one of bitmaps
            if found := _drawn_by(path, missing):
                font_manager.fontManager.addfont(path)
                families.append(font_manager.get_font(path).family_name)
                if not (missing := missing - found):
                    break
    if missing:
        log.warning(
            "no installed font has the characters %s, so the figures show boxes for them. Install "
            "one, such as Noto Sans CJK (fonts-noto-cjk on Debian or Ubuntu), and report again.",
            "".join(sorted(missing)[:20]),
        )
    with matplotlib.rc_context({"font.family": families}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def _drawn_by(path: str, characters: set[str]) -> set[str]:
    font = font_manager.get_font(path)
    if "lastresort" in font.family_name.lower().replace(" ", ""):  # it has a box for everything
        return set()
    return {x for x in characters if font.get_char_index(ord(x))}


def _plain_first(path: str) -> tuple[bool, bool, str]:
    return "sans" not in path.lower(), "regular" not in path.lower(), path

"""Choosing TrueType fonts that have all of a figure's characters, Chinese ones included."""

import contextlib
import logging
import string
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager

from hrl.reports import truetype

OWN_TEXT = string.printable + "\N{MINUS SIGN}±µ"
"""What ticks and hrl's own labels may hold."""
log = logging.getLogger("hrl")


@contextlib.contextmanager
def covering(text: str) -> Iterator[None]:
    """Figures drawn and saved in this block can show `text`, or the user is told once."""
    settings: dict[Any, Any] = {}
    if "font.enable_last_resort" in matplotlib.rcParams:  # its boxes take seconds to embed
        settings["font.enable_last_resort"] = False
    with contextlib.ExitStack() as stack:
        families = [stack.enter_context(_as_truetype(*x)) for x in _choose(OWN_TEXT + text)]
        with matplotlib.rc_context(settings | {"font.family": families}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            yield


def _choose(text: str) -> list[tuple[str, set[str]]]:
    """The files of the fonts to use, each with the characters that it is needed for."""
    missing, chosen = {x for x in text if x.isprintable()}, []
    for family in matplotlib.rcParams["font.family"]:
        path: str = font_manager.findfont(font_manager.FontProperties(family=[family]))
        if found := _drawn_by(path, missing):
            chosen.append((path, found))
            missing -= found
    # matplotlib's cached list of fonts would lack those that were installed since it was made.
    for path in sorted(font_manager.findSystemFonts(), key=_plain_first) if missing else ():
        with contextlib.suppress(Exception):  # a damaged font, or one of bitmaps
            if found := _drawn_by(path, missing):
                truetype.excerpt(path, frozenset(found))  # which fails now if it ever will
                chosen.append((path, found))
                if not (missing := missing - found):
                    break
    if missing:
        log.warning(
            "no installed font has the characters %s, so the figures cannot show them. Install "
            "one, such as Noto Sans CJK (fonts-noto-cjk on Debian or Ubuntu), and report again.",
            "".join(sorted(missing)[:20]),
        )
    return chosen


@contextlib.contextmanager
def _as_truetype(path: str, characters: set[str]) -> Iterator[str]:
    """The family name of a temporary TrueType font with these characters of the one at `path`."""
    family, content = truetype.excerpt(str(path), frozenset(characters))
    known = font_manager.fontManager.ttflist
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        (copy := Path(folder, "excerpt.ttf")).write_bytes(content)
        font_manager.fontManager.addfont(copy)
        try:
            yield family
        finally:
            known[:] = [entry for entry in known if entry.name != family]


def _drawn_by(path: str, characters: set[str]) -> set[str]:
    font = font_manager.get_font(path)
    if "lastresort" in font.family_name.lower().replace(" ", ""):  # it has a box for everything
        return set()
    return {x for x in characters if font.get_char_index(ord(x))}


def _plain_first(path: str) -> tuple[bool, bool, str]:
    return "sans" not in path.lower(), "regular" not in path.lower(), path

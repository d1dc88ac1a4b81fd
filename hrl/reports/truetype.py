"""Cutting a font down to some characters, as TrueType.

matplotlib cuts the whole font down again for each PDF, which takes longer than drawing it. And it
embeds PostScript outlines, such as those of Noto Sans CJK, as if they were TrueType, which makes an
invalid PDF.
"""

import functools
import io
import secrets

from fontTools import subset
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.cu2quPen import Cu2QuPen
from fontTools.pens.ttGlyphPen import TTGlyphPen
from fontTools.ttLib import TTFont

NEEDED = "GlyphOrder GDEF GPOS GSUB OS/2 cmap glyf head hhea hmtx kern loca maxp name post"
"""The tables that text is set with."""
FAMILY_NAMES = (1, 16, 21)
"""The entries of a font's table of names in which its family may be."""


@functools.lru_cache(maxsize=16)
def excerpt(path: str, characters: frozenset[str]) -> tuple[str, bytes]:
    """A family name that no other font has, and the file of a font with that name."""
    family = f"hrl{secrets.token_hex(4)}"
    with TTFont(path, fontNumber=0, recalcTimestamp=False) as whole:
        font = _cut(whole, characters) if "glyf" in whole else _redrawn(whole, characters)
        for entry in font["name"].names:
            if entry.nameID in FAMILY_NAMES:
                entry.string = family
        font.save(file := io.BytesIO())
    return family, file.getvalue()


def _cut(font: TTFont, characters: frozenset[str]) -> TTFont:
    unused = sorted(set(font.keys()) - set(NEEDED.split()))
    options = subset.Options(
        drop_tables=[x.strip() for x in unused],
        hinting=False,
        notdef_outline=True,
        legacy_kern=True,
    )
    cutter = subset.Subsetter(options)
    cutter.populate(text="".join(characters))
    cutter.subset(font)
    return font


def _redrawn(font: TTFont, characters: frozenset[str]) -> TTFont:
    """TrueType has quadratic curves where PostScript has cubic ones, and they run the other way."""
    shapes, every, lines = font.getGlyphSet(), font.getBestCmap(), font["hhea"]
    names = {ord(x): every[ord(x)] for x in sorted(characters) if ord(x) in every}
    glyphs = {}
    for name in (".notdef", *names.values()):
        shapes[name].draw(Cu2QuPen(pen := TTGlyphPen(None), max_err=1, reverse_direction=True))
        glyphs[name] = pen.glyph()
    copy = FontBuilder(font["head"].unitsPerEm, isTTF=True)
    copy.setupGlyphOrder(list(glyphs))
    copy.setupCharacterMap(names)
    copy.setupGlyf(glyphs)
    copy.setupHorizontalMetrics({name: font["hmtx"][name] for name in glyphs})
    copy.setupHorizontalHeader(ascent=lines.ascent, descent=lines.descent)
    own_name = font["name"].getDebugName(6) or "Excerpt"
    copy.setupNameTable({"familyName": own_name, "styleName": "Regular", "psName": own_name})
    copy.setupOS2(sTypoAscender=lines.ascent, sTypoDescender=lines.descent)
    copy.setupPost()
    return copy.font

"""Writing a `Table` as LaTeX that fits a given width, with the user's text escaped."""

import math
import re
import unicodedata
from collections.abc import Sequence

from hrl.reports.layout import break_lines
from hrl.reports.table import Cell, Table

SIGNATURE = "% Written by hrl report, which replaces this file while it starts with this line."
LETTER, GAP = 4.5 / 72, 8 / 72
"""The rough width of a character in `\\small` type, and the gap between columns, in inches."""
HEAD_LETTERS = (16, 11)
"""The widths at which column heads wrap. The second is used if more columns then fit."""

_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma "
    "sigma tau upsilon varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega "
    "epsilon phi mu pm times cdot leq geq neq approx infty rightarrow leftarrow uparrow downarrow"
)
_MATHS = zip("αβγδεζηθικλμνξοπρςστυφχψωΓΔΘΛΞΠΣΦΨΩϵϕµ±×·≤≥≠≈∞→←↑↓", _GREEK.split(), strict=True)  # noqa: RUF001
_COMMANDS = {
    **{x: f"\\{x}" for x in "_%&#${}"},
    **{x: f"$\\{name}$" if name != "o" else "$o$" for x, name in _MATHS},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\`{}",
    '"': r"\texttt{\char34}", "\N{MINUS SIGN}": "$-$",
}  # fmt: skip
_ANY_CHARACTER = r"""% pdfLaTeX shows a character that it has no font for by its number, and warns.
\providecommand\hrlchar[2]{\ifdefined\Umathchar#1\else\ifcsname u8:\detokenize{#1}\endcsname
  {\ifnum\pdfstrcmp{\csname f@encoding\endcsname}{OT1}=0 \fontencoding{T1}\selectfont\fi#1}\else
  \PackageWarning{hrl}{U+#2 needs LuaLaTeX or XeLaTeX, with a font that has it}[U+#2]\fi\fi}"""


def escape(text: str) -> str:
    """Escape text for any LaTeX engine and font encoding, and put it on one line."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    text = "".join(map(_character, text))
    text = re.sub(r"([-',])(?=\1)", r"\1\\kern0pt ", text)  # or two would join into a dash or quote
    return f"{{}}{text}" if text.startswith(("[", "*")) else text  # or `\\` before it would take it


def _character(x: str) -> str:
    if x in _COMMANDS:
        return _COMMANDS[x]
    if x == "\N{EN DASH}":
        return r"\textendash{}"
    parts = unicodedata.normalize("NFD", x)  # a letter, and its accents
    is_accented = x < "\u0180" and parts[0].isascii() and "\N{COMBINING OGONEK}" not in parts
    if x.isprintable() and is_accented:
        return x
    return f"\\hrlchar{{{x}}}{{{ord(x):04X}}}" if x.isprintable() else f"[U+{ord(x):04X}]"


def as_latex(table: Table, width: float) -> str:
    """Return the body of a `table` environment, for a line of `width` inches. It needs booktabs.

    Long names wrap, and columns that have no room continue in a block below. The widths are
    estimates, so LaTeX scales the table down if it is still too wide.
    """
    count, body = max((_body(table, width, x) for x in HEAD_LETTERS), key=lambda x: x[0])
    notes = [rf"{escape(' '.join(table.notes))}\par"]
    notes += [rf"{_mark(mark)}{escape(text)}\par" for text, mark in table.footnotes.items()]
    needs_macro = any(r"\hrlchar" in line for line in (*body, *notes))
    parts = [
        SIGNATURE,
        r"% It goes in a table environment, and needs \usepackage{booktabs,graphicx}.",
        r"\begin{minipage}{\linewidth}\centering\small\setlength\tabcolsep{4pt}\smallskip",
        *[_ANY_CHARACTER] * needs_macro,
        r"\providecommand\resizebox[3]{#3}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{@{{}}l{'c' * count}@{{}}}}", *body, r"\bottomrule",
        r"\end{tabular}}",
        r"\par\smallskip\footnotesize\raggedright", *notes, r"\end{minipage}",
    ]  # fmt: skip
    return "\n".join(parts) + "\n"


def _body(table: Table, width: float, head_letters: int) -> tuple[int, list[str]]:
    """Return the number of value columns side by side, and the lines inside the `tabular`."""
    rows = [row for group in table.groups.values() for row in group]
    heads, widths = [], []
    for index, head in enumerate(table.heads[1:], 1):
        widest = max((_cell_letters(row[index]) for row in rows), default=0)
        text = break_lines(head.value, max(widest, head_letters), _letters)
        heads.append(_stacked([*map(escape, text)], "b", "c", head.mark))
        widths.append(max(widest, max(map(_letters, text)) + len(head.mark)) * LETTER + GAP)
    room = max(0.42 * width, width - sum(widths)) / LETTER
    names = {row[0]: break_lines(row[0].value, room, _letters) for row in rows}
    first = max(_letters(line) for own in names.values() for line in own) * LETTER
    count, body = _columns_per_block(widths, width - first), []
    for start in range(0, len(heads), count):
        block = slice(start, start + count)
        body += [r"\midrule" if start else r"\toprule", _row(["", *heads[block]]), r"\midrule"]
        for number, (heading, group) in enumerate(table.groups.items()):
            body += [r"\addlinespace"] * (number > 0)
            for line in break_lines(heading, width / LETTER, _letters) if heading else ():
                wide = rf"\multicolumn{{{count + 1}}}{{@{{}}l@{{}}}}{{\itshape {escape(line)}}}"
                body.append(_row([wide]))
            for name, *cells in group:
                top, *rest = map(escape, names[name])
                label = _stacked([top, *(rf"\enspace {x}" for x in rest)], "t", "l")
                body.append(_row([label, *map(_cell, cells[block])]))
    return count, body


def _columns_per_block(widths: Sequence[float], room: float) -> int:
    """Return how many columns go in a block. Blocks are filled evenly, and share column widths."""
    for blocks in range(1, len(widths)):
        count = math.ceil(len(widths) / blocks)
        if sum(max(widths[n::count]) for n in range(count)) <= room:
            return count
    return 1


def _letters(text: str) -> float:
    """Estimate the width of text, in units of a digit's width."""
    narrow = sum(x in " .,[]()-ijlt" for x in text)
    wide = sum(x.isupper() or x in "mw=±" for x in text)
    double = sum(unicodedata.east_asian_width(x) == "W" for x in text)
    return len(text) - 0.35 * narrow + 0.6 * wide + double


def _cell_letters(cell: Cell) -> float:
    spread = 0.85 * _letters(cell.spread) + 0.5 if cell.spread else 0
    return _letters(cell.value) + spread + len(cell.mark)


def _cell(cell: Cell) -> str:
    spread = rf"\,{{\scriptsize{escape(cell.spread)}}}" if cell.spread else ""
    return f"{escape(cell.value)}{spread}{_mark(cell.mark)}"


def _mark(mark: str) -> str:
    return rf"\textsuperscript{{{mark}}}" if mark else ""


def _stacked(text: Sequence[str], line: str, side: str, mark: str = "") -> str:
    """Stack lines in one cell. `line` says whether its top or bottom line is level with the row."""
    joined = r"\\ ".join(text) + _mark(mark)
    if len(text) == 1:
        return joined
    return rf"\begin{{tabular}}[{line}]{{@{{}}{side}@{{}}}}{joined}\end{{tabular}}"


def _row(cells: Sequence[str]) -> str:
    return rf"{' & '.join(cells)} \\"

"""A table for people to read. The terminal, Markdown, `page.html` and `latex.py` all show one."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Cell:
    """A value, its spread (set in smaller type), and the letter of its footnote. All are text."""

    value: str = "\N{EN DASH}"
    spread: str = ""
    mark: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, [self.value, self.spread, self.mark and f"({self.mark})"]))


@dataclass
class Table:
    """Column heads, rows in groups, and notes. The first cell of a row is its name."""

    heads: list[Cell]
    notes: list[str] = field(default_factory=list)
    groups: dict[str, list[list[Cell]]] = field(default_factory=dict)
    """The rows under each heading. The heading "" is not shown."""
    footnotes: dict[str, str] = field(default_factory=dict)
    """The letter of each footnote, by its text."""

    @classmethod
    def of(cls, heads: Iterable[str], *notes: str) -> "Table":
        return cls([Cell(head) for head in heads], list(notes))

    def add(self, cells: Iterable[Cell | str], group: str = "") -> None:
        row = [cell if isinstance(cell, Cell) else Cell(cell) for cell in cells]
        self.groups.setdefault(group, []).append(row)

    def footnote(self, text: str | None) -> str:
        """Add a footnote unless it is empty or known, and return its mark: a to z, then aa."""
        if not text:
            return ""
        repeats, letter = divmod(len(self.footnotes), 26)
        mark = chr(ord("a") + letter) * (repeats + 1)
        return self.footnotes.setdefault(text.removesuffix(".") + ".", mark)

    def paragraphs(self) -> list[str]:
        """Return the notes, and then the footnotes."""
        return [*self.notes, *(f"({mark}) {text}" for text, mark in self.footnotes.items())]

    def as_text(self) -> str:
        """Align the columns for a terminal."""
        lines = [list(map(_printable, line)) for line in self._lines()]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligned = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
        return "\n".join([*aligned, *map(_printable, self.paragraphs())])

    def as_markdown(self) -> str:
        head, *body = (f"| {' | '.join(map(escape_markdown, line))} |" for line in self._lines())
        table = "\n".join([head, "|---" * len(self.heads) + "|", *body])
        return "\n\n".join([table, *map(escape_markdown, self.paragraphs())])

    def _lines(self) -> Iterator[list[str]]:
        yield list(map(str, self.heads))
        for heading, rows in self.groups.items():
            if heading:
                yield [heading, *itertools.repeat("", len(self.heads) - 1)]
            yield from (list(map(str, row)) for row in rows)


def _printable(text: str) -> str:
    """Put text on one line, and escape the control characters that a terminal would obey."""
    return "".join(x if x.isprintable() else repr(x)[1:-1] for x in re.sub(r"\s*\n\s*", " ", text))


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))

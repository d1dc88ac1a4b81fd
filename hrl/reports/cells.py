"""Tables as CSV and as Markdown, in which text stays text."""

import contextlib
import csv
import io
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

Table = Sequence[dict[str, Any]]
_FORMULA = re.compile(r"'*\s*[=+\-@]")


def guarded(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula, unless a quote comes first."""
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.10g}"
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def number_or_text(cell: str) -> float | str:
    """The value that `guarded` made this cell from."""
    with contextlib.suppress(ValueError):
        if guarded(float(cell)) == cell:
            return float(cell)
    return unguarded(cell)


def shown(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        return (
            "never"
            if math.isinf(value)
            else f"{value:,.0f}"
            if abs(value) >= 1000
            else f"{value:.3g}"
        )
    return str(value)


def columns(table: Table) -> list[str]:
    return list({name: None for row in table for name in row})


def as_csv(rows: Iterable[dict[str, Any]]) -> str:
    """Rows that come one by one, to save memory, must all have the keys of the first."""
    if isinstance(rows, Sequence):
        names = columns(rows)
    else:
        names = list(first := next(rows := iter(rows), {}))
        rows = itertools.chain([first] if first else [], rows)
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(map(guarded, names))
    writer.writerows([guarded(row.get(name)) for name in names] for row in rows)
    return text.getvalue()


def escaped(value: Any) -> str:
    """For Markdown, on one line."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(shown(value).split()))


def as_markdown(table: Table) -> str:
    def line(values: Sequence[Any]) -> str:
        return f"| {' | '.join(map(escaped, values))} |\n"

    names = columns(table)
    body = "".join(line([row.get(name) for name in names]) for row in table)
    return f"{line(names)}|{'---|' * len(names)}\n{body}"

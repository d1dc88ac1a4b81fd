"""Writing and reading CSV cells so that a spreadsheet never runs a user's text as a formula."""

import contextlib
import csv
import io
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

_FORMULA = re.compile(r"'*\s*[=+\-@]")


def encode(value: Any) -> Any:
    """Format a value for a cell. Text that begins like a formula gets a quote in front."""
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.10g}"
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def decode_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def decode(cell: str) -> float | str:
    """Return the number or the text that `encode` made a cell from."""
    with contextlib.suppress(ValueError):
        if encode(float(cell)) == cell:
            return float(cell)
    return decode_text(cell)


def columns(rows: Sequence[dict[str, Any]]) -> list[str]:
    return list({name: None for row in rows for name in row})


def as_csv(rows: Iterable[dict[str, Any]]) -> str:
    """Format rows as CSV. If they come from an iterator, the first row must have every column."""
    if isinstance(rows, Sequence):
        names = columns(rows)
    else:
        names = list(first := next(rows := iter(rows), {}))
        rows = itertools.chain([first] if first else [], rows)
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(map(encode, names))
    writer.writerows([encode(row.get(name)) for name in names] for row in rows)
    return text.getvalue()

"""Collecting the warnings of a run, and storing them in its `warnings.jsonl`."""

import contextlib
import json
import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from hrl.core import secrets

FILE = "warnings.jsonl"


def read_warnings(run: Path) -> list[dict[str, Any]]:
    """Return a run's stored warnings, each with a `step` and a `message`. Skip damaged lines."""
    rows = []
    with contextlib.suppress(OSError):
        for line in (run / FILE).read_bytes().splitlines():
            with contextlib.suppress(ValueError, LookupError, TypeError):
                row = json.loads(line)
                rows.append({"step": int(row["step"]), "message": str(row["message"])})
    return rows


class WarningLog(logging.Filter):
    """Records each distinct warning that this thread sends to hrl's logger within a `with` block.

    It is a filter, because Python stops printing warnings once a logger has any handler.
    """

    def __init__(self) -> None:
        super().__init__()
        self._thread = threading.get_ident()
        self._steps: dict[str, int] = {}
        self._run: Path | None = None
        self._step: Callable[[], int] = int

    def __enter__(self) -> Self:
        logging.getLogger("hrl").addFilter(self)
        return self

    def __exit__(self, *_: object) -> None:
        logging.getLogger("hrl").removeFilter(self)
        self._step = int

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING and threading.get_ident() == self._thread:
            self._add(secrets.mask(record.getMessage()))
        return True

    def store_in(self, run: Path, step: Callable[[], int]) -> None:
        """Append the warnings so far, and all later ones, to the run's file."""
        pending, self._run, self._step = list(self._steps), run, step
        self._steps = {row["message"]: row["step"] for row in read_warnings(run)}
        for message in pending:
            self._add(message)

    def messages(self, run: Path) -> list[str]:
        """Return the run's stored warnings, followed by any that were only collected."""
        return list(dict.fromkeys([*(x["message"] for x in read_warnings(run)), *self._steps]))

    def _add(self, message: str) -> None:
        if message in self._steps:
            return
        self._steps[message] = self._step()
        if self._run is not None:
            with contextlib.suppress(OSError), (self._run / FILE).open("a") as file:
                file.write(json.dumps({"step": self._steps[message], "message": message}) + "\n")

"""A run's `diagnostics` folder: a row for each evaluation, and the maps and clips of each video."""

import json
from pathlib import Path

from hrl.core.errors import InputError
from hrl.store import files
from hrl.store.folder import Row

PREFIX = "diagnostics/"
"""The prefix of diagnostics in W&B and TensorBoard."""
PAIR = "failed-and-solved"


class DiagnosticsFolder:
    def __init__(self, run: Path) -> None:
        self.path = run / "diagnostics"
        self.rows_file = self.path / "rows.jsonl"

    def append(self, step: int, numbers: dict[str, float]) -> None:
        """Add one evaluation's row."""
        self.path.mkdir(exist_ok=True)
        files.append_numbers(self.rows_file, {"step": step, **numbers})

    def rows(self) -> list[Row]:
        """All rows, oldest first. Truncated or damaged lines are skipped."""
        return [row for line in self._lines() if (row := _parsed(line))]

    def rewind(self, step: int) -> None:
        """Drop the rows after `step`, which the run is about to measure again."""
        lines = self._lines()
        kept = [x for x in lines if (row := _parsed(x)) and row["step"] <= step]
        if kept != lines:
            files.write_text(self.rows_file, "".join(kept))

    def file(self, name: str, step: int, suffix: str) -> Path:
        return self.path / f"{name}-{step:09d}{suffix}"

    def media(self) -> list[Path]:
        """The maps and clips."""
        return [*self.path.glob("*map-*.png"), *self.path.glob(f"{PAIR}-*.mp4")]

    def _lines(self) -> list[str]:
        try:
            return self.rows_file.read_text("utf-8-sig", "replace").splitlines(keepends=True)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise InputError(f"cannot read {self.rows_file} ({error}). Remove it.") from None


def _parsed(line: str) -> Row | None:
    try:
        row = json.loads(line)
    except ValueError:
        return None
    is_row = isinstance(row, dict) and isinstance(row.get("step"), int) and line.endswith("\n")
    return row if is_row and all(isinstance(x, int | float | None) for x in row.values()) else None

"""What a run folder recorded of each level, in the form that the doctor's rules read."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

from hrl.core.errors import InputError
from hrl.store.folder import Row, RunFolder
from hrl.tools.diagnostics.folder import DiagnosticsFolder

RECENT = 3
"""Evaluations that count as the present. A symptom must show in their mean."""


@dataclass(frozen=True)
class History:
    """One level of a run."""

    depth: int
    config: dict[str, Any]
    """The level's part of `config.yaml`."""
    rows: list[Row]
    """The run's diagnostics, of all levels."""
    metrics: list[Row]

    @classmethod
    def of(cls, folder: RunFolder) -> "History":
        """That of the top level."""
        config = folder.config().get("agent")
        if not isinstance(config, dict):
            raise InputError(f"{folder.config_file} has no `agent`. Restore it.")
        return cls(0, config, DiagnosticsFolder(folder.path).rows(), folder.rows())

    @property
    def path(self) -> str:
        return "agent" + ".below" * self.depth

    @property
    def below(self) -> "History | None":
        config = self.config.get("below")
        return History(self.depth + 1, config, self.rows, self.metrics) if config else None

    def levels(self) -> list["History"]:
        return [self, *(self.below.levels() if self.below else ())]

    def settings(self, slot: str) -> dict[str, Any]:
        return self.config.get(slot) or {}

    def listed(self, slot: str) -> list[str]:
        """The types of the modules in a slot that holds a list."""
        return [x["type"].removeprefix("hrl.") for x in self.config.get(slot) or ()]

    def series(self, name: str) -> list[float]:
        """One diagnostic of this level, at each evaluation that has it."""
        return _column(self.rows, "below/" * self.depth + name)

    def logged(self, name: str) -> list[float]:
        """The same for one of this level's training metrics."""
        return _column(self.metrics, f"train/{'below/' * self.depth}{name}")

    def now(self, name: str) -> float | None:
        """The mean of a diagnostic over the latest evaluations."""
        return fmean(found[-RECENT:]) if (found := self.series(name)) else None

    def names(self, group: str) -> list[str]:
        """The latest row's names under a group, such as `actor` under `dormant`."""
        prefix = f"{'below/' * self.depth}{group}/"
        return [name.removeprefix(prefix) for name in self.rows[-1] if name.startswith(prefix)]

    @property
    def updates(self) -> int:
        return int(max(self.series("updates"), default=0))

    @property
    def is_doing_well(self) -> bool:
        """Whether the run's score is good, or has clearly risen. It is the same at every level."""
        if success := _column(self.metrics, "eval/success_any"):
            now = fmean(success[-RECENT:])
            return max(now, success[-1]) >= 0.5 or now >= fmean(success[:RECENT]) + 0.15
        returns = _column(self.metrics, "eval/return")
        untrained = _column(self.metrics, "train/return")[:1] or returns[:1]
        return bool(returns) and max(returns[-RECENT:]) > untrained[0] + 0.25 * abs(untrained[0])


def _column(rows: list[Row], name: str) -> list[float]:
    return [row[name] for row in rows if row.get(name) is not None]

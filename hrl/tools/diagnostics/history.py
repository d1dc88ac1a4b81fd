"""What a run's folder recorded about each level, in the form that the doctor's rules read."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

from hrl.core.errors import InputError
from hrl.store.folder import Row, RunFolder
from hrl.tools.diagnostics.folder import DiagnosticsFolder

RECENT = 3
"""The number of latest evaluations over which noisy diagnostics are averaged."""


@dataclass(frozen=True)
class History:
    """The config, diagnostics and metrics of one level of a run."""

    depth: int
    config: dict[str, Any]
    """The level's part of `config.yaml`."""
    rows: list[Row]
    """The run's diagnostics, of all levels."""
    metrics: list[Row]

    @classmethod
    def of(cls, folder: RunFolder) -> "History":
        """The history of the run's top level."""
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
        return [x["type"] for x in self.config.get(slot) or ()]

    def series(self, name: str) -> list[float]:
        """One diagnostic of this level, at each evaluation that has it."""
        return _column(self.rows, "below/" * self.depth + name)

    def logged(self, name: str) -> list[float]:
        """One training metric of this level, at each step at which it was logged."""
        return _column(self.metrics, f"train/{'below/' * self.depth}{name}")

    def recent_mean(self, name: str) -> float | None:
        """The mean of a diagnostic over the latest evaluations."""
        return fmean(found[-RECENT:]) if (found := self.series(name)) else None

    def latest(self, group: str) -> dict[str, float]:
        """The latest diagnostics under a group, by name, such as `actor` under `dormant`."""
        prefix = f"{'below/' * self.depth}{group}/"
        found = {k: x for k, x in self.rows[-1].items() if x is not None}
        return {k.removeprefix(prefix): x for k, x in found.items() if k.startswith(prefix)}

    @property
    def updates(self) -> int:
        return int(max(self.series("updates"), default=0))

    @property
    def has_improved(self) -> bool:
        """Whether the latest evaluation mostly succeeds, or is clearly better than the first."""
        if success := _column(self.metrics, "eval/success_any"):
            recent = min(fmean(success[-RECENT:]), success[-1])
            return success[-1] >= 0.5 or recent >= fmean(success[:RECENT]) + 0.15
        return self._return_exceeds("eval/return")

    @property
    def is_doing_well(self) -> bool:
        """Whether the run has improved or, with no success rate, beats its first training episodes.

        That is weaker evidence, since those episodes explore. Doing nothing may beat them.
        """
        has_success = _column(self.metrics, "eval/success_any")
        return self.has_improved or (not has_success and self._return_exceeds("train/return"))

    def _return_exceeds(self, baseline: str) -> bool:
        returns, first = _column(self.metrics, "eval/return"), _column(self.metrics, baseline)
        return bool(returns and first) and returns[-1] > first[0] + 0.25 * abs(first[0])


def _column(rows: list[Row], name: str) -> list[float]:
    return [row[name] for row in rows if row.get(name) is not None]

"""`search.json`: what a search was asked to do, and what became of each trial."""

import math
import statistics
from pathlib import Path
from typing import Any, Literal, Self

import pydantic

from hrl.store import files, formats
from hrl.study.folder import SEARCH_FILE
from hrl.study.search.space import Choices, Point, Space, label

FORMAT = formats.VERSIONS["search"]
BEST_FILE = "best.yaml"
WINDOW = 3
"""A score is the mean of this many last evaluations, as in a report."""


def score_of(curve: list[float]) -> float:
    return statistics.fmean(curve[-WINDOW:])


class Trial(pydantic.BaseModel):
    number: int
    settings: Point
    state: Literal["unfinished", "done", "pruned", "failed"] = "unfinished"
    curve: list[float] = []
    """The metric at each evaluation, as a mean over seeds. Empty unless it is done or pruned."""
    fresh: list[list[float]] = []
    """If it is a finalist, its curve on each fresh seed. That of a run that failed is empty."""

    @property
    def name(self) -> str:
        return f"trial-{self.number}"

    @property
    def score(self) -> float | None:
        return score_of(self.curve) if self.curve else None

    def confirmation(self) -> str:
        """Its score on the fresh seeds, such as `0.9 (0.85 to 1)`. Empty if it has had none."""
        scores = [score_of(curve) for curve in self.fresh if curve]
        parts = [f"{statistics.fmean(scores):.4g}"] if scores else []
        if len(scores) > 1:
            parts.append(f"({min(scores):.4g} to {max(scores):.4g})")
        if failed := len(self.fresh) - len(scores):
            parts.append(f"{'and ' * bool(scores)}{failed} failed")
        return " ".join(parts)


class Record(pydantic.BaseModel):
    """All state of a search. Optuna's own study is made from it whenever one is needed."""

    format: int = FORMAT
    space: Space
    seeds: list[int]
    protocol: dict[str, Any]
    """`steps` and the keys under `eval`. A run may change them, but trials are compared by them."""
    asked_metric: str | None
    metric: str | None
    """If none was asked for, it is chosen when the first trial ends."""
    minimize: bool
    trials: list[Trial] = []
    best: int | None = None
    """The trial that `best.yaml` holds."""

    @pydantic.field_validator("trials")
    @classmethod
    def _check(cls, trials: list[Trial], info: pydantic.ValidationInfo) -> list[Trial]:
        for number, trial in enumerate(trials):
            if trial.number != number or trial.settings.keys() != info.data.get("space", {}).keys():
                raise ValueError("a trial is out of place, or lacks a setting")
        return trials

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not (path := folder / SEARCH_FILE).exists():
            return None
        return cls.model_validate(formats.open_json(path, "search", cls))

    def write(self, folder: Path) -> None:
        files.write_json(folder / SEARCH_FILE, self.model_dump(mode="json"))

    @property
    def size(self) -> float:
        """How many different settings there are."""
        return math.prod(dimension.size for dimension in self.space.values())

    @property
    def has_scores(self) -> bool:
        return any(trial.curve for trial in self.trials)

    def point(self, trial: Trial) -> Point:
        """Its settings, with choices as they were typed: JSON forgets that `no` had no quotes."""
        return {
            key: x.value(label(trial.settings[key]))
            if isinstance(x, Choices)
            else trial.settings[key]
            for key, x in self.space.items()
        }

    def merit(self, curves: list[list[float]]) -> tuple[float, ...]:
        """Higher is better: runs that did not fail, their score, and then the whole curve's mean.

        Success often ends at 1 for many settings. The last entry prefers those that got there soon.
        """
        sign, kept = -1 if self.minimize else 1, [curve for curve in curves if curve]
        measures = (score_of, statistics.fmean) if kept else ()
        return len(kept), *(sign * statistics.fmean(map(x, kept)) for x in measures)

    def ranked(self) -> list[Trial]:
        """The trials, best first: done, pruned (those that lasted longest first), and the rest."""

        def merit(trial: Trial) -> tuple[float, ...]:
            lasted = math.inf if trial.state == "done" else len(trial.curve)
            return lasted, *self.merit([trial.curve])

        return sorted(self.trials, key=merit, reverse=True)

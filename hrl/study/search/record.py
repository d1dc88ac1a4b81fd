"""`search.json`: what a search was asked to do, and what became of each trial."""

import contextlib
import itertools
import math
import statistics
from pathlib import Path
from typing import Any, Literal, Self

import pydantic

from hrl.core.errors import InputError, unknown
from hrl.store import files, formats
from hrl.store.folder import Row, RunFolder, is_evaluation
from hrl.study.folder import SEARCH_FILE
from hrl.study.search.space import Choices, Point, Space, label

BEST_FILE = "best.yaml"
WINDOW = 3
"""A score is the mean of this many last evaluations, as in a report."""


def score_of(curve: list[float]) -> float:
    return statistics.fmean(curve[-WINDOW:])


def evaluations(run: Path) -> list[Row]:
    with contextlib.suppress(InputError):  # the run's status reports the damage
        return [row for row in RunFolder(run).rows() if is_evaluation(row)]
    return []


class Trial(pydantic.BaseModel):
    number: int
    settings: Point
    state: Literal["unfinished", "done", "pruned", "failed"] = "unfinished"
    curve: list[float] = []
    """The metric at each evaluation, as a mean over seeds. Empty unless it is done or pruned."""
    fresh: list[list[float]] = []
    """A finalist's curve on each fresh seed. A run that failed has an empty one."""

    @property
    def name(self) -> str:
        return f"trial-{self.number}"

    @property
    def score(self) -> float | None:
        return score_of(self.curve) if self.curve else None

    def point(self, space: Space) -> Point:
        """Return the settings with choices as they were typed, which JSON does not preserve."""
        return {
            key: x.value(label(value)) if isinstance(x := space[key], Choices) else value
            for key, value in self.settings.items()
        }

    def confirmation(self) -> str:
        """Format the score on fresh seeds, such as `0.9 (0.85 to 1)`. Empty if there is none."""
        scores = [score_of(curve) for curve in self.fresh if curve]
        parts = [f"{statistics.fmean(scores):.4g}"] if scores else []
        if len(scores) > 1:
            parts.append(f"({min(scores):.4g} to {max(scores):.4g})")
        if failed := len(self.fresh) - len(scores):
            parts.append(f"{'and ' * bool(scores)}{failed} failed")
        return " ".join(parts)


class SearchRecord(pydantic.BaseModel):
    """The whole state of a search. Optuna's own study is rebuilt from it when one is needed."""

    space: Space
    seeds: list[int]
    protocol: dict[str, Any]
    """`steps` and the keys under `eval`, which must be the same for all trials."""
    asked_metric: str | None
    metric: str | None
    """The score to optimise. By default it is chosen when the first trial ends."""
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
        data = self.model_dump(mode="json")
        files.write_json(folder / SEARCH_FILE, {"format": formats.VERSIONS["search"]} | data)

    @property
    def size(self) -> float:
        """The number of different settings in the space."""
        return math.prod(dimension.size for dimension in self.space.values())

    @property
    def has_scores(self) -> bool:
        return any(trial.curve for trial in self.trials)

    def choose_metric(self, rows: list[Row]) -> None:
        """Pick the default metric from a run's evaluations, or check the one that was asked for."""
        if self.has_scores or not rows:
            return
        logged = {key for row in rows for key in row if key.startswith("eval/")}
        if self.asked_metric is None:
            self.metric = "eval/success" if "eval/success" in logged else "eval/return"
        elif self.asked_metric not in logged:
            raise InputError(
                f"{unknown('metric', self.asked_metric, logged)} These runs do not log it. Give "
                "another --metric, with the same --out."
            )

    def mean_curve(self, runs: list[list[Row]]) -> list[float]:
        """Average the metric over runs at each evaluation. Empty if the last is not finite."""
        curves = [[row.get(str(self.metric)) for row in rows] for rows in runs]
        columns = [[x for x in xs if x is not None] for xs in itertools.zip_longest(*curves)]
        return [statistics.fmean(x) for x in columns if x] if columns and columns[-1] else []

    def sort_key(self, curves: list[list[float]]) -> tuple[float, ...]:
        """Return the number of runs that did not fail, their score, and the whole curve's mean.

        Many settings end at a success of 1. The last entry prefers those that got there sooner.
        """
        sign, kept = -1 if self.minimize else 1, [curve for curve in curves if curve]
        measures = (score_of, statistics.fmean) if kept else ()
        return len(kept), *(sign * statistics.fmean(map(x, kept)) for x in measures)

    def ranked(self) -> list[Trial]:
        """Sort the trials, best first: done, then pruned (longest first), then the rest."""

        def sort_key(trial: Trial) -> tuple[float, ...]:
            lasted = math.inf if trial.state == "done" else len(trial.curve)
            return lasted, *self.sort_key([trial.curve])

        return sorted(self.trials, key=sort_key, reverse=True)

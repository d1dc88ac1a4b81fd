"""Hindsight relabelling."""

from collections.abc import Callable
from typing import Self

import numpy as np
import pydantic

from hrl.core.config import ModuleConfig
from hrl.core.registry import register
from hrl.core.roles import Relabeler, Task
from hrl.core.schedule import Probability
from hrl.core.spaces import Array
from hrl.data.replay import Replay
from hrl.modules.subgoal import Subgoal

SOURCES = ("future", "final", "episode", "random_task", "random_achieved", "random_pursued")
CANDIDATES = 8
"""Pairs looked at for each one kept, where still pairs are drawn less often."""


@register("her")
class Hindsight(Relabeler):
    """Hindsight experience replay, with any mixture of goals (arXiv 1707.01495).

    Each share is the chance that a sampled row gets that kind of goal. The rows that are left
    keep the goal that was pursued. Unlike in the paper, goals are drawn anew for every sample
    instead of being stored as copies, and unfinished episodes are used too.
    """

    class Config(ModuleConfig):
        future: Probability = 0.8
        """A goal achieved later in the row's episode."""
        final: Probability = 0.0
        """The last goal achieved in the row's episode."""
        episode: Probability = 0.0
        """A goal achieved at any time in the row's episode."""
        random_task: Probability = 0.0
        """A goal that the task set, anywhere in replay."""
        random_achieved: Probability = 0.0
        """A goal achieved anywhere in replay."""
        random_pursued: Probability = 0.0
        """A goal pursued anywhere in replay."""
        horizon: pydantic.PositiveInt | None = None
        """Future goals are at most this many decisions ahead. By default, any number."""
        still_weight: float = pydantic.Field(1.0, gt=0, le=1)
        """How often to draw a future goal that needed no move, relative to one that did."""
        still_within: pydantic.PositiveFloat = 0.4
        """Still means within this share of the task's radius."""

        @pydantic.model_validator(mode="after")
        def _check_shares(self) -> Self:
            shares = {name: getattr(self, name) for name in SOURCES if getattr(self, name)}
            if sum(shares.values()) > 1 + 1e-9:
                raise ValueError(f"the shares of goals add up to more than 1: {shares}.")
            return self

    config: Config

    def setup(self) -> None:
        self.replay: Replay = self.need(Replay)
        self.task: Task = self.need(Task)

    def goals(self, rows: Array) -> Array:
        return self._mix(rows, self._kinds(len(rows)))

    def pairs(self, draw: Callable[[int], Array], count: int) -> tuple[Array, Array]:
        if self.config.still_weight == 1:
            return super().pairs(draw, count)
        # Other kinds of goal stay on rows drawn evenly: they teach the way out of standing still.
        rows, kinds = draw(count), self._kinds(count)
        future = kinds == SOURCES.index("future")
        goals = self._mix(rows, np.where(future, len(SOURCES), kinds))
        if future.any():
            rows[future], goals[future] = self._moving_pairs(draw, int(future.sum()))
        return rows, goals

    def _kinds(self, count: int) -> Array:
        """For each row an index into `SOURCES`, or one past it for the goal pursued."""
        limits = np.cumsum([getattr(self.config, name) for name in SOURCES])
        return np.searchsorted(limits, self.rng.random(count), side="right")

    def _mix(self, rows: Array, kinds: Array) -> Array:
        goals = self.replay.read("goal", rows)
        for kind, name in enumerate(SOURCES):
            if getattr(self.config, name) and (chosen := kinds == kind).any():
                goals[chosen] = self._draw(name, rows[chosen])
        return goals

    def _moving_pairs(self, draw: Callable[[int], Array], count: int) -> tuple[Array, Array]:
        rows = draw(CANDIDATES * count)
        goals = self._draw("future", rows)
        change = goals.astype(np.float32) - self.replay.read("achieved_goal", rows)
        limit = self.config.still_within * (self.task.radius or 0.0)
        still = np.einsum("ij,ij->i", change, change) <= limit**2
        total = np.cumsum(np.where(still, self.config.still_weight, 1.0))
        marks = (self.rng.permutation(count) + self.rng.random()) * (total[-1] / count)
        kept = np.searchsorted(total, marks).clip(max=len(rows) - 1)
        return rows[kept], goals[kept]

    def _achieved(self, rows: Array, steps: Array | int) -> Array:
        return self.replay.read("achieved_goal", self.replay.shift(rows, steps))

    def _draw(self, source: str, rows: Array) -> Array:
        replay = self.replay
        if source == "future":
            most = replay.steps_left(rows).clip(max=self.config.horizon)
            return self._achieved(rows, self.rng.integers(1, most + 1))
        if source == "final":
            return self._achieved(rows, replay.steps_left(rows))
        if source == "episode":
            first, last = -replay.steps_before(rows), replay.steps_left(rows)
            return self._achieved(rows, self.rng.integers(first + 1, last + 1))
        others = replay.draw(len(rows), self.rng)
        if source == "random_achieved":
            return self._achieved(others, 1)
        return replay.read("goal", others)  # every goal pursued is one that the level was set


@register("nearby")
class NearbyGoals(Relabeler):
    """Gives each row a random subgoal within reach, so that every step teaches every direction.

    It is for the level under a subgoal link that pays by distance or progress.
    """

    def setup(self) -> None:
        self.replay: Replay = self.need(Replay)
        link: Task = self.need(Task)
        if not isinstance(link, Subgoal):
            raise self.refuse("works only at a level under `link: subgoal`. Use `her` here.")
        self.link = link

    def goals(self, rows: Array) -> Array:
        achieved = self.replay.read("achieved_goal", rows)
        return achieved + self.link.reach * self.rng.uniform(-1, 1, achieved.shape).astype(
            "float32"
        )

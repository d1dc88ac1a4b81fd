"""A goal space whose distance is read from a goal-conditioned value."""

from typing import Any

import numpy as np
import pydantic
import torch
from torch import Tensor

from hrl.core.arrays import namespace, takes_tensors
from hrl.core.registry import register
from hrl.core.train_batch import TrainBatch
from hrl.learn.loss import LossValue, Scalars, loss
from hrl.modules.goals.learned import GAIN, LearnedSpace
from hrl.ops.objectives import expectile_loss


@register("value-distance")
class ValueDistance(LearnedSpace):
    """The steps of the best way to a goal, which may differ from those of the way back.

    It learns the value of -1 a step until the goal, by implicit V-learning as `gcivl` does, so it
    joins ways from different episodes. The distance is the d for which that value is
    -(1 - gamma^d) / (1 - gamma). The value is its own, and so does not depend on what its level's
    learner is paid. d is Euclid's distance in the first half of two points, plus the most that an
    entry of the second half falls (as in arXiv 2208.08133).
    """

    class Config(LearnedSpace.Config):
        size: int = pydantic.Field(16, ge=2, le=4096)
        """Entries in a point."""
        gamma: float = pydantic.Field(0.99, gt=0, lt=1)
        """For each env step. Distances far beyond 1 / (1 - gamma) all look alike."""
        expectile: float = pydantic.Field(0.9, gt=0, lt=1)
        """0.5 counts the steps that the stored behaviour takes, and more those of a better one."""
        tau: float = pydantic.Field(0.05, gt=0, le=1)
        """How far the target encoder moves towards the encoder in an update."""

    config: Config
    with_targets = ("encoder",)
    target_encoder: torch.nn.Module

    @property
    def training_only(self) -> tuple[str, ...]:
        return (*super().training_only, "target_encoder")

    @takes_tensors
    def distance(self, points: Any, targets: Any) -> Any:
        gap, half, xp = points - targets, self.config.size // 2, namespace(points)
        both_ways = xp.sqrt((gap[..., :half] ** 2).sum(-1) + 1e-12)
        return both_ways + xp.amax(gap[..., half:], -1).clip(min=0)

    def update(self, batch: TrainBatch) -> Scalars:
        replay, count = self._replays[0], self.config.batch_size
        rows = replay.draw(count, self.rng)
        ahead = (self.rng.geometric(0.1, count) - 1) % replay.steps_left(rows) + 1
        slots = np.concatenate([rows, replay.shift(rows, 1), replay.shift(rows, ahead)])
        seen = self._inputs(self._goals_at(slots)).unflatten(0, (3, count))
        steps = seen.new_tensor(self._env_steps(rows, np.ones((count, 1), int))[:, 0])
        return self.descend(batch.replace(raw=None, extras={"seen": seen, "steps": steps}))

    @loss(trains="encoder")
    def encoder_loss(self, batch: TrainBatch) -> LossValue:
        """The expectile loss of V(s, g) against the value of the distance d(s', g) + 1.

        Each row has four goals: s', a later state, and those of two other rows. The targets say
        which side an error is on.
        """
        seen, steps = batch.extras["seen"], batch.extras["steps"]
        now = self._distances(GAIN * self.encoder(seen))[0]
        with torch.no_grad():
            before, after = self._distances(GAIN * self.target_encoder(seen))
            target = self._value(steps + after)
        errors, side = target - self._value(now), target - self._value(before)
        return expectile_loss(errors, self.config.expectile, side).mean(), {"distance": now.mean()}

    def _distances(self, points: Tensor) -> Tensor:
        """From the points of s, s' and a later state, [3, B, size], to [s and s', goals, B]."""
        _, following, later = points
        goals = torch.stack([following, later, later.roll(1, 0), later.roll(2, 0)])
        return self.distance(points[:2, None], goals)

    def _value(self, distances: Tensor) -> Tensor:
        gamma = self.config.gamma
        return ((distances * float(np.log(gamma))).exp() - 1) / (1 - gamma)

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
from hrl.modules.goals.learned import OUTPUT_SCALE, LearnedSpace
from hrl.ops.objectives import expectile_loss


@register("value-distance")
class ValueDistance(LearnedSpace):
    """A learned, asymmetric distance: the number of steps on the shortest path to a goal.

    It learns the value of a reward of -1 for each step until the goal, by implicit V-learning as
    `gcivl` does, so it stitches paths from different episodes. The distance is the d for which that
    value is -(1 - gamma^d) / (1 - gamma). It does not depend on the reward of its level's learner.
    d is a metric residual (arXiv 2208.08133): the Euclidean distance in the first half of two
    embeddings, plus the largest decrease of an entry in the second half.
    """

    class Config(LearnedSpace.Config):
        size: int = pydantic.Field(16, ge=2, le=4096)
        """The number of entries in an embedding."""
        gamma: float = pydantic.Field(0.99, gt=0, lt=1)
        """The discount for each env step. Distances far beyond 1 / (1 - gamma) all look alike."""
        expectile: float = pydantic.Field(0.9, gt=0, lt=1)
        """The expectile: 0.5 counts the behaviour policy's steps, and more a better policy's."""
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
        symmetric = xp.sqrt((gap[..., :half] ** 2).sum(-1) + 1e-12)
        return symmetric + xp.amax(gap[..., half:], -1).clip(min=0)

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

        Each transition has four goals: s', a later state, and two from other transitions. The
        target encoder decides which side of the expectile an error is on.
        """
        seen, steps = batch.extras["seen"], batch.extras["steps"]
        now = self._distances(OUTPUT_SCALE * self.encoder(seen))[0]
        with torch.no_grad():
            before, after = self._distances(OUTPUT_SCALE * self.target_encoder(seen))
            target = self._value(steps + after)
        errors, side = target - self._value(now), target - self._value(before)
        return expectile_loss(errors, self.config.expectile, side).mean(), {"distance": now.mean()}

    def _distances(self, points: Tensor) -> Tensor:
        """Map points of s, s' and a later state, [3, B, size], to distances [2, goals, B]."""
        _, following, later = points
        goals = torch.stack([following, later, later.roll(1, 0), later.roll(2, 0)])
        return self.distance(points[:2, None], goals)

    def _value(self, distances: Tensor) -> Tensor:
        gamma = self.config.gamma
        return ((distances * float(np.log(gamma))).exp() - 1) / (1 - gamma)

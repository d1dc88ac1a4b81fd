"""Stages that rescale rewards."""

import math

import pydantic

from hrl.core.arrays import move, takes_tensors
from hrl.core.batch import Batch
from hrl.core.config import ModuleConfig
from hrl.core.registry import register
from hrl.ops.moments import Moments
from hrl.ops.returns import value_bounds
from hrl.roles import Learner, Stage
from hrl.roles.value_bounds import maintains_bounds


@register("reward-scale")
class RewardScale(Stage):
    """Multiplies rewards by a constant, and optionally divides them by their running magnitude."""

    reads_observations = False

    class Config(ModuleConfig):
        scale: pydantic.PositiveFloat = 1.0
        """The constant by which rewards are multiplied."""
        running: bool = False
        """Also divide by the root mean square of the rewards sampled so far."""

    config: Config

    def setup(self) -> None:
        self.moments = Moments(1)

    @takes_tensors
    @maintains_bounds
    def process(self, batch: Batch) -> Batch:
        factor = self.config.scale
        if self.config.running:
            self.moments.add(move(batch.reward[:, None], None))
            factor /= math.hypot(self.moments.mean[0], self.moments.std[0]) or 1.0
        batch.reward = batch.reward * factor
        if batch.bounds is not None:
            batch.bounds = (batch.bounds[0] * factor, batch.bounds[1] * factor)
        if "ceiling" in batch.extras:
            batch.extras["ceiling"] = batch.extras["ceiling"] * factor
        return batch


@register("value-range")
class ValueRange(Stage):
    """Rescales rewards so that values lie in [-1 / (1 - gamma), 0], and gives learners the bounds.

    The range is measured on the transitions sampled so far, so it holds for any reward. The map is
    affine in the values, and so preserves the optimal policy. A sparse task comes out as -1/0
    whether its rewards are 0/1 or -1/0, in any units, and whether or not it terminates at the goal.
    If a later stage changes rewards, the bounds widen to match.
    """

    reads_observations = False
    sets_bounds = True

    class Config(ModuleConfig):
        rescale: bool = True
        """If false, rewards are not changed, and only the bounds on their values are set."""

    config: Config

    def setup(self) -> None:
        learner: Learner = self.need(Learner)
        if learner.request.gamma >= 1:
            raise self.refuse(f"needs a gamma under 1 in {learner}. Lower it, or drop this stage.")
        self._learner, self.horizon = learner, 1 / (1 - learner.request.gamma)
        self.low, self.high = math.inf, -math.inf

    @takes_tensors
    @maintains_bounds
    def process(self, batch: Batch) -> Batch:
        batch.extras.pop("ceiling", None)
        self.horizon = 1 / (1 - self._learner.request.gamma)  # it may follow a schedule
        low, high = value_bounds(move(batch.reward, None), move(batch.discount, None))
        self.low, self.high = min(self.low, low), max(self.high, high)
        if not self.config.rescale:
            batch.bounds = (self.low, self.high)
            return batch
        span = self.high - self.low
        if span > 1e-4 * abs(self.high):
            shifted = batch.reward - self.high * (1 - batch.discount)
            batch.reward = shifted * (self.horizon / span)
        else:  # only one value so far: treat it as the worst, like a miss in a sparse task
            batch.reward = self.horizon * (batch.discount - 1)
        batch.bounds = (-self.horizon, 0.0)
        return batch

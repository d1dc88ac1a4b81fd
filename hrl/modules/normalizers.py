"""Rescaling observations, goals and rewards."""

import math

import numpy as np
import pydantic

from hrl.core.batch import Batch
from hrl.core.config import ModuleConfig
from hrl.core.inputs import Features
from hrl.core.registry import register
from hrl.core.roles import Learner, Normalizer, Observer, Stage
from hrl.core.spaces import Array
from hrl.ops.moments import Moments
from hrl.ops.returns import value_bounds


@register("running")
class RunningNormalizer(Normalizer, Observer):
    """Standardises observations and goals by their running mean and deviation, and clips them.

    Goal statistics cover achieved goals as well as pursued ones, since hindsight trains on both.
    Images pass it by.
    """

    class Config(ModuleConfig):
        clip: pydantic.PositiveFloat = 5.0
        """The most deviations from the mean that the networks see."""
        goal_floor: pydantic.NonNegativeFloat = 0.1
        """No goal entry counts as varying less than this share of the one that varies most."""

    config: Config

    def setup(self) -> None:
        self.features: Features = self.need(Features)
        self.moments = Moments(self.features.numbers)
        self.mean = np.zeros(self.features.numbers, np.float32)
        self.scale = np.ones(self.features.numbers, np.float32)

    def observe(self, batch: Batch) -> None:
        pursued = self.features(batch.observation, batch.goal)
        achieved = self.features(batch.next_observation, batch.observation.achieved_goal)
        self.moments.add(np.concatenate([pursued, achieved]))
        std = self.moments.std
        for block in self.features.goal_blocks:
            std[block] = np.maximum(std[block], self.config.goal_floor * std[block].max())
        self.mean = self.moments.mean.astype(np.float32)
        self.scale = (1 / self.moments.safe(std)).astype(np.float32)

    def normalize(self, features: Array) -> Array:
        scaled = features - self.mean
        scaled *= self.scale
        return scaled.clip(-self.config.clip, self.config.clip, out=scaled)

    def as_affine(self) -> tuple[Array, Array, float] | None:
        changed = type(self).normalize is not RunningNormalizer.normalize
        return None if changed else (self.mean, self.scale, self.config.clip)


@register("reward-scale")
class RewardScale(Stage):
    """Multiplies rewards by a constant, after dividing by their running size if asked."""

    reads_observations = False

    class Config(ModuleConfig):
        scale: pydantic.PositiveFloat = 1.0
        """The factor."""
        running: bool = False
        """Also divide by the root mean square of the rewards sampled so far."""

    config: Config

    def setup(self) -> None:
        self.moments = Moments(1)

    def process(self, batch: Batch) -> Batch:
        factor = self.config.scale
        if self.config.running:
            self.moments.add(batch.reward[:, None])
            factor /= math.hypot(self.moments.mean[0], self.moments.std[0]) or 1.0
        batch.reward = batch.reward * np.float32(factor)
        if batch.bounds is not None:
            batch.bounds = (batch.bounds[0] * factor, batch.bounds[1] * factor)
        return batch


@register("value-range")
class ValueRange(Stage):
    """Maps every task's values to [-1 / (1 - gamma), 0], and tells the learner these bounds.

    The range comes from the transitions sampled so far, so it holds for any reward. The map is
    affine in the values, and so keeps the best policy. A sparse task comes out as -1/0 whether it
    pays 0/1 or -1/0, in whatever units, and whether or not it ends at the goal. Put it after any
    stage that adds to rewards.
    """

    reads_observations = False

    class Config(ModuleConfig):
        rescale: bool = True
        """If false, leave rewards as they are and only report their bounds."""

    config: Config

    def setup(self) -> None:
        learner: Learner = self.need(Learner)
        if learner.request.gamma >= 1:
            raise self.refuse(f"needs a gamma under 1 in {learner}. Lower it, or drop this stage.")
        self.horizon = 1 / (1 - learner.request.gamma)
        self.low, self.high = math.inf, -math.inf

    def process(self, batch: Batch) -> Batch:
        low, high = value_bounds(batch.reward, batch.discount)
        self.low, self.high = min(self.low, low), max(self.high, high)
        if not self.config.rescale:
            batch.bounds = (self.low, self.high)
            return batch
        span = self.high - self.low
        if span > 1e-4 * abs(self.high):
            shifted = batch.reward - self.high * (1 - batch.discount)
            batch.reward = shifted * np.float32(self.horizon / span)
        else:  # one outcome so far: take it for the worst, as a sparse task's miss is
            batch.reward = np.float32(self.horizon) * (batch.discount - 1)
        batch.bounds = (-self.horizon, 0.0)
        return batch

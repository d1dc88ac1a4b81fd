"""Standardising observations and goals."""

import math
from collections.abc import Sequence

import numpy as np
import pydantic

from hrl.core.arrays import fresh, move, takes_tensors
from hrl.core.batch import Batch, Observation
from hrl.core.config import ModuleConfig
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.ops.moments import Moments
from hrl.roles import Normalizer, Observer
from hrl.roles.inputs import Features

MEASURE_EVERY, MAX_MEASURED = 16, 512
"""After the first few samples, only every 16th is measured, and at most 512 of its transitions."""


@register("running")
class RunningNormalizer(Normalizer, Observer):
    """Standardises observations and goals by their running mean and std, and clips them.

    Each entry x becomes clip((x - mean) / std). Images are not changed. Goals have two
    distributions: the stored goals, which acting sees, and the relabelled goals in samples, which
    learning sees. They are centered on the sampled mean and scaled by the wider of the two spreads,
    so that the clip erases neither.
    """

    unsaved = ("_rounding",)

    class Config(ModuleConfig):
        clip: pydantic.PositiveFloat = 5.0
        """The bound on standardised values, in stds from the mean."""
        goal_floor: pydantic.NonNegativeFloat = 0.1
        """The smallest std of a goal entry, as a share of the largest std among goal entries."""

    config: Config

    def setup(self) -> None:
        self.features: Features = self.need(Features)
        size: int = self.features.numbers
        self.moments, self.sampled = Moments(size), Moments(size)
        self.samples, self.follows_samples = 0, True
        self.mean = np.zeros(size, self.features.dtype)
        self.scale = np.ones(size, np.float32)
        leaves = self.spec.state.without_images.leaves
        precise = np.full(size, self.spec.goal.dtype == np.float64)
        of_state = np.repeat([x.precise for x in leaves], [x.encoded_size for x in leaves] or 0)
        precise[: len(of_state)] = of_state
        self._rounding = np.where(precise, 1e-13, 1e-6)

    def observe(self, batch: Batch) -> None:
        pursued = self.features(batch.observation, batch.goal)
        achieved = self.features(batch.next_observation, batch.observation.achieved_goal)
        self.moments.add(np.concatenate([pursued, achieved]))
        self._rescale()

    @takes_tensors
    def observe_sample(self, observation: Observation, goals: Sequence[Array]) -> None:
        if not (self.follows_samples and self.features.goal_blocks):
            return
        self.samples += 1
        if self.samples < MEASURE_EVERY or self.samples % MEASURE_EVERY == 0:
            subset = slice(None, None, math.ceil(len(observation) / MAX_MEASURED))
            for goal in goals:
                self.sampled.add(move(self.features(observation[subset], goal[subset]), None))
            self._rescale()

    @takes_tensors
    def normalize(self, features: Array) -> Array:
        scaled = features - fresh(lambda: self.mean, features)
        scaled *= fresh(lambda: self.scale, features)
        return scaled.clip(-self.config.clip, self.config.clip)

    def as_affine(self) -> tuple[Array, Array, float] | None:
        overridden = type(self).normalize is not RunningNormalizer.normalize
        return None if overridden else (self.mean, self.scale, self.config.clip)

    def _rescale(self) -> None:
        stored, sampled = self.moments, self.sampled
        mean, std = stored.mean.copy(), stored.std
        if sampled.count:
            wider = np.maximum(sampled.std, np.hypot(std, mean - sampled.mean))
        for block in self.features.goal_blocks:
            if sampled.count:
                mean[block], std[block] = sampled.mean[block], wider[block]
            std[block] = np.maximum(std[block], self.config.goal_floor * std[block].max())
        self.mean = mean.astype(self.features.dtype)
        self.scale = (1 / stored.divisor(std, self._rounding)).astype(np.float32)

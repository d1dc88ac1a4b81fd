"""Standardising observations and goals."""

import math
from collections.abc import Sequence

import numpy as np
import pydantic

from hrl.core.arrays import like, move, takes_tensors
from hrl.core.batch import Batch, Observation
from hrl.core.config import ModuleConfig
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.ops.moments import Moments
from hrl.roles import Normalizer, Observer
from hrl.roles.inputs import Features

SAMPLES_APART, ROWS_MEASURED = 16, 512
"""Past the first few, one sample in so many is measured, and at most so many of its rows."""


@register("running")
class RunningNormalizer(Normalizer, Observer):
    """Standardises observations and goals by their running mean and deviation, and clips them.

    Each entry x becomes clip((x - mean) / std). Observations are measured as they are stored.
    Goal inputs are measured twice: as they are stored, which is what acting sees, and in samples,
    after relabelling and with every set of goals. They are centred on the samples' mean and scaled
    by the wider of the two spreads, so that neither is lost to the clip. Images are not changed.
    """

    unsaved = ("_rounding",)

    class Config(ModuleConfig):
        clip: pydantic.PositiveFloat = 5.0
        """The most deviations from the mean that the networks see."""
        goal_floor: pydantic.NonNegativeFloat = 0.1
        """No goal entry counts as varying less than this share of the one that varies most."""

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
        if self.samples < SAMPLES_APART or self.samples % SAMPLES_APART == 0:
            some = slice(None, None, math.ceil(len(observation) / ROWS_MEASURED))
            for goal in goals:
                self.sampled.add(move(self.features(observation[some], goal[some]), None))
            self._rescale()

    @takes_tensors
    def normalize(self, features: Array) -> Array:
        scaled = features - like(self.mean, features)
        scaled *= like(self.scale, features)
        return scaled.clip(-self.config.clip, self.config.clip)

    def as_affine(self) -> tuple[Array, Array, float] | None:
        changed = type(self).normalize is not RunningNormalizer.normalize
        return None if changed else (self.mean, self.scale, self.config.clip)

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

"""The roles on the way of the data, from a new transition to a learner's batch.

Their methods get NumPy arrays. Where replay lives on a device, those of a relabeler, a stage or a
normalizer that are marked with `takes_tensors` get tensors there instead.
"""

import abc
from collections.abc import Callable, Sequence

import numpy as np

from hrl.core.arrays import call, device_of, namespace, takes_tensors
from hrl.core.batch import Batch, Observation
from hrl.core.module import Module
from hrl.core.spaces import Array
from hrl.core.train_batch import Request


class Transform(Module):
    """Changes transitions before they are stored."""

    @abc.abstractmethod
    def transform(self, batch: Batch) -> Batch:
        """Return the same rows, changed. What it adds to a reward is kept under relabelling."""


class Observer(Module):
    """Sees new experience."""

    @abc.abstractmethod
    def observe(self, batch: Batch) -> None:
        """Look at transitions as they are stored, without changing them."""


class Prioritizer(Module):
    """Draws the rows that the level's learner gets, in place of uniform draws."""

    @abc.abstractmethod
    def draw(self, count: int) -> Array:
        """Draw `count` rows of replay, (count,)."""

    @abc.abstractmethod
    def weights(self, rows: Array) -> Array:
        """The importance weight of each drawn row in the critic's loss, (rows,)."""

    @abc.abstractmethod
    def reprioritize(self, rows: Array, errors: Array) -> None:
        """Take note of the absolute TD errors, (rows,), of rows that were drawn."""


class Relabeler(Module):
    """Chooses the goals that sampled rows are learned for."""

    @abc.abstractmethod
    def goals(self, rows: Array) -> Array:
        """A goal for each of these rows of replay, (rows, goal size)."""

    @takes_tensors
    def pairs(self, draw: Callable[[int], Array], count: int) -> tuple[Array, Array]:
        """`count` rows from `draw(n)`, and their goals. Override it to favour some pairs."""
        rows = draw(count)
        return rows, call(self.goals, device_of(rows), rows)

    @takes_tensors
    def goal_set(self, name: str, rows: Array) -> tuple[Array, Array]:
        """The goals of a named set, and after how many steps each was achieved, or else 0."""
        return call(self.goals, device_of(rows), rows), namespace(rows).zeros_like(rows)


class Source(Module):
    """Supplies a share of every sample of the level's learner, beside its experience."""

    @property
    @abc.abstractmethod
    def share(self) -> float:
        """Its share of a sample, from 0 to 1. It must be 0 while there is nothing to supply."""

    @abc.abstractmethod
    def sample(self, count: int, request: Request) -> Batch:
        """`count` transitions with their `discount` set. They go through the stages next."""


class Stage(Module):
    """Changes a sample after relabelling and before normalising."""

    reads_observations: bool = True
    """Whether it may need more of an observation than its achieved goal."""
    sets_bounds: bool = False
    """Whether it sets `batch.bounds`, the range to which learners clip their value targets."""
    value_shift: tuple[float, float] = (0.0, 0.0)
    """The most that it has lowered and raised values by. hrl widens `batch.bounds` by this."""

    @abc.abstractmethod
    def process(self, batch: Batch) -> Batch:
        """The changed sample. It holds the rows of several updates, and may be edited in place."""

    def _follows(self, other: "Stage") -> bool:
        """Whether it comes after `other` in their level's stages."""
        return (len(self.path), self.path) > (len(other.path), other.path)

    def usable(self, rows: Array) -> Array:
        """Which of these rows of replay it can process. No others are sampled."""
        return np.ones(len(rows), bool)


class Normalizer(Module):
    """Rescales what the networks see."""

    @abc.abstractmethod
    def normalize(self, features: Array) -> Array:
        """Rescaled features, (rows, `Features.numbers`). It must not change any state."""

    @takes_tensors
    def observe_sample(self, observation: Observation, goals: Sequence[Array]) -> None:
        """See a sample's observations and each set of its goals, as they are after relabelling.

        It is called before the sample is normalised.
        """

    def as_affine(self) -> tuple[Array, Array, float] | None:
        """`(mean, factor, clip)` if `normalize` is `((x - mean) * factor).clip(-clip, clip)`."""
        return None

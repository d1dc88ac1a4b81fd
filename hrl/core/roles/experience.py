"""The roles on the way of the data, from a new transition to a learner's batch."""

import abc
from collections.abc import Callable

import numpy as np

from hrl.core.batch import Batch
from hrl.core.module import Module
from hrl.core.spaces import Array
from hrl.core.train_batch import Request


class Transform(Module):
    """Changes transitions before they are stored."""

    @abc.abstractmethod
    def transform(self, batch: Batch) -> Batch:
        """The same rows, changed. What it adds to a reward survives relabelling."""


class Observer(Module):
    """Sees new experience."""

    @abc.abstractmethod
    def observe(self, batch: Batch) -> None:
        """Look at transitions as they are stored, without changing them."""


class Prioritizer(Module):
    """Draws the rows that the level's learner gets, in place of uniform draws."""

    @abc.abstractmethod
    def draw(self, count: int) -> Array:
        """Rows of replay."""

    @abc.abstractmethod
    def weights(self, rows: Array) -> Array:
        """The weight of each in the critic's loss."""

    @abc.abstractmethod
    def reprioritize(self, rows: Array, errors: Array) -> None:
        """Hear the absolute TD errors of rows that were drawn."""


class Relabeler(Module):
    """Chooses the goals that sampled rows are learned for."""

    @abc.abstractmethod
    def goals(self, rows: Array) -> Array:
        """A goal for each of these rows of replay."""

    def pairs(self, draw: Callable[[int], Array], count: int) -> tuple[Array, Array]:
        """`count` rows and their goals. Override this to favour some pairs over others."""
        rows = draw(count)
        return rows, self.goals(rows)

    def goal_set(self, name: str, rows: Array) -> tuple[Array, Array]:
        """The goals of a named set, and after how many steps each was achieved, or else 0."""
        return self.goals(rows), np.zeros(len(rows), np.int64)


class Source(Module):
    """Supplies a share of every sample of the level's learner, beside its experience."""

    @property
    @abc.abstractmethod
    def share(self) -> float:
        """From 0 to 1. It is 0 while there is nothing to supply."""

    @abc.abstractmethod
    def sample(self, count: int, request: Request) -> Batch:
        """Transitions with their discounts, as the stages get them."""


class Stage(Module):
    """Changes a sample after relabelling and before normalising."""

    reads_observations: bool = True
    """Whether it may need more of an observation than its achieved goal."""

    @abc.abstractmethod
    def process(self, batch: Batch) -> Batch:
        """The changed sample. It holds the rows of several updates, and may be edited in place."""

    def usable(self, rows: Array) -> Array:
        """Which of these rows of replay it can process. No others are sampled."""
        return np.ones(len(rows), bool)


class Normalizer(Module):
    """Rescales what the networks see."""

    @abc.abstractmethod
    def normalize(self, features: Array) -> Array:
        """Rescaled features, (rows, `Features.numbers`). It must not change any state."""

    def as_affine(self) -> tuple[Array, Array, float] | None:
        """For `device_replay`: the mean, factor and clip that `normalize` comes to, if any do."""
        return None

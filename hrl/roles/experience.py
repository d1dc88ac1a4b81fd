"""The roles that handle experience, from a new transition to a learner's batch.

Their methods receive NumPy arrays. If replay is on a GPU, a method of a relabeler, a stage or a
normalizer that is marked with `takes_tensors` receives tensors instead. An argument named `rows`
holds the indices of transitions in replay.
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
        """Return the changed transitions. Any reward that it adds survives relabelling."""


class Observer(Module):
    """Sees each new transition."""

    @abc.abstractmethod
    def observe(self, batch: Batch) -> None:
        """Receive transitions as they are stored. It must not change them."""

    def dataset_stored(self) -> None:
        """Called once, when the replay of every level holds the whole dataset."""


class Prioritizer(Module):
    """Chooses which transitions the level's learner samples, in place of uniform sampling."""

    @abc.abstractmethod
    def draw(self, count: int) -> Array:
        """Draw the replay indices of `count` transitions, (count,)."""

    @abc.abstractmethod
    def weights(self, rows: Array) -> Array:
        """The importance weight of each drawn transition in the critic's loss, (rows,)."""

    @abc.abstractmethod
    def reprioritize(self, rows: Array, errors: Array) -> None:
        """Record the absolute TD errors, (rows,), of transitions that were drawn."""


class Relabeler(Module):
    """Chooses new goals for sampled transitions, as in hindsight experience replay."""

    @abc.abstractmethod
    def goals(self, rows: Array) -> Array:
        """A goal for each of the transitions at the replay indices `rows`, (rows, goal size)."""

    @takes_tensors
    def pairs(self, draw: Callable[[int], Array], count: int) -> tuple[Array, Array]:
        """Return `count` indices from `draw(n)` and their goals. Override it to bias the draw."""
        rows = draw(count)
        return rows, call(self.goals, device_of(rows), rows)

    @takes_tensors
    def goal_set(self, name: str, rows: Array) -> tuple[Array, Array]:
        """The goals of a named set, and the steps until each was achieved (0 if unknown)."""
        return call(self.goals, device_of(rows), rows), namespace(rows).zeros_like(rows)


class Source(Module):
    """Supplies a share of each of the learner's samples from outside replay, as a model does."""

    @property
    @abc.abstractmethod
    def share(self) -> float:
        """The source's share of a sample, from 0 to 1. It must be 0 while it has no data."""

    @abc.abstractmethod
    def sample(self, count: int, request: Request) -> Batch:
        """Return `count` transitions with `discount` set. They then pass through the stages."""


class Stage(Module):
    """Changes sampled transitions after relabelling and before normalisation."""

    reads_observations: bool = True
    """Whether the stage reads any part of an observation other than the achieved goal."""
    sets_bounds: bool = False
    """Whether the stage sets `batch.bounds`, the range to which learners clip value targets."""
    value_shift: tuple[float, float] = (0.0, 0.0)
    """The most that the stage has lowered and raised a value. `batch.bounds` is widened by it."""

    @abc.abstractmethod
    def process(self, batch: Batch) -> Batch:
        """Return the changed sample, which may cover several updates. Edits in place are fine."""

    def comes_after(self, other: "Stage") -> bool:
        """Whether this stage comes after `other` in their level's list of stages."""
        return (len(self.path), self.path) > (len(other.path), other.path)

    def usable(self, rows: Array) -> Array:
        """A mask of the transitions at `rows` that the stage can process. No others are sampled."""
        return np.ones(len(rows), bool)


class Normalizer(Module):
    """Rescales the networks' inputs."""

    @abc.abstractmethod
    def normalize(self, features: Array) -> Array:
        """Return rescaled features, (rows, `Features.numbers`). It must not change any state."""

    @takes_tensors
    def observe_sample(self, observation: Observation, goals: Sequence[Array]) -> None:
        """Receive a sample's observations and each set of its goals.

        It is called after relabelling and before the sample is normalised.
        """

    def as_affine(self) -> tuple[Array, Array, float] | None:
        """`(mean, factor, clip)` if `normalize` is `((x - mean) * factor).clip(-clip, clip)`."""
        return None

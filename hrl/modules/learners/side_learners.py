"""What the modules share that learn beside a level's learner: rewards, densities and scores."""

import abc

import pydantic
import torch
from torch import Tensor

from hrl.core.batch import Batch, Observation
from hrl.core.config import ModuleConfig
from hrl.core.limits import Rate, Rows, Widths
from hrl.core.spaces import Array
from hrl.core.train_batch import Request
from hrl.modules.learners.released import Released
from hrl.ops.moments import Moments
from hrl.roles import Observer, Stage

CLIP = 10.0


class SideLearner(Released, Observer):
    """A learner beside the level's own, whose networks see a standardised part of observations."""

    class Config(ModuleConfig):
        hidden: Widths = (64, 64)
        """The widths of its networks' hidden layers."""
        lr: pydantic.PositiveFloat = 1e-3
        """Adam's learning rate."""
        batch_size: Rows = 256
        """Rows in an update."""
        updates_per_step: Rate = 0.1
        """Updates for each transition of this level, over all envs."""
        start: pydantic.NonNegativeInt = 1000
        """Transitions of this level before the first update."""

    config: Config
    pure = False  # its losses standardise raw rows on the host

    @abc.abstractmethod
    def part(self, observation: Observation) -> Array:
        """What the networks see, (rows, size)."""

    def measure(self) -> int:
        """Start the statistics of that part, and return its size."""
        size = self.part(Observation.zeros(self.spec, 1)).shape[1]
        self.moments = Moments(size)
        return size

    @property
    def request(self) -> Request:
        c = self.config
        return Request(c.batch_size, c.updates_per_step, c.start, raw=True)

    def observe(self, batch: Batch) -> None:
        self.moments.add(self.part(batch.next_observation))

    def seen(self, part: Array) -> Tensor:
        return torch.as_tensor(self.moments.standardize(part).clip(-CLIP, CLIP), device=self.device)

    def seen_in(self, observation: Observation) -> Tensor:
        return self.seen(self.part(observation))


class LearnedReward(SideLearner, Stage):
    """A stage that learns what to pay."""

    class Config(SideLearner.Config):
        entries: tuple[pydantic.NonNegativeInt, ...] | None = pydantic.Field(None, min_length=1)
        """Its networks see only these observation entries."""

    config: Config

    @abc.abstractmethod
    def seen_by_default(self, observation: Observation) -> Array:
        """What the networks see where no `entries` are given."""

    def part(self, observation: Observation) -> Array:
        if (entries := self.config.entries) is None:
            return self.seen_by_default(observation)
        if max(entries) >= (size := self.spec.state.size):
            raise self.refuse(
                f"has entries up to {max(entries)}, but the observation has only {size}, "
                "counted from 0."
            )
        return observation.state[:, list(entries)]

"""Base classes for modules that train an auxiliary network: learned rewards, densities, scores."""

import abc

import pydantic
import torch
from torch import Tensor

from hrl.core.batch import Batch, Observation
from hrl.core.config import ModuleConfig
from hrl.core.limits import Rate, Rows, Widths
from hrl.core.spaces import Array
from hrl.core.train_batch import Request
from hrl.ops.moments import Moments
from hrl.roles import Learner, Observer, Stage

MAX_STDS = 10.0


class SideLearner(Learner, Observer):
    """Trains next to a level's main learner, on a standardised part of each raw observation."""

    class Config(ModuleConfig):
        hidden: Widths = (64, 64)
        """The widths of the hidden layers."""
        lr: pydantic.PositiveFloat = 1e-3
        """Adam's learning rate."""
        batch_size: Rows = 256
        """The number of transitions in an update."""
        updates_per_step: Rate = 0.1
        """The number of updates for each transition that this level stores."""
        start: pydantic.NonNegativeInt = 1000
        """The number of transitions that this level stores before the first update."""

    config: Config
    pure = False  # the losses standardise their inputs in NumPy

    @abc.abstractmethod
    def raw_inputs(self, observation: Observation) -> Array:
        """Select the part of the observations that the networks see, [B, size]."""

    def network_inputs(self, observation: Observation) -> Tensor:
        return self.standardize(self.raw_inputs(observation))

    def standardize(self, raw_inputs: Array) -> Tensor:
        scaled = self.moments.standardize(raw_inputs).clip(-MAX_STDS, MAX_STDS)
        return torch.as_tensor(scaled, device=self.device)

    def observe(self, batch: Batch) -> None:
        self.moments.add(self.raw_inputs(batch.next_observation))

    def init_moments(self) -> int:
        """Create the running statistics of the inputs, and return the number of inputs."""
        size = self.raw_inputs(Observation.zeros(self.spec, 1)).shape[1]
        self.moments = Moments(size)
        return size

    @property
    def request(self) -> Request:
        c = self.config
        return Request(c.batch_size, c.updates_per_step, c.start, raw=True)


class LearnedReward(SideLearner, Stage):
    """A stage that computes rewards with a network that it trains."""

    class Config(SideLearner.Config):
        entries: tuple[pydantic.NonNegativeInt, ...] | None = pydantic.Field(None, min_length=1)
        """The indices of the observation entries that the networks see."""

    config: Config

    @abc.abstractmethod
    def default_inputs(self, observation: Observation) -> Array:
        """Select what the networks see when `entries` is not set, [B, size]."""

    def raw_inputs(self, observation: Observation) -> Array:
        if (entries := self.config.entries) is None:
            return self.default_inputs(observation)
        if max(entries) >= (size := self.spec.state.size):
            raise self.refuse(
                f"has entries up to {max(entries)}, but the observation has only {size}, "
                "counted from 0."
            )
        return observation.state[:, list(entries)]

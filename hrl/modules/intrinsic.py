"""What the stages that learn a reward share."""

import abc

import pydantic
import torch
from torch import Tensor

from hrl.core.batch import Batch, Observation, Request
from hrl.core.config import ModuleConfig
from hrl.core.roles import Learner, Observer, Stage
from hrl.core.spaces import Array
from hrl.ops.moments import Moments


class LearnedReward(Stage, Learner, Observer):
    """A stage with networks of its own, which see a standardised part of the observation."""

    class Config(ModuleConfig):
        entries: tuple[pydantic.NonNegativeInt, ...] | None = pydantic.Field(None, min_length=1)
        """Its networks see only these observation entries."""
        hidden: tuple[pydantic.PositiveInt, ...] = (64, 64)
        """The widths of their hidden layers."""
        lr: pydantic.PositiveFloat = 1e-3
        """Adam's learning rate."""
        batch_size: pydantic.PositiveInt = 256
        """Rows in an update."""
        updates_per_step: pydantic.PositiveFloat = 0.1
        """Updates for each transition of this level, over all envs."""
        start: pydantic.NonNegativeInt = 1000
        """Transitions of this level before the first update."""

    config: Config

    @abc.abstractmethod
    def seen_by_default(self, observation: Observation) -> Array:
        """What the networks see where no `entries` are given."""

    def measure(self) -> int:
        """Start the statistics of what the networks see, and return its size."""
        spec = self.spec
        if (last := max(self.config.entries or [-1])) >= spec.state.size:
            raise self.refuse(
                f"has entries up to {last}, but the observation has only {spec.state.size}, "
                "counted from 0."
            )
        size = self._picked(Observation.zeros(spec, 1)).shape[1]
        self.moments = Moments(size)
        return size

    @property
    def request(self) -> Request:
        c = self.config
        return Request(c.batch_size, c.updates_per_step, c.start, raw=True)

    def observe(self, batch: Batch) -> None:
        self.moments.add(self._picked(batch.next_observation))

    def seen(self, observation: Observation) -> Tensor:
        scaled = self.moments.standardize(self._picked(observation))
        return torch.as_tensor(scaled, device=self.device)

    def _picked(self, observation: Observation) -> Array:
        if self.config.entries is None:
            return self.seen_by_default(observation)
        return observation.state[:, list(self.config.entries)]

"""The base classes of a network that can take the place of a learner's own, and of a head."""

import abc
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from hrl.core.config import ModuleConfig


@dataclass(frozen=True)
class Sizes:
    """The widths of a network's arguments and result. A part that is absent has width 0."""

    outputs: int
    """The width of the result: 1 for a value, or the action's size for a deterministic actor."""
    inputs: int = 0
    """The width of the state and all goal inputs together, as an MLP gets them."""
    state: int = 0
    """The width of the observation and the achieved goal, which do not depend on the goal."""
    goal: int = 0
    """The width of the goal, or of `difference` at a level whose networks see only that."""
    achieved: int = 0
    """The width of the achieved goal."""
    difference: int = 0
    """The width of the goal minus the achieved goal."""
    action: int = 0
    """The width of the action that a critic takes."""
    level: int = 0
    """The quantile level in `iqn`, from 0 to 1."""
    time: int = 0
    """The time step of a flow or a diffusion model."""
    hidden: tuple[int, ...] = ()
    """The learner's `hidden` setting, for a network that follows it. It is not an argument."""


class Network(nn.Module):
    """An actor, critic, value or encoder that a learner's config can name, once it is registered.

    Create layers in `setup`, from `self.config` and `self.sizes`. The parameters of `forward` are
    filled by name, from those of `Sizes`: `forward(self, state, goal, action)`, for example. Each
    is normalised and [B, size], and the result is [B, sizes.outputs]. The learner applies any tanh.

    It is in train mode during updates, and in eval mode in acting and as a target network.
    """

    Config: ClassVar[type[ModuleConfig]] = ModuleConfig
    pure: ClassVar[bool] = False
    """Write `pure = True` in your own class to keep the learner's updates compiled. That promises
    that `forward` only computes with tensors."""

    def __init__(self, config: ModuleConfig, sizes: Sizes) -> None:
        super().__init__()
        self.config, self.sizes = config, sizes
        self.setup()

    def setup(self) -> None:
        """Create the layers. Their weights are seeded."""


class Head(nn.Module, abc.ABC):
    """Reads a critic's outputs as a distribution of returns, once it is registered.

    Set `size` in `setup`. The critic's network then has that many outputs for each value.
    """

    Config: ClassVar[type[ModuleConfig]] = ModuleConfig
    pure: ClassVar[bool] = False
    """Write `pure = True` in your own class to keep the learner's updates compiled."""
    size: int

    def __init__(self, config: ModuleConfig) -> None:
        super().__init__()
        self.config = config
        self.setup()

    @abc.abstractmethod
    def setup(self) -> None:
        """Set `size`, and register any buffers."""

    def observe(self, reward: Tensor, discount: Tensor) -> None:
        """See the rewards and discounts, each [B], of a batch that is about to be trained on."""

    @abc.abstractmethod
    def distribution(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Turn outputs, [..., size], into M returns and their probabilities, each [..., M]."""

    def value(self, outputs: Tensor) -> Tensor:
        """Return the value, [...], by which actions are chosen. By default it is the mean."""
        return torch.mul(*self.distribution(outputs)).sum(-1)

    @abc.abstractmethod
    def loss(self, outputs: Tensor, returns: Tensor, probabilities: Tensor) -> Tensor:
        """Return the loss, [..., B], of outputs, [..., B, size], on a target distribution, [B, M].

        A learner that bootstraps from a single value gives a target with M = 1.
        """

"""Heads that make a critic learn the distribution of returns, for a learner's key `head`."""

from typing import Self

import pydantic
import torch
from torch import Tensor

from hrl.core.config import ModuleConfig
from hrl.core.network import Head
from hrl.core.registry import register
from hrl.ops.objectives import quantile_huber, two_hot_sum

LONGEST_HORIZON = 1000
"""The horizon that stands for a discount of 1, where an automatic support would be infinite."""


@register("categorical")
class Categorical(Head):
    """Logits of evenly spaced returns, learned by cross-entropy as in C51 (arXiv 1707.06887).

    Targets outside the support are clipped to it. Unless `low` and `high` fix the support, it grows
    to hold 0 and reward / (1 - discount) of every transition so far. That covers every return, but
    not the entropy bonus of `sac`.
    """

    class Config(ModuleConfig):
        atoms: int = pydantic.Field(101, ge=2, le=1024)
        """The number of returns in the support."""
        low: float | None = None
        """The lowest return. By default it follows the rewards."""
        high: float | None = None
        """The highest return. By default it follows the rewards."""

        @pydantic.model_validator(mode="after")
        def _check_support(self) -> Self:
            if (self.low is None) != (self.high is None):
                raise ValueError("give both `low` and `high`, or neither.")
            if self.low is not None and self.high is not None and self.low >= self.high:
                raise ValueError("`low` must be less than `high`.")
            return self

    config: Config
    support: Tensor

    def setup(self) -> None:
        c, self.size = self.config, self.config.atoms
        low, high = (-1e-6, 1e-6) if c.low is None or c.high is None else (c.low, c.high)
        self.register_buffer("support", torch.linspace(low, high, c.atoms))

    def observe(self, reward: Tensor, discount: Tensor) -> None:
        if self.config.low is None:
            forever = reward / (1 - discount).where(discount < 1, 1 / LONGEST_HORIZON)
            low = self.support[0].minimum(forever.amin())
            high = self.support[-1].maximum(forever.amax())
            shares = torch.arange(self.size, device=reward.device) / (self.size - 1)
            self.support.copy_(low.lerp(high, shares))

    def distribution(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.support.expand_as(outputs), outputs.softmax(-1)

    def loss(self, outputs: Tensor, returns: Tensor, probabilities: Tensor) -> Tensor:
        target = two_hot_sum(returns, probabilities, self.support)
        return -(target * outputs.log_softmax(-1)).sum(-1)


@register("quantile")
class Quantile(Head):
    """Evenly spaced quantiles, learned by the quantile Huber loss of QR-DQN (arXiv 1710.10044)."""

    class Config(ModuleConfig):
        quantiles: int = pydantic.Field(25, ge=2, le=1024)
        """The number of quantiles."""
        kappa: pydantic.PositiveFloat = 1.0
        """The error at which the Huber loss turns from quadratic to linear."""

    config: Config

    def setup(self) -> None:
        self.size = self.config.quantiles

    def distribution(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return outputs, torch.full_like(outputs, 1 / self.size)

    def loss(self, outputs: Tensor, returns: Tensor, probabilities: Tensor) -> Tensor:
        levels = (torch.arange(self.size, device=outputs.device) + 0.5) / self.size
        return quantile_huber(outputs, levels, returns, self.config.kappa)

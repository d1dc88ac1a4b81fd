"""Optimizers, for a level's slot `optimizer`."""

from typing import Annotated

import pydantic
from torch import Tensor

from hrl.core.config import ModuleConfig
from hrl.core.registry import register
from hrl.learn.optim import adam_step
from hrl.roles import Optimizer

Decay = Annotated[float, pydantic.Field(ge=0, lt=1)]
Tensors = list[Tensor]


@register("adam")
class AdamW(Optimizer):
    """Adam (arXiv 1412.6980), with decoupled weight decay as in AdamW (arXiv 1711.05101).

    Only matrices and convolutions decay, and not biases, gains or a temperature.
    """

    class Config(ModuleConfig):
        beta1: Decay = 0.9
        """The decay of the gradient's mean."""
        beta2: Decay = 0.999
        """The decay of the squared gradient's mean."""
        eps: pydantic.PositiveFloat = 1e-8
        """The number that is added to the denominator."""
        weight_decay: pydantic.NonNegativeFloat = 0.0
        """Each step shrinks the weights by this share, times the learning rate."""

    config: Config

    def step(
        self,
        weights: Tensors,
        gradients: Tensors,
        means: Tensors,
        squares: Tensors,
        counts: Tensors,
        lr: Tensor,
    ) -> None:
        c = self.config
        if c.weight_decay:
            kept = 1 - lr * c.weight_decay
            for weight in (x for x in weights if x.ndim > 1):
                weight.mul_(kept)
        adam_step(weights, gradients, means, squares, counts, lr, c.beta1, c.beta2, c.eps)


@register("rmsprop")
class RMSProp(Optimizer):
    """RMSProp (Tieleman and Hinton 2012), in the form of `torch.optim.RMSprop` with no momentum."""

    class Config(ModuleConfig):
        decay: Decay = 0.99
        """The decay of the squared gradient's mean."""
        eps: pydantic.PositiveFloat = 1e-5
        """The number that is added to the denominator."""

    config: Config

    def step(
        self,
        weights: Tensors,
        gradients: Tensors,
        means: Tensors,
        squares: Tensors,
        counts: Tensors,
        lr: Tensor,
    ) -> None:
        for weight, gradient, square in zip(weights, gradients, squares, strict=True):
            square.lerp_(gradient.square(), 1 - self.config.decay)
            weight.sub_(lr * gradient / (square.sqrt() + self.config.eps))

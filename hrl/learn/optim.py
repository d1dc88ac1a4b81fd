"""Changing weights: by gradient, and by following other weights."""

import copy
from collections.abc import Iterable, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from hrl.core.state import Service, Stateful


class Adam(Stateful):
    """PyTorch's fused Adam, without the bookkeeping of `torch.optim` that small networks feel."""

    unsaved = ("_parameters", "_rate")

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        self._parameters = [p for p in parameters if p.requires_grad]
        on_cuda = any(p.is_cuda for p in self._parameters)  # whose kernel wants float32
        self._rate = self._parameters[0].new_full((), lr, dtype=None if on_cuda else torch.float64)
        self.means = [torch.zeros_like(p) for p in self._parameters]
        self.squares = [torch.zeros_like(p) for p in self._parameters]
        self.steps = [torch.zeros((), device=p.device) for p in self._parameters]

    @property
    def lr(self) -> float:
        return self._rate.item()

    @lr.setter
    def lr(self, value: float) -> None:
        self._rate.fill_(value)  # in place, so that a captured update sees it

    @property
    def parameters(self) -> list[Tensor]:
        return self._parameters

    def minimize(
        self, loss: Tensor, max_norm: float | None = None, others: Sequence["Adam"] = ()
    ) -> None:
        """One step down `loss`, also by `others`. No gradient is computed for further weights."""
        weights = [x for each in (self, *others) for x in each._parameters]
        found = iter(torch.autograd.grad(loss, weights, materialize_grads=True))
        for each in (self, *others):
            each._step([next(found).contiguous() for _ in each._parameters], max_norm)

    def _step(self, gradients: list[Tensor], max_norm: float | None) -> None:
        with torch.no_grad():
            if max_norm is not None:
                norm = nn.utils.get_total_norm(gradients, foreach=True)
                torch._foreach_mul_(gradients, (max_norm / (norm + 1e-6)).clamp(max=1))
            adam(
                self._parameters,
                gradients,
                self.means,
                self.squares,
                [],
                self.steps,
                fused=True,
                capturable=gradients[0].is_cuda,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self._rate,
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )


class Polyak(Service):
    """Moves target networks a share `tau` of the way to their online networks."""

    def __init__(self, tau: float, *pairs: tuple[nn.Module, nn.Module]) -> None:
        self._tau = tau
        self._targets = [p.data for target, _ in pairs for p in target.parameters()]
        self._onlines = [p.data for _, online in pairs for p in online.parameters()]

    def step(self) -> None:
        torch._foreach_lerp_(self._targets, self._onlines, self._tau)


N = TypeVar("N", bound=nn.Module)


def frozen_copy(network: N) -> N:
    """A target network."""
    return copy.deepcopy(network).requires_grad_(False)

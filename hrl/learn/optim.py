"""Changing weights: by gradient descent, and by moving target networks towards online ones."""

import copy
from collections.abc import Iterable, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from hrl.core.state import Service, State, Stateful


class Adam(Stateful):
    """PyTorch's fused Adam, without the bookkeeping of `torch.optim`, which slows small networks.

    As in PyTorch, a parameter is skipped for as long as it does not require a gradient.
    """

    unsaved = ("parameters", "_all", "_rate")

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        self._all = list(parameters)
        self.parameters: list[Tensor] = []
        """The parameters that have moments. Those that were frozen from the start have none."""
        self.means: list[Tensor] = []
        self.squares: list[Tensor] = []
        self.steps: list[Tensor] = []
        self._keep_moments_for([x for x in self._all if x.requires_grad])
        on_cuda = any(x.is_cuda for x in self._all)  # the CUDA kernel takes its rate in float32
        self._rate = self._all[0].new_full((), lr, dtype=None if on_cuda else torch.float64)

    @property
    def lr(self) -> float:
        return self._rate.item()

    @lr.setter
    def lr(self, value: float) -> None:
        self._rate.fill_(value)  # in place, so that a recorded update sees it

    def set_parameters(self, parameters: list[Tensor]) -> None:
        """Train these from now on. Those that it trained before keep their moments."""
        frozen = set(self._all) - set(self.parameters)
        if any(x.requires_grad for x in frozen):
            frozen = set()  # all get moments, so that `load_state_dict` can match them by count
        known = set(self._all) if frozen else set(parameters)
        kept = [x for x in parameters if x not in frozen and (x.requires_grad or x in known)]
        self._all = parameters
        self._keep_moments_for(kept)

    def load_state_dict(self, state: State) -> None:
        if len(state["means"]) == len(self._all):
            self._keep_moments_for(self._all)
        super().load_state_dict(state)

    def minimize(
        self, loss: Tensor, max_norm: float | None = None, others: Sequence["Adam"] = ()
    ) -> None:
        """Take one gradient step on `loss`, with this optimizer and with each of `others`."""
        learning = {x: [p.requires_grad for p in x.parameters] for x in (self, *others)}
        weights = [p for x in learning for p in x.parameters if p.requires_grad]
        if weights:
            gradients = iter(torch.autograd.grad(loss, weights, materialize_grads=True))
            for optimizer, flags in learning.items():
                if indices := [i for i, flag in enumerate(flags) if flag]:
                    own = [next(gradients).contiguous() for _ in indices]
                    optimizer._step(indices, own, max_norm)

    def _step(self, indices: list[int], gradients: list[Tensor], max_norm: float | None) -> None:
        parameters, means, squares, steps = (
            [tensors[i] for i in indices]
            for tensors in (self.parameters, self.means, self.squares, self.steps)
        )
        with torch.no_grad():
            if max_norm is not None:
                norm = nn.utils.get_total_norm(gradients, foreach=True)
                torch._foreach_mul_(gradients, (max_norm / (norm + 1e-6)).clamp(max=1))
            adam(
                parameters,
                gradients,
                means,
                squares,
                [],
                steps,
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

    def _keep_moments_for(self, parameters: list[Tensor]) -> None:
        old = dict(
            zip(
                self.parameters, zip(self.means, self.squares, self.steps, strict=True), strict=True
            )
        )
        moments = [
            old[x]
            if x in old and old[x][0].shape == x.shape
            else (torch.zeros_like(x), torch.zeros_like(x), torch.zeros((), device=x.device))
            for x in parameters
        ]
        self.parameters = parameters
        self.means, self.squares, self.steps = ([x[i] for x in moments] for i in range(3))


class Polyak(Service):
    """Moves the weights of target networks a share `tau` of the way to their online networks.

    Buffers, such as the running statistics of BatchNorm, are copied whole.

    Args:
        tau: The share, from 0 to 1.
        pairs: Each is a target network and its online network.
    """

    def __init__(self, tau: float, *pairs: tuple[nn.Module, nn.Module]) -> None:
        self._tau = tau
        self._targets: list[Tensor] = [x for target, _ in pairs for x in target.parameters()]
        self._onlines: list[Tensor] = [x for _, online in pairs for x in online.parameters()]
        self._buffers = [
            (target._buffers, online._buffers)
            for pair in pairs
            for target, online in zip(pair[0].modules(), pair[1].modules(), strict=False)
            if online._buffers and not type(online).__module__.startswith("hrl.nets.")  # constants
        ]

    def step(self) -> None:
        with torch.no_grad():
            if self._targets:
                torch._foreach_lerp_(self._targets, self._onlines, self._tau)
            for targets, onlines in self._buffers:
                for name, online in onlines.items():
                    target = targets.get(name)
                    if online is None or target is None or target.shape != online.shape:
                        targets[name] = copy.deepcopy(online)
                    else:
                        target.copy_(online)


N = TypeVar("N", bound=nn.Module)


def frozen_copy(network: N) -> N:
    """Return a target network: a copy in eval mode, whose weights require no gradient."""
    return copy.deepcopy(network).requires_grad_(False).eval()

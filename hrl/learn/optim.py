"""Changing weights: by gradient descent, and by moving target networks towards online ones."""

import copy
from collections.abc import Collection, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from hrl.core.state import Service, State, Stateful


class Adam(Stateful):
    """PyTorch's fused Adam, without the bookkeeping of `torch.optim`, which slows small networks.

    As in PyTorch, a parameter is skipped for as long as it does not require a gradient. With a
    `rule`, which is a level's `optimizer` module, it keeps the state and that rule takes the steps.
    """

    rule: Any = None
    unsaved = ("rule", "parameters", "_all", "_rate", "_scheduled")
    optional_state = ("own_lr",)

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
        self._scheduled = np.array([lr, lr], float)
        """The rate that was last scheduled, and the rate in use. Both change in place."""

    @property
    def lr(self) -> float:
        """The rate in use. One that is set here holds until the scheduled rate next changes."""
        return float(self._scheduled[1])

    @lr.setter
    def lr(self, value: float) -> None:
        self._scheduled[1] = value
        self._rate.fill_(value)  # in place, so that a recorded update sees it

    def schedule(self, lr: float) -> None:
        """Switch to this rate, unless it is the one that was scheduled last."""
        if lr != self._scheduled[0]:
            self._scheduled[0] = self.lr = lr

    def set_parameters(self, parameters: list[Tensor]) -> None:
        """Train these from now on. Those that it trained before keep their moments."""
        frozen = set(self._all) - set(self.parameters)
        if any(x.requires_grad for x in frozen):
            frozen = set()  # all get moments, so that `load_state_dict` can match them by count
        known = set(self._all) if frozen else set(parameters)
        kept = [x for x in parameters if x not in frozen and (x.requires_grad or x in known)]
        self._all = parameters
        self._keep_moments_for(kept)

    def state_dict(self, without: Collection[str] = ()) -> State:
        is_own = self.lr != self._scheduled[0]
        own_lr = {"own_lr": self._scheduled.tolist()} if is_own else {}
        return super().state_dict(without) | own_lr

    def load_state_dict(self, state: State) -> None:
        if "means" not in state:
            raise RuntimeError("it is an optimizer of your own, which `setup` must create")
        if len(state["means"]) == len(self._all):
            self._keep_moments_for(self._all)
        self._scheduled[0], self.lr = state.get("own_lr", [self._scheduled[0]] * 2)
        super().load_state_dict({k: x for k, x in state.items() if k != "own_lr"})

    def minimize(self, loss: Tensor, max_norm: float | None = None) -> None:
        """Take one gradient step on `loss`."""
        minimize(loss, [self], max_norm)

    def step(self, by_weight: dict[Tensor, Tensor]) -> None:
        """Take one step on the parameters that have a gradient in `by_weight`."""
        indices = [i for i, x in enumerate(self.parameters) if x in by_weight]
        parameters, means, squares, steps = (
            [tensors[i] for i in indices]
            for tensors in (self.parameters, self.means, self.squares, self.steps)
        )
        rule = adam_step if self.rule is None else self.rule.step
        with torch.no_grad():
            rule(parameters, [by_weight[x] for x in parameters], means, squares, steps, self._rate)

    def forget(self, weights: Iterable[Tensor]) -> None:
        """Set the state of those of `weights` that it trains back to 0."""
        chosen = set(weights)
        for x, *state in zip(self.parameters, self.means, self.squares, self.steps, strict=True):
            for tensor in state if x in chosen else ():
                tensor.zero_()

    def _keep_moments_for(self, parameters: list[Tensor]) -> None:
        kept = zip(self.parameters, self.means, self.squares, self.steps, strict=True)
        old = {parameter: moments for parameter, *moments in kept}
        moments = [
            old[x]
            if x in old and old[x][0].shape == x.shape
            else [torch.zeros_like(x), torch.zeros_like(x), torch.zeros((), device=x.device)]
            for x in parameters
        ]
        self.parameters = parameters
        self.means, self.squares, self.steps = ([x[i] for x in moments] for i in range(3))


def adam_step(
    weights: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    counts: list[Tensor],
    lr: Tensor,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
) -> None:
    adam(
        weights, gradients, means, squares, [], counts, lr=lr, beta1=beta1, beta2=beta2, eps=eps,
        fused=True, capturable=weights[0].is_cuda, amsgrad=False, weight_decay=0.0, maximize=False,
    )  # fmt: skip


Optimizer = Adam | torch.optim.Optimizer


def trained_by(optimizer: Optimizer) -> list[Tensor]:
    """Return the parameters of an optimizer that require a gradient."""
    if isinstance(optimizer, Adam):
        return [x for x in optimizer.parameters if x.requires_grad]
    return [x for group in optimizer.param_groups for x in group["params"] if x.requires_grad]


def minimize(loss: Tensor, optimizers: Sequence[Optimizer], max_norm: float | None) -> None:
    """Take one step on `loss` with each optimizer, and clip each one's gradient to `max_norm`.

    As in PyTorch, a parameter that the loss does not depend on takes no step.
    """
    groups = [trained_by(x) for x in optimizers]
    if not (weights := [x for group in groups for x in group]):
        return
    found = iter(torch.autograd.grad(loss, weights, allow_unused=True))
    for optimizer, group in zip(optimizers, groups, strict=True):
        by_weight = {x: g.contiguous() for x in group if (g := next(found)) is not None}
        if not (gradients := [*by_weight.values()]):
            continue
        if max_norm is not None:
            norm = nn.utils.get_total_norm(gradients, foreach=True)
            torch._foreach_mul_(gradients, (max_norm / (norm + 1e-6)).clamp(max=1))
        if isinstance(optimizer, Adam):
            optimizer.step(by_weight)
            continue
        optimizer.zero_grad()
        for weight, gradient in by_weight.items():
            weight.grad = gradient
        optimizer.step()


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
    attributes = (x for layer in network.modules() for x in vars(layer).values())
    # `nn.utils.weight_norm` keeps a computed weight, which `deepcopy` would refuse.
    memo: dict[int, Any] = {
        id(x): x.detach().clone() for x in attributes if isinstance(x, Tensor) and not x.is_leaf
    }
    return copy.deepcopy(network, memo).requires_grad_(False).eval()

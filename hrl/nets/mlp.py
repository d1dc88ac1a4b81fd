"""Fully connected networks."""

import copy
import itertools
from collections.abc import Iterable, Sequence
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hrl.core.inputs import Features


class MLP(nn.Module):
    """Linear layers with ReLU between them, and optionally LayerNorm before each ReLU."""

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int, layer_norm: bool) -> None:
        super().__init__()
        sizes = [inputs, *hidden, outputs]
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in itertools.pairwise(sizes))
        self.norms = nn.ModuleList(nn.LayerNorm(size) for size in hidden if layer_norm)
        # For networks this small, calling a Module per layer costs as much as the arithmetic.
        self._linears = [(layer.weight, layer.bias) for layer in self.layers]
        self._gains = [(norm.weight, norm.bias) for norm in self.norms]

    def forward(self, x: Tensor) -> Tensor:
        for i, linear in enumerate(self._linears[:-1]):
            x = F.linear(x, *linear)  # type: ignore[arg-type]
            if self._gains:
                x = F.layer_norm(x, x.shape[-1:], *self._gains[i])  # type: ignore[arg-type]
            x = x.relu_()
        return F.linear(x, *self._linears[-1])  # type: ignore[arg-type]


class Switched(nn.Module):
    """Separate networks, among which the one-hot entries `switch` of the input choose."""

    def __init__(self, members: Iterable[MLP], switch: slice) -> None:
        super().__init__()
        self.members, self._switch = nn.ModuleList(members), switch

    def forward(self, x: Tensor) -> Tensor:
        rest = torch.cat([x[..., : self._switch.start], x[..., self._switch.stop :]], dim=-1)
        outputs = torch.stack([member(rest) for member in self.members], dim=-1)
        return (outputs * x[..., None, self._switch]).sum(-1)


def network(
    features: Features,
    hidden: Sequence[int],
    outputs: int,
    layer_norm: bool = False,
    more_inputs: int = 0,
) -> nn.Module:
    """An MLP on a level's inputs and `more_inputs` after them, or one for each of its options."""
    inputs, switch = features.size + more_inputs, features.switch
    if switch is None:
        return MLP(inputs, hidden, outputs, layer_norm)
    count = switch.stop - switch.start
    return Switched(
        [MLP(inputs - count, hidden, outputs, layer_norm) for _ in range(count)], switch
    )


class Critics(nn.Module):
    """Independent networks that each value an action."""

    def __init__(
        self, count: int, features: Features, actions: int, hidden: Sequence[int], layer_norm: bool
    ) -> None:
        super().__init__()
        self.members = nn.ModuleList(
            network(features, hidden, 1, layer_norm, actions) for _ in range(count)
        )

    def forward(self, inputs: Tensor, action: Tensor, first_only: bool = False) -> Tensor:
        """Values, (critics, ..., rows), for inputs (rows, size) and actions (..., rows, size)."""
        x = torch.cat([inputs.expand(*action.shape[:-1], -1), action], dim=-1)
        members = itertools.islice(self.members, 1 if first_only else None)
        return torch.stack([member(x) for member in members]).squeeze(-1)


class QNetwork(nn.Module):
    """One value for each discrete action. Dueling heads: Wang et al. 2016, arXiv 1511.06581."""

    def __init__(
        self,
        features: Features,
        actions: int,
        hidden: Sequence[int],
        layer_norm: bool,
        dueling: bool,
    ) -> None:
        super().__init__()
        self.dueling = dueling
        self.mlp = network(features, hidden, actions + dueling, layer_norm)

    def forward(self, inputs: Tensor) -> Tensor:
        out = self.mlp(inputs)
        if not self.dueling:
            return out
        value, advantage = out[..., :1], out[..., 1:]
        return value + advantage - advantage.mean(-1, keepdim=True)


class PolicyAndValue(nn.Module):
    """The parameters of an action distribution and a state's value, on one torso or two."""

    def __init__(
        self,
        features: Features,
        outputs: int,
        hidden: Sequence[int],
        layer_norm: bool,
        shared: bool,
    ) -> None:
        super().__init__()
        self.actor = network(features, hidden, outputs + shared, layer_norm)
        self.critic = None if shared else network(features, hidden, 1, layer_norm)
        for mlp in self.actor.modules():
            if isinstance(mlp, MLP):  # the first policy is then about the same in every state
                for parameter in mlp.layers[-1].parameters():
                    parameter.data[:outputs] *= 0.01

    def policy(self, inputs: Tensor) -> Tensor:
        return self.actor(inputs)[..., :-1] if self.critic is None else self.actor(inputs)

    def value(self, inputs: Tensor) -> Tensor:
        return (self.actor if self.critic is None else self.critic)(inputs)[..., -1]

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        if self.critic is not None:
            return self.policy(inputs), self.value(inputs)
        out = self.actor(inputs)
        return out[..., :-1], out[..., -1]


N = TypeVar("N", bound=nn.Module)


def frozen_copy(network: N) -> N:
    """A target network."""
    return copy.deepcopy(network).requires_grad_(False)

"""Fully connected networks."""

import copy
import itertools
from collections.abc import Sequence
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn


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


class Critics(nn.Module):
    """Independent networks that each value an action."""

    def __init__(
        self, count: int, inputs: int, actions: int, hidden: Sequence[int], layer_norm: bool
    ) -> None:
        super().__init__()
        self.members = nn.ModuleList(
            MLP(inputs + actions, hidden, 1, layer_norm) for _ in range(count)
        )

    def forward(self, inputs: Tensor, action: Tensor, first_only: bool = False) -> Tensor:
        """Values, (critics, ..., rows), for inputs (rows, size) and actions (..., rows, size)."""
        x = torch.cat([inputs.expand(*action.shape[:-1], -1), action], dim=-1)
        members = itertools.islice(self.members, 1 if first_only else None)
        return torch.stack([member(x) for member in members]).squeeze(-1)


class QNetwork(nn.Module):
    """One value for each discrete action. Dueling heads: Wang et al. 2016, arXiv 1511.06581."""

    def __init__(
        self, inputs: int, actions: int, hidden: Sequence[int], layer_norm: bool, dueling: bool
    ) -> None:
        super().__init__()
        self.dueling = dueling
        self.mlp = MLP(inputs, hidden, actions + dueling, layer_norm)

    def forward(self, inputs: Tensor) -> Tensor:
        out = self.mlp(inputs)
        if not self.dueling:
            return out
        value, advantage = out[..., :1], out[..., 1:]
        return value + advantage - advantage.mean(-1, keepdim=True)


N = TypeVar("N", bound=nn.Module)


def frozen_copy(network: N) -> N:
    """A target network."""
    return copy.deepcopy(network).requires_grad_(False)

"""The fully connected network."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from hrl.core.errors import InputError
from hrl.core.limits import MAX_WEIGHTS

CACHED_ROWS = 512
"""Thousands of lanes act in parts of this size, whose activations stay in the CPU's cache."""


def require_room(weights: int, what: str) -> None:
    if weights > MAX_WEIGHTS:
        raise InputError(
            f"{what} would have {weights:,} weights, and the limit is {MAX_WEIGHTS:,}. Lower "
            "`hidden`, or the number of networks."
        )


class MLP(nn.Module):
    """Linear layers with ReLU between them, and optionally LayerNorm before each ReLU.

    It maps [..., inputs] to [..., outputs].
    """

    def __init__(
        self, inputs: int, hidden: Sequence[int], outputs: int, layer_norm: bool = False
    ) -> None:
        super().__init__()
        pairs = list(itertools.pairwise([inputs, *hidden, outputs]))
        require_room(sum(a * b for a, b in pairs), f"a network with hidden={list(hidden)}")
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairs)
        self.norms = nn.ModuleList(nn.LayerNorm(size) for size in hidden if layer_norm)

    def forward(self, x: Tensor) -> Tensor:
        rows = x.shape[0] if x.dim() == 2 else 0  # a symbol, and no int, while it is exported
        if (
            type(rows) is int
            and rows > 4 * CACHED_ROWS
            and x.is_cpu
            and not torch.is_grad_enabled()
        ):
            return torch.cat([MLP.forward(self, part) for part in x.split(CACHED_ROWS)])
        parts: Any = self._modules  # `self.layers` is a slow lookup beside such small products
        (*hidden, last), norms = parts["layers"], iter(parts["norms"])
        for layer in hidden:
            x = layer(x)
            if (norm := next(norms, None)) is not None:
                x = norm(x)
            x = x.relu()  # in place, autograd would copy inputs that have more than two axes
        if torch.is_autocast_enabled(kind := "cuda" if x.is_cuda else "cpu"):
            with torch.autocast(kind, enabled=False):  # in bf16, values near 100 are 0.5 apart
                return last(x.float())
        return last(x)

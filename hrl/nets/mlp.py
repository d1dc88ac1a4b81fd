"""The fully connected network."""

import itertools
from collections.abc import Sequence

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

"""Networks that measure how novel an input is."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hrl.nets.mlp import MLP

EMBEDDING = 32


class Distillation(nn.Module):
    """Random network distillation. Burda et al. 2018, arXiv 1810.12894."""

    def __init__(self, inputs: int, hidden: Sequence[int]) -> None:
        super().__init__()
        self.predictor = MLP(inputs, hidden, EMBEDDING, layer_norm=False)
        self.target = MLP(inputs, hidden, EMBEDDING, layer_norm=True).requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        """Return the predictor's mean squared error, [B]."""
        return (self.predictor(x) - self.target(x)).square().mean(-1)


class Flow(nn.Module):
    """Real NVP, a normalising flow of affine couplings. Dinh et al. 2017, arXiv 1605.08803."""

    def __init__(self, size: int, hidden: Sequence[int], layers: int) -> None:
        super().__init__()
        self.couplings = nn.ModuleList(MLP(size, hidden, 2 * size, False) for _ in range(layers))
        self.kept = nn.Buffer(((torch.arange(layers)[:, None] + torch.arange(size)) % 2).float())

    def forward(self, x: Tensor) -> Tensor:
        """Return the log-density, [B]."""
        log_det = x.new_zeros(len(x))
        for coupling, kept in zip(self.couplings, self.kept, strict=True):
            shift, log_scale = coupling(x * kept).chunk(2, dim=-1)
            log_scale = log_scale.tanh() * (1 - kept)
            x = x * log_scale.exp() + shift * (1 - kept)
            log_det = log_det + log_scale.sum(-1)
        return log_det - 0.5 * (x.square() + math.log(2 * math.pi)).sum(-1)

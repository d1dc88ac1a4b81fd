"""Ensembles with stacked weights: of any networks, and of Gaussian MLPs for dynamics models."""

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hrl.nets.mlp import require_room

LOG_STD_RANGE = (-6.0, 0.5)


def run_stacked(members: Sequence[nn.Module], x: Tensor) -> Tensor:
    """Return what `torch.stack([member(x) ...])` would, from one batched call of the first member.

    The members must be built alike. Gradients reach their own weights, and in train mode they get
    their new buffers, such as BatchNorm's statistics.
    """
    states = [dict(one.named_parameters()) | dict(one.named_buffers()) for one in members]
    stacked = {name: torch.stack([state[name] for state in states]) for name in states[0]}

    def call(state: dict[str, Tensor]) -> Tensor:
        return torch.func.functional_call(members[0], state, (x,))

    outputs = torch.vmap(call, randomness="different")(stacked)
    for name, _ in members[0].named_buffers() if members[0].training else ():
        for state, new in zip(states, stacked[name], strict=True):
            state[name].copy_(new)
    return outputs


class Ensemble(nn.Module):
    def __init__(self, members: int, inputs: int, hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        pairs = list(itertools.pairwise([inputs, *hidden, 2 * outputs + 1]))
        require_room(members * sum(a * b for a, b in pairs), f"an ensemble of {members}")
        self.weights = nn.ParameterList(torch.randn(members, a, b) / a**0.5 for a, b in pairs)
        self.biases = nn.ParameterList(torch.zeros(members, 1, b) for _, b in pairs)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Map [members, B, inputs] to the means, the log stds and a termination logit."""
        for i, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = bias.baddbmm(F.silu(x) if i else x, weight)
        (mean, raw_std), (low, high) = x[..., :-1].chunk(2, -1), LOG_STD_RANGE
        return mean, low + (high - low) * raw_std.sigmoid(), x[..., -1]

"""Distances between embeddings."""

import torch
from torch import Tensor

COMPONENT_SIZE = 8
"""The number of intervals in each component of an interval quasimetric embedding (IQE)."""


def interval_distance(start: Tensor, end: Tensor, mix: Tensor) -> Tensor:
    """Return the IQE distance from `start` to `end`. [..., size] -> [...]

    Each component measures the length of the union of its intervals [start, max(start, end)].
    The result is `mix` times the mean of those lengths, plus 1 - `mix` times the greatest.
    Wang and Isola 2022, arXiv 2211.15120.
    """
    low, order = start.unflatten(-1, (-1, COMPONENT_SIZE)).sort(-1)
    high = torch.maximum(start, end).unflatten(-1, (-1, COMPONENT_SIZE)).gather(-1, order)
    reach = high.cummax(-1).values
    # Taken from the left, each interval adds what it covers beyond those before it.
    before = torch.cat([low[..., :1], reach[..., :-1]], -1)
    lengths = (reach - torch.maximum(low, before)).sum(-1)
    return mix * lengths.mean(-1) + (1 - mix) * lengths.amax(-1)

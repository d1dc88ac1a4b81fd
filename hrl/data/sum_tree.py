"""Drawing indices in proportion to their weights, in logarithmic time."""

import itertools

import numpy as np

from hrl.core.spaces import Array

FAN = 16
"""A wide tree has few levels, and each level costs a call into NumPy."""


class SumTree:
    """Holds a weight for each of `size` indices, at first 0."""

    def __init__(self, size: int) -> None:
        self.levels = [np.zeros((-(-size // FAN), FAN))]
        """From the leaves up. Each entry is the sum of one row of the level under it."""
        while len(self.levels[-1]) > 1:
            self.levels.append(np.zeros((-(-len(self.levels[-1]) // FAN), FAN)))

    @property
    def weights(self) -> Array:
        """The weight of each index, as a view that is padded with zeros."""
        return self.levels[0].reshape(-1)

    def set(self, indices: Array, weights: Array | float) -> None:
        """Change some weights. Sums are taken anew, so that rounding errors never add up."""
        for level in self.levels:
            level.reshape(-1)[indices] = weights
            indices = indices // FAN
            weights = level[indices].sum(1)

    def add_up(self) -> None:
        """Take all sums anew, after `weights` was written to."""
        for lower, upper in itertools.pairwise(self.levels):
            lower.sum(1, out=upper.reshape(-1)[: len(lower)])

    def find(self, shares: Array) -> Array:
        """The index at each share, in [0, 1), of the total. Never one of weight 0."""
        left, each = shares * self.levels[-1].sum(), np.arange(len(shares))
        indices = np.zeros(len(shares), np.int64)
        for level in reversed(self.levels):
            ends = level[indices].cumsum(1)
            left = np.minimum(left, np.nextafter(ends[:, -1], 0))
            child = (ends <= left[:, None]).sum(1)
            left = left - np.where(child > 0, ends[each, child - 1], 0)
            indices = indices * FAN + child
        return indices

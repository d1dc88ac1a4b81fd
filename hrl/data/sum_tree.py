"""A sum tree, which draws indices in proportion to their weights in logarithmic time."""

import itertools

import numpy as np

from hrl.core.spaces import Array

BRANCHING = 16
"""A wide tree has few levels, and each level costs a call into NumPy."""


class SumTree:
    """Holds a weight for each of `size` indices. All start at 0."""

    def __init__(self, size: int) -> None:
        self.levels = [np.zeros((-(-size // BRANCHING), BRANCHING))]
        """The levels, from the leaves up. Each entry is the sum of one row of the level below."""
        while len(self.levels[-1]) > 1:
            self.levels.append(np.zeros((-(-len(self.levels[-1]) // BRANCHING), BRANCHING)))

    @property
    def weights(self) -> Array:
        """The weight of each index, as a view that is padded with zeros."""
        return self.levels[0].reshape(-1)

    def set(self, indices: Array, weights: Array | float) -> None:
        """Change some weights. Sums are recomputed, so that rounding errors never accumulate."""
        for level in self.levels:
            level.reshape(-1)[indices] = weights
            indices = indices // BRANCHING
            weights = level[indices].sum(1)

    def add_up(self) -> None:
        """Recompute all sums, after `weights` was written to directly."""
        for lower, upper in itertools.pairwise(self.levels):
            lower.sum(1, out=upper.reshape(-1)[: len(lower)])

    def find(self, fractions: Array) -> Array:
        """The index at each fraction, in [0, 1), of the total weight. Never one of weight 0."""
        remaining, each = fractions * self.levels[-1].sum(), np.arange(len(fractions))
        indices = np.zeros(len(fractions), np.int64)
        for level in reversed(self.levels):
            ends = level[indices].cumsum(1)
            remaining = np.minimum(remaining, np.nextafter(ends[:, -1], 0))
            child = (ends <= remaining[:, None]).sum(1)
            remaining = remaining - np.where(child > 0, ends[each, child - 1], 0)
            indices = indices * BRANCHING + child
        return indices

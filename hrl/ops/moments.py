"""Running statistics."""

import numpy as np

from hrl.core.spaces import Array
from hrl.core.state import Stateful


class Moments(Stateful):
    """The mean and variance of all rows so far, merged batch by batch in float64."""

    def __init__(self, size: int) -> None:
        self.count = 0
        self.mean = np.zeros(size)
        self.variance = np.zeros(size)

    def add(self, rows: Array) -> None:
        self.count += len(rows)
        share = len(rows) / self.count
        offsets = rows - self.mean
        shift = offsets.sum(0) / self.count
        self.mean = self.mean + shift
        self.variance = (1 - share) * self.variance + (offsets**2).sum(0) / self.count - shift**2

    @property
    def std(self) -> Array:
        return np.sqrt(np.maximum(self.variance, 0))

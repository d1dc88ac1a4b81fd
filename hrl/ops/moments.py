"""Running statistics."""

import numpy as np

from hrl.core.spaces import Array
from hrl.core.state import Stateful


class Moments(Stateful):
    """The running mean and variance of all rows so far, in float64."""

    def __init__(self, size: int) -> None:
        self.count = 0
        self.mean = np.zeros(size)
        self.variance = np.zeros(size)

    def add(self, rows: Array) -> None:
        """Update the statistics with `rows`, [N, size]."""
        origin = self.mean if self.count else rows[0].astype(float)  # near the rows, for precision
        self.count += len(rows)
        share = len(rows) / self.count
        offsets = rows - origin
        shift = offsets.sum(0) / self.count
        self.mean = origin + shift
        self.variance = (1 - share) * self.variance + (offsets**2).sum(0) / self.count - shift**2

    @property
    def std(self) -> Array:
        return np.sqrt(np.maximum(self.variance, 0))

    @property
    def scale(self) -> Array:
        return self.divisor(self.std)

    def divisor(self, std: Array, rounding: Array | float = 1e-6) -> Array:
        """Return `std`, with 1 wherever it is no more than the mean's relative `rounding` error."""
        return np.where(std <= rounding * np.abs(self.mean) + 1e-8, 1, std)

    def standardize(self, rows: Array) -> Array:
        return ((rows - self.mean) / self.scale).astype(np.float32)


class Recent(Stateful):
    """An exponential moving average over about the last `span` rows."""

    def __init__(self, size: int, span: int = 200) -> None:
        self.count, self.span = 0, span
        self.mean = np.zeros(size)

    def add(self, rows: Array) -> None:
        self.count += len(rows)
        share = min(len(rows) / min(self.count, self.span), 1)
        self.mean = self.mean + share * (rows.mean(0) - self.mean)


class Means(Stateful):
    """Averages named metrics. `drain` returns the averages and starts again."""

    def __init__(self) -> None:
        self.sums: dict[str, list[float]] = {}

    def add(self, name: str, value: float, count: int = 1) -> None:
        total = self.sums.setdefault(name, [0.0, 0])
        total[0] += value * count
        total[1] += count

    def drain(self) -> dict[str, float]:
        sums, self.sums = self.sums, {}
        return {name: total / count for name, (total, count) in sums.items()}

"""Acting state, kept apart from the modules so that evaluation cannot disturb training."""

from collections.abc import Mapping

import numpy as np

from hrl.core.spaces import Array
from hrl.core.state import Stateful

MANY = 128


class Carry(Stateful):
    """Named arrays with one row for each lane, in groups by owner. Episodes start from zeros."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.groups: dict[str, dict[str, Array]] = {}

    def get(self, owner: str, lanes: Array) -> dict[str, Array]:
        """Return a copy of the owner's rows for `lanes`."""
        if not (group := self.groups.get(owner)):
            return {}
        if self._are_all(lanes):
            return {name: array.copy() for name, array in group.items()}
        return {name: array.take(lanes, 0) for name, array in group.items()}

    def put(self, owner: str, lanes: Array, values: Mapping[str, Array]) -> None:
        """Set the owner's rows for `lanes`. A name that is new starts as zeros elsewhere."""
        rows = slice(None) if values and self._are_all(lanes) else lanes
        for name, value in values.items():
            group = self.groups.setdefault(owner, {})
            if name not in group:
                group[name] = np.zeros((self.lanes, *value.shape[1:]), value.dtype)
            group[name][rows] = value

    def reset(self, lanes: Array) -> None:
        for group in self.groups.values():
            for array in group.values():
                array[lanes] = 0

    def _are_all(self, lanes: Array) -> bool:
        """Return whether these are all lanes in order, and enough to make a plain copy faster."""
        return len(lanes) == self.lanes >= MANY and bool((lanes[1:] > lanes[:-1]).all())

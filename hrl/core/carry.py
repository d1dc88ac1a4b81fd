"""Acting state, kept apart from the modules so that evaluation cannot disturb training."""

from collections.abc import Mapping

import numpy as np

from hrl.core.spaces import Array
from hrl.core.state import Stateful


class Carry(Stateful):
    """Named arrays with one row for each lane, in groups by owner. Episodes start from zeros."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.groups: dict[str, dict[str, Array]] = {}

    def get(self, owner: str, lanes: Array) -> dict[str, Array]:
        """A copy of the owner's rows for `lanes`."""
        return {name: array[lanes] for name, array in self.groups.get(owner, {}).items()}

    def put(self, owner: str, lanes: Array, values: Mapping[str, Array]) -> None:
        for name, value in values.items():
            group = self.groups.setdefault(owner, {})
            if name not in group:
                group[name] = np.zeros((self.lanes, *value.shape[1:]), value.dtype)
            group[name][lanes] = value

    def reset(self, lanes: Array) -> None:
        for group in self.groups.values():
            for array in group.values():
                array[lanes] = 0

"""Acting state, kept apart from the modules so that evaluation cannot disturb training."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from hrl.core.arrays import blend, copy, move, namespace
from hrl.core.spaces import Array
from hrl.core.state import State, Stateful


class Carry(Stateful):
    """Named arrays with one row for each lane, in groups by owner. Episodes start from zeros.

    The arrays are tensors on `device`, or NumPy arrays if that is None. Methods take `lanes` either
    as indices or as a mask, [lanes]. With a mask, values have a row for every lane, and only the
    marked rows are written. No shape then depends on the mask, so the code can be compiled.
    Tensors take only a mask, or True for all lanes, and are replaced rather than changed.
    """

    unsaved = ("device", "programs")
    optional_state = ("steps", "plain")

    def __init__(self, lanes: int, device: torch.device | None = None) -> None:
        self.lanes, self.device = lanes, device
        self.groups: dict[str, dict[str, Any]] = {}
        self.steps = 0
        """How often an agent has acted with this carry."""
        self.programs: dict[Any, Any] = {}
        """The compiled parts of acting, which read and write these arrays where they lie."""
        self.plain: dict[str, str] = {}
        """Why each of the other parts could not be recorded."""

    def get(self, owner: str, lanes: Array) -> dict[str, Array]:
        """Return a copy of the owner's rows for `lanes`."""
        group = self.groups.get(owner, {})
        if _is_mask(lanes):
            return {name: copy(array) for name, array in group.items()}
        return {name: array.take(lanes, 0) for name, array in group.items()}

    def put(self, owner: str, lanes: Any, values: Mapping[str, Any]) -> None:
        """Set the owner's rows for `lanes`. A name that is new starts as zeros elsewhere."""
        group, is_mask = self.groups.setdefault(owner, {}) if values else {}, _is_mask(lanes)
        for name, value in values.items():
            if self.device is not None or type(value) is not np.ndarray:
                value = move(value, self.device)
            if (kept := group.get(name)) is None:
                shape, zeros = (self.lanes, *value.shape[1:]), namespace(value).zeros
                kept = group[name] = zeros(shape, dtype=value.dtype, device=value.device)
                self.programs.clear()
            if self.device is not None:
                new = value.to(kept.dtype)
                group[name] = new if lanes is True else blend(lanes, new, kept)
            elif is_mask:
                np.copyto(kept.T, value.T, "unsafe", lanes)
            else:
                kept[lanes] = value

    def reset(self, lanes: Any) -> None:
        for owner, group in self.groups.items():
            if self.device is not None:
                self.put(owner, lanes, {name: torch.zeros_like(x) for name, x in group.items()})
                continue
            for array in group.values():
                array[lanes] = 0

    def on(self, device: torch.device | None) -> "Carry":
        """Return these arrays on `device`. Within the CPU, they share their memory."""
        moved = Carry(self.lanes, device)
        for owner, group in self.groups.items():
            moved.groups[owner] = {name: move(array, device) for name, array in group.items()}
        return moved

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.programs.clear()


def _is_mask(lanes: Any) -> bool:
    return lanes.dtype == bool if type(lanes) is np.ndarray else type(lanes) is not slice

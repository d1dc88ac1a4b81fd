"""Helpers for code that works both on NumPy arrays and on tensors on a device.

Results stay on the device of the arguments. `namespace(x)` returns NumPy or PyTorch, whose
functions mostly have the same names, and `like` moves constants and random numbers to `x`. Each
function tests for NumPy first, because `isinstance(x, Tensor)` is slow.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import optree
import torch
from torch import Tensor

TREES = "hrl"
"""The `optree` namespace in which batches are nested containers."""
Function = TypeVar("Function", bound=Callable[..., Any])


def namespace(array: Any) -> Any:
    """Return the module `torch` for a tensor, and `numpy` for anything else."""
    return np if type(array) is np.ndarray or not isinstance(array, Tensor) else torch


def device_of(array: Any) -> torch.device | None:
    """Return the device of a tensor, or None for a NumPy array."""
    return None if type(array) is np.ndarray or not isinstance(array, Tensor) else array.device


def move(array: Any, device: torch.device | None) -> Any:
    """Convert an array to a tensor on `device`, or to NumPy for None. Other values are kept."""
    if isinstance(array, np.ndarray):
        if device is None:
            return array
        # CUDA has read ordinary host memory by the time that this returns, so it need not block.
        return torch.from_numpy(np.require(array, None, ["C", "W"])).to(device, non_blocking=True)
    if isinstance(array, Tensor):
        return array.cpu().numpy() if device is None else array.to(device)
    return array


def move_all(tree: Any, device: torch.device | None) -> Any:
    """Apply `move` to every array in a batch, or in nested tuples, lists and dicts."""
    return optree.tree_map(lambda leaf: move(leaf, device), tree, namespace=TREES)


def like(array: Any, other: Any) -> Any:
    """Move `array` to the device of `other`."""
    return array if type(array) is type(other) is np.ndarray else move(array, device_of(other))


def cast(array: Any, dtype: str) -> Any:
    """Convert `array` to a dtype such as `"float32"`, without a copy if it has that already."""
    if type(array) is np.ndarray or not isinstance(array, Tensor):
        return np.asarray(array, dtype)
    return array.to(getattr(torch, dtype))


def at_most(array: Any, limit: int) -> Any:
    """Clip `array` from above. NumPy's own `clip` is slow on small arrays of integers."""
    return np.minimum(array, limit) if isinstance(array, np.ndarray) else array.clamp(max=limit)


def copy(array: Any) -> Any:
    return array.clone() if isinstance(array, Tensor) else array.copy()


def takes_tensors(method: Function) -> Function:
    """Mark a method that works on tensors as well as on NumPy arrays, and returns the same kind.

    Where replay lives on a device, such a method gets its samples there, and in a `VectorEnv` of
    tensors a marked `act` or `explore` gets tensors. All other methods get NumPy arrays, and so
    does one that overrides a marked method without being marked itself.
    """
    method.takes_tensors = True  # type: ignore[attr-defined]
    return method


def is_marked(method: Callable[..., Any]) -> bool:
    """Return whether `method` was marked with `takes_tensors`."""
    return getattr(method, "takes_tensors", False)


def call(method: Callable[..., Any], device: torch.device | None, *args: Any) -> Any:
    """Call `method` with arrays that live on `device`, by way of NumPy unless it takes tensors."""
    if device is None or is_marked(method):
        return method(*args)
    return move_all(method(*move_all(args, None)), device)

"""Code that is written once, for NumPy arrays on the host and for tensors on a device.

Results live where the arguments live. `namespace(x)` gives the functions for `x`, which NumPy and
PyTorch mostly spell alike, and `like` brings constants and random numbers to it. Each
function tests for NumPy first, since `isinstance(x, Tensor)` is slow and a sample makes many calls.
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
    """The module `torch` for a tensor, and `numpy` for all else."""
    return np if type(array) is np.ndarray or not isinstance(array, Tensor) else torch


def device_of(array: Any) -> torch.device | None:
    """The device of a tensor, and None for a NumPy array."""
    return None if type(array) is np.ndarray or not isinstance(array, Tensor) else array.device


def move(array: Any, device: torch.device | None) -> Any:
    """An array as a tensor on `device`, or for None as NumPy. Other values are left alone."""
    if isinstance(array, np.ndarray):
        if device is None:
            return array
        # CUDA has read ordinary host memory by the time that this returns, so it need not block.
        return torch.from_numpy(np.require(array, None, ["C", "W"])).to(device, non_blocking=True)
    if isinstance(array, Tensor):
        return array.cpu().numpy() if device is None else array.to(device)
    return array


def move_all(tree: Any, device: torch.device | None) -> Any:
    """`move` every array in a batch, or in nested tuples, lists and dicts."""
    return optree.tree_map(lambda leaf: move(leaf, device), tree, namespace=TREES)


def like(array: Any, other: Any) -> Any:
    """`array`, moved to where `other` lives."""
    return array if type(array) is type(other) is np.ndarray else move(array, device_of(other))


def cast(array: Any, dtype: str) -> Any:
    """`array` with a dtype such as `"float32"`. It is not copied if it has that already."""
    if type(array) is np.ndarray or not isinstance(array, Tensor):
        return np.asarray(array, dtype)
    return array.to(getattr(torch, dtype))


def at_most(array: Any, limit: int) -> Any:
    """`array.clip(max=limit)`, which in NumPy is slow on small arrays of integers."""
    return np.minimum(array, limit) if isinstance(array, np.ndarray) else array.clamp(max=limit)


def copy(array: Any) -> Any:
    return array.clone() if isinstance(array, Tensor) else array.copy()


def takes_tensors(method: Function) -> Function:
    """Mark a method that works on tensors as well as on NumPy arrays, and answers in kind.

    Where replay lives on a device, such a method gets its samples there, and in a `VectorEnv` of
    tensors a marked `act` or `explore` gets tensors. All other methods get NumPy arrays, and so
    does one that overrides a marked method without being marked itself.
    """
    method.takes_tensors = True  # type: ignore[attr-defined]
    return method


def is_marked(method: Callable[..., Any]) -> bool:
    """Whether `method` was marked with `takes_tensors`."""
    return getattr(method, "takes_tensors", False)


def call(method: Callable[..., Any], device: torch.device | None, *args: Any) -> Any:
    """Call `method` with arrays that live on `device`, by way of NumPy unless it takes tensors."""
    if device is None or is_marked(method):
        return method(*args)
    return move_all(method(*move_all(args, None)), device)

"""Helpers for code that works both on NumPy arrays and on tensors on a device.

Results stay on the device of the arguments. `namespace(x)` returns NumPy or PyTorch, whose
functions mostly have the same names, and `like` moves constants and random numbers to `x`. Each
function tests for NumPy first, because `isinstance(x, Tensor)` is slow.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
import optree
import torch
from torch import Tensor

TREES = "hrl"
"""The `optree` namespace in which batches are nested containers."""
Function = TypeVar("Function", bound=Callable[..., Any])
RECORDING = ContextVar[Any]("recording", default=None)
"""The recording of a step of acting that is being made, if there is one."""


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


def fresh(make: Callable[[], Any], other: Any) -> Any:
    """Return what `make` computes on the host, on the device of `other`.

    Acting code gets through it whatever is not a tensor and may differ at the next step: random
    numbers, schedules and statistics. A compiled step calls `make` again each time that it runs.
    """
    if namespace(other) is np:
        return make()
    if (recording := RECORDING.get()) is not None:
        return recording.input_from(make)
    return move(np.asarray(make()), other.device)


def is_traced() -> bool:
    """Return whether acting is being recorded or exported, so that values must not be read."""
    return torch.compiler.is_compiling() or RECORDING.get() is not None


def zeros(other: Any, *shape: int, dtype: str = "float32") -> Any:
    """Return zeros with a row of this shape for each row of `other`, on its device."""
    xp = namespace(other)
    return xp.zeros((other.shape[0], *shape), dtype=getattr(xp, dtype), device=other.device)


def hstack(parts: list[Any]) -> Any:
    """Join the columns of arrays, in the widest of their dtypes."""
    return np.concatenate(parts, 1) if namespace(parts[0]) is np else torch.cat(parts, 1)


def blend(where: Any, these: Any, others: Any) -> Any:
    """Return the rows of `these` that are marked in `where`, [N], and elsewhere `others`."""
    where = where.reshape(-1, *[1] * (these.ndim - 1))
    if namespace(these) is torch and these.dtype == torch.bool:  # ONNX Runtime has no such Where
        return (where & these) | (~where & others)
    return namespace(these).where(where, these, others)


def pick(array: Any, index: Any) -> Any:
    """Return `array[i, index[i]]` for each row i. [N, options, ...] -> [N, ...]"""
    if namespace(array) is np:
        return array[np.arange(len(index)), index]
    spread = index.reshape(-1, *[1] * (array.ndim - 1)).expand(-1, 1, *array.shape[2:])
    return array.gather(1, spread)[:, 0]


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
    tensors a marked method of acting gets tensors. It then gets all envs at once, also those whose
    result is not used. All other methods get NumPy arrays, and so does one that overrides a marked
    method without being marked itself.
    """
    method.takes_tensors = True  # type: ignore[attr-defined]
    return method


def is_marked(method: Callable[..., Any]) -> bool:
    """Return whether `method` was marked with `takes_tensors`."""
    return getattr(method, "takes_tensors", False)


def call(method: Callable[..., Any], device: torch.device | None, *args: Any) -> Any:
    """Call `method` with arrays that live on `device`, by way of NumPy unless it takes tensors.

    An export gives tensors to every method.
    """
    if device is None or is_marked(method) or torch.compiler.is_compiling():
        return method(*args)
    return move_all(method(*move_all(args, None)), device)

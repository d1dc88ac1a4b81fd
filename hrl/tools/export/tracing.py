"""Letting acting code run on `Traced` arrays, with a batch whose size is not yet known.

NumPy and PyTorch hand most calls to the array's own class. The few that they do not are replaced
while a trace runs, by functions that treat all ordinary arguments as before.
"""

import builtins
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from hrl.core.batch import Rows
from hrl.envs.stacks import Stack
from hrl.tools.export.arrays import Traced, Untraceable, as_tensor, is_traced, unwrapped


@contextlib.contextmanager
def tracing(batch: Any) -> Iterator[None]:
    """In this block, `tensor.numpy()` gives a `Traced`, and `len` gives the symbol `batch`."""
    with contextlib.ExitStack() as stack:
        for (home, name), traced in _REPLACED.items():
            stack.enter_context(mock.patch.object(home, name, _either(getattr(home, name), traced)))
        stack.enter_context(mock.patch.object(builtins, "len", _length))
        stack.enter_context(_Crossings(batch))
        yield


class _Crossings(torch.overrides.TorchFunctionMode):
    """Keeps values in the trace where they cross between PyTorch and NumPy."""

    def __init__(self, batch: Any) -> None:
        super().__init__()
        self._batch = batch

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_fixed = isinstance(self._batch, torch.SymInt) and is_concrete_int(self._batch)
        if is_fixed and "functorch" not in str(getattr(func, "__module__", "")):  # let `vmap` end
            raise Untraceable("fixes the size of the batch, as a loop over its rows does")
        if func is Tensor.numpy:
            return Traced(args[0])
        if func in (Tensor.item, Tensor.tolist, Tensor.__bool__, Tensor.__array__):
            raise Untraceable("reads the values of a tensor in Python, to branch, loop or look up")
        if func is Tensor.new_tensor and isinstance(args[1], Traced):
            return args[1].tensor.to(args[0].dtype, copy=True)
        if func in (torch.tensor, torch.as_tensor) and isinstance(args[0], Traced):
            dtype = (kwargs or {}).get("dtype") or args[0].tensor.dtype
            return args[0].tensor.to(dtype, copy=func is torch.tensor)
        if is_traced((args, kwargs)):
            args, kwargs = unwrapped((args, kwargs))
        return func(*args, **kwargs or {})


def _length(value: Any, plain: Callable[[Any], int] = len) -> int:
    """Replace `len`, which would turn the symbolic batch size into a constant."""
    if issubclass(kind := type(value), Tensor):
        return value.shape[0]
    return value.__len__() if {Traced, Rows, Stack} & {*kind.__mro__} else plain(value)


def _either(plain: Callable[..., Any], traced: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(plain)
    def function(*args: Any, **kwargs: Any) -> Any:
        return (traced if is_traced(args) else plain)(*args, **kwargs)

    return function


def _full(shape: Any, value: Any, dtype: Any = None) -> Traced:
    return Traced(as_tensor(value, dtype).expand(shape).clone())


def _as_array(value: Any, dtype: Any = None, *layout: Any) -> Traced:
    return Traced(as_tensor(value, dtype))


_REPLACED: dict[tuple[Any, str], Callable[..., Any]] = {
    (np, "asarray"): _as_array,
    (np, "ascontiguousarray"): _as_array,
    (np, "require"): _as_array,
    (np, "array"): lambda value, dtype=None: _as_array(value, dtype).copy(),
    (np, "full"): _full,
    (np, "empty"): lambda shape, dtype=float: _full(shape, 0, dtype),
    (np, "zeros"): lambda shape, dtype=float: _full(shape, 0, dtype),
    (np, "ones"): lambda shape, dtype=float: _full(shape, 1, dtype),
    (np, "arange"): lambda count: Traced(torch.arange(count)),
    (np, "tile"): lambda value, times: Traced(as_tensor(value).tile(times)),
    (torch, "from_numpy"): unwrapped,
}

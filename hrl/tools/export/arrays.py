"""A tensor that behaves as a NumPy array, so that PyTorch can trace acting code that uses NumPy.

Results have the dtypes that NumPy would give. Whatever is not listed here raises `Untraceable`.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import optree
import torch
from torch import Tensor


class Untraceable(Exception):
    """The code did something that a fixed graph cannot. The message completes "it ..."."""


class Traced(np.lib.mixins.NDArrayOperatorsMixin):
    """Imitates a NumPy array, and applies every operation on it to `tensor`."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Pass for an array, so that `isinstance(x, np.ndarray)` is true as in acting."""
        return np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def ndim(self) -> int:
        return self.tensor.ndim

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(str(self.tensor.dtype).removeprefix("torch."))

    @property
    def T(self) -> "Traced":
        return Traced(self.tensor.permute(*reversed(range(self.ndim))))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> "Traced":
        if any(_is_mask(part) and type(part) is not np.ndarray for part in _parts(index)):
            raise Untraceable("picks rows by a mask, where it could use `np.where`")
        return Traced(self.tensor[tuple(map(_as_index, _parts(index)))])

    def __setitem__(self, index: Any, value: Any) -> None:
        own, value = self.tensor, as_tensor(value, self.dtype)
        match _parts(index):
            case (mask,) if _is_mask(mask) and not value.ndim:
                mask = as_tensor(mask)[(..., *[None] * (own.ndim - mask.ndim))]
                own.copy_(_where(mask, value, own))
            case (slice(start=None, stop=None, step=None), slice(step=None) as span):
                # Joining columns gives a plainer and faster graph than scattering into them.
                first, end, _ = span.indices(own.shape[1])
                new = value.expand_as(own[:, span])
                own.copy_(_concatenate([own[:, :first], new, own[:, max(first, end) :]], 1))
            case _:
                self[index]  # which refuses masks
                own[tuple(map(_as_index, _parts(index)))] = value

    def astype(self, dtype: Any, copy: bool = True) -> "Traced":
        return Traced(self.tensor.to(_torch_dtype(dtype), copy=copy))

    def reshape(self, *shape: Any) -> "Traced":
        return Traced(self.tensor.reshape(*shape))

    def __getattr__(self, name: str) -> Any:
        """A method such as `x.clip(0, 1)` is the function of that name."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return functools.partial(_function, name, self)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _function(function.__name__, *args, **kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> "Traced":
        (out,) = kwargs.pop("out", [None])
        if method != "__call__" or kwargs or ufunc.__name__ not in _UFUNCS:
            raise Untraceable(f"calls `np.{ufunc.__name__}` in a way that has no ONNX form")
        if type(out) is np.ndarray:
            raise Untraceable("writes into an array of its own, where it could use its `carry`")
        if ufunc is np.isfinite:
            return _Finite(args[0].tensor.isfinite())
        kinds = [type(x) if type(x) in (int, float) else _dtype(x) for x in args]
        *dtypes, result = ufunc.resolve_dtypes((*kinds, None))
        values = _UFUNCS[ufunc.__name__](*map(as_tensor, args, map(_widened, dtypes)))
        if out is None:
            return Traced(as_tensor(values, result))
        out.tensor.copy_(values)
        return out

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        args, kwargs = unwrapped((args, kwargs or {}))
        return function(*args, **kwargs)

    def _read(self, *args: Any, **kwargs: Any) -> Any:
        raise Untraceable("reads the values of an array in Python, to branch, loop or look up")

    __array__ = __bool__ = __float__ = __index__ = __int__ = _read


class _Finite(Traced):
    """The result of `np.isfinite`. An ONNX file cannot raise, so checks for NaN are left out."""

    def all(self, axis: int | None = None) -> Any:
        return True if axis is None else _function("all", self, axis)


def unwrapped(tree: Any) -> Any:
    """Nested arguments, with each `Traced` replaced by its tensor."""
    return optree.tree_map(lambda x: x.tensor if isinstance(x, Traced) else x, tree)


def is_traced(tree: Any) -> bool:
    """Whether nested arguments hold a `Traced`, or the size of the batch."""
    return any(isinstance(x, Traced | torch.SymInt) for x in optree.tree_leaves(tree))


def as_tensor(value: Any, dtype: Any = None) -> Tensor:
    """Anything that `np.asarray` takes, as a tensor. A `dtype` is one of NumPy's."""
    if isinstance(value, Traced | Tensor):
        tensor = unwrapped(value)
        wanted = tensor.dtype if dtype is None else _torch_dtype(dtype)
        return tensor if wanted == tensor.dtype else tensor.to(wanted)
    if isinstance(value, list | tuple) and is_traced(value):
        return _stack(value, dtype=dtype)
    return torch.from_numpy(np.array(value, dtype))


def _parts(index: Any) -> tuple[Any, ...]:
    return index if isinstance(index, tuple) else (index,)


def _is_mask(part: Any) -> bool:
    return isinstance(part, np.ndarray) and part.dtype == bool


def _as_index(part: Any) -> Any:
    if _is_mask(part) and part.ndim == 1:
        part = np.flatnonzero(part)
    return as_tensor(part, np.int64) if isinstance(part, np.ndarray | list) else part


def _torch_dtype(dtype: Any) -> torch.dtype:
    return getattr(torch, np.dtype(dtype).name)


def _dtype(value: Any) -> np.dtype[Any]:
    return Traced(as_tensor(value)).dtype


def _widened(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Widen small integers, for which ONNX runtimes lack much arithmetic."""
    return np.dtype(np.int32) if dtype.kind in "iu" and dtype.itemsize < 4 else dtype


def _alike(values: Sequence[Any], dtype: Any = None) -> list[Tensor]:
    """Tensors of one dtype, by default the one that NumPy would choose."""
    if dtype is None:
        dtype = np.result_type(*(x if type(x) in (int, float) else _dtype(x) for x in values))
    return [as_tensor(x, dtype) for x in values]


def _concatenate(arrays: Sequence[Any], axis: int = 0, dtype: Any = None) -> Tensor:
    parts = _alike(arrays, dtype)
    parts = [x for x in parts if x.shape[axis] != 0] or parts[:1]
    return torch.cat(parts, axis) if len(parts) > 1 else parts[0].clone()


def _stack(arrays: Sequence[Any], axis: int = 0, dtype: Any = None) -> Tensor:
    return torch.stack(_alike([as_tensor(x) for x in arrays], dtype), axis)


def _where(condition: Any, a: Any, b: Any) -> Tensor:
    condition, (a, b) = as_tensor(condition, bool), _alike([a, b])
    if a.dtype == torch.bool:  # for which ONNX Runtime has no Where
        return (condition & a) | (~condition & b)
    return torch.where(condition, a, b)


def _clip(a: Traced, min: Any = None, max: Any = None) -> Tensor:
    raised: Any = a if min is None else np.maximum(a, min)
    return as_tensor(raised if max is None else np.minimum(raised, max))


def _reduction(name: str) -> Callable[..., Tensor]:
    def reduce(a: Traced, axis: Any = None, *, keepdims: bool = False) -> Tensor:
        result = getattr(np, name)(np.ones(1, a.dtype)).dtype
        summed = name in ("sum", "mean")
        values = as_tensor(a, result if summed else _widened(a.dtype))
        if axis is None and not name.startswith("arg"):
            axis = tuple(range(a.ndim))
        return as_tensor(getattr(torch, name)(values, axis, keepdims), result)

    return reduce


def _norm(x: Traced, *, axis: Any = None, keepdims: bool = False) -> Tensor:
    return np.sqrt((x * x).sum(axis, keepdims=keepdims)).tensor


def _function(name: str, *args: Any, **kwargs: Any) -> Any:
    if name in ("shape", "ndim"):
        return getattr(args[0], name)
    if name == "result_type":
        return np.result_type(*(x.dtype if isinstance(x, Traced) else x for x in args))
    if name not in _FUNCTIONS:
        raise Untraceable(f"calls NumPy's `{name}`, which hrl cannot trace")
    return Traced(_FUNCTIONS[name](*args, **kwargs))


_SPELLED_ALIKE = """
    add subtract multiply divide floor_divide remainder negative absolute sign square sqrt exp log
    log1p sin cos tanh floor ceil maximum minimum matmul isfinite less less_equal greater
    greater_equal not_equal logical_and logical_or logical_xor logical_not bitwise_and bitwise_or
    bitwise_xor
"""
_UFUNCS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in _SPELLED_ALIKE.split()},
    "equal": operator.eq,
    "invert": operator.invert,
    "power": operator.pow,
}
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{x: _reduction(x) for x in ("sum", "mean", "any", "all", "amax", "amin", "argmax", "argmin")},
    "max": _reduction("amax"),
    "min": _reduction("amin"),
    "norm": _norm,
    "clip": _clip,
    "where": _where,
    "stack": _stack,
    "concatenate": _concatenate,
    "hstack": lambda arrays: _concatenate(arrays, min(np.ndim(arrays[0]) - 1, 1)),
    "copy": lambda a: a.tensor.clone(),
    "round": lambda a: a.tensor.round(),
    "ravel": lambda a: a.tensor.reshape(-1),
    "reshape": lambda a, shape: a.tensor.reshape(shape),
    "squeeze": lambda a, axis: a.tensor.squeeze(axis),
    "expand_dims": lambda a, axis: a.tensor.unsqueeze(axis),
    "swapaxes": lambda a, first, second: a.tensor.transpose(first, second),
    "take_along_axis": lambda a, index, axis: a.tensor.gather(axis, as_tensor(index, int)),
    "zeros_like": lambda a, dtype=None: torch.zeros_like(as_tensor(a, dtype)),
    "ones_like": lambda a, dtype=None: torch.ones_like(as_tensor(a, dtype)),
}

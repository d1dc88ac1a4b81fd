"""C++ loops for operations that work entry by entry, and for reductions."""

import math
import string
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hrl.capture.tape import address, leaves

TYPES = {torch.float32: "float", torch.float64: "double", torch.int64: "Index", torch.bool: "bool"}


class NoKernel(Exception):
    """An operation has no compiled form for these arguments, so PyTorch runs it."""


@dataclass
class Call:
    """One call of a C++ function. Tensors are passed as pointers, and None as a null pointer."""

    function: str
    """A kernel of `kernels.h`, or the parameters and body of a function that is made for it."""
    arguments: dict[str, Any]
    writes: tuple[str, ...] = ("out",)
    """The names of the arguments that the call changes."""

    def tensors(self) -> list[Tensor]:
        return [*leaves([*self.arguments.values()])]

    def written(self) -> list[Tensor]:
        return [*leaves([self.arguments[name] for name in self.writes])]


def literal(value: Any) -> str:
    """Return a Python number in C++."""
    if isinstance(value, float) and not math.isfinite(value):
        return {"inf": "INFINITE", "-inf": "-INFINITE"}.get(str(value), '__builtin_nan("")')
    if not isinstance(value, int | float):
        raise NoKernel
    return repr(float(value)) if isinstance(value, float) else f"{value:d}"


def names_in(formula: str) -> list[str]:
    """Return the names in a formula's braces, each once."""
    return [*dict.fromkeys(x for _, x, _, _ in string.Formatter().parse(formula) if x)]


def loop(out: Tensor, formula: str, values: dict[str, Any], dtype: Any = None) -> Call:
    """Return a loop that sets each entry of `out` to `formula`, such as `"{a} * {b}"`.

    `values` has a number or a tensor for each name. They are broadcast, and cast to `dtype`, which
    is by default that of `out`. Where `out` is broadcast too, each of its entries is set several
    times over, so `"{out} + {a}"` is a sum.
    """
    kind, tensors, terms = TYPES.get(dtype or out.dtype), {"out": out}, {}
    for name in names_in(formula):
        value = out if name == "out" else values[name]
        if not isinstance(value, Tensor):
            terms[name] = f"{kind}({literal(value)})"
        elif address(value) != address(out):
            tensors[name] = value
        elif _layout(value) != _layout(out):
            raise NoKernel  # they may overlap
    if kind is None or any(x.dtype not in TYPES or not x.numel() for x in tensors.values()):
        raise NoKernel
    axes = _axes(torch.broadcast_tensors(*tensors.values()))
    entries = {
        name: f"{name}[{' + '.join(f'i{i} * {axis[1][n]}' for i, axis in enumerate(axes)) or 0}]"
        for n, name in enumerate(tensors)
    }
    terms = {x: f"{kind}({entries.get(x, entries['out'])})" for x in names_in(formula)} | terms
    parameters = ", ".join(f"{TYPES[x.dtype]} *__restrict {name}" for name, x in tensors.items())
    heads = "".join(f"REPEAT(i{i}, {size}) " for i, (size, _) in enumerate(axes))
    order = "ANY_ORDER " if any(strides[0] == 0 for _, strides in axes) else ""
    body = f"{order}{heads}{entries['out']} = {formula.format_map(terms)};"
    return Call(f"({parameters}) {{ {body} }}", tensors)


def _layout(x: Tensor) -> tuple[Any, ...]:
    return x.storage_offset(), x.shape, x.stride(), x.dtype


def _axes(tensors: tuple[Tensor, ...]) -> list[tuple[int, list[int]]]:
    """Return the size of each loop, outermost first, and each tensor's stride in it.

    The innermost loop has the shortest strides, and loops that run on through memory become one.
    """
    axes = [(n, [x.stride(i) for x in tensors]) for i, n in enumerate(tensors[0].shape) if n > 1]
    merged: list[tuple[int, list[int]]] = []
    for size, strides in sorted(axes, key=lambda axis: max(axis[1]), reverse=True):
        if merged and merged[-1][1] == [size * x for x in strides]:
            size *= merged.pop()[0]
        merged.append((size, strides))
    return merged

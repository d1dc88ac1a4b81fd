"""A tape as a compiled program: stretches of C++, and PyTorch for the operations between them."""

import ctypes
import functools
import itertools
from typing import Any

from torch import Tensor

from hrl.capture import compiler
from hrl.capture.loops import TYPES, Call, literal
from hrl.capture.lowering import lower, name_of
from hrl.capture.playback import Play, bound_in_place, in_turn, share_memory
from hrl.capture.tape import Operation, Tape, address, addresses


def compiled(tape: Tape, kept: list[Tensor]) -> Play:
    """Compile a tape into a function that is equal within rounding, with results in `kept`.

    Raises `compiler.Unavailable` if this machine cannot compile it.
    """
    temporary = tape.made - addresses(kept)
    constants = [x for x in tape.operations if name_of(x) in ("arange", "eye")]
    constants = [x for x in constants if not addresses(x.tensors()) & tape.changed]
    temporary -= addresses(x for op in constants for x in op.tensors())  # they keep their values
    operations = [x for x in tape.operations if not any(x is y for y in constants)]
    program = _lowered(_needed(operations, temporary), temporary)
    groups = [[*group] for _, group in itertools.groupby(program, type)]
    library = compiler.load(_source(groups))
    share_memory(program, temporary)
    calls: list[Play] = []
    for number, group in enumerate(groups):
        if isinstance(group[0], Operation):
            calls += map(bound_in_place, group)  # type: ignore[arg-type]
            continue
        tensors = [x for call in group for x in call.tensors()]
        pointers: Any = (ctypes.c_void_p * len(tensors))(*(x.data_ptr() for x in tensors))
        pointers.tensors = tensors  # keeps their memory alive
        calls.append(functools.partial(library[f"stretch{number}"], pointers))
    return calls[0] if [type(group[0]) for group in groups] == [Call] else in_turn(calls)


def _needed(operations: list[Operation], temporary: set[int]) -> list[Operation]:
    """The operations that have an effect: on a tensor that lasts, or on a random generator."""
    unread, needed = set(temporary), []
    for op in reversed(operations):
        if op.is_random or not addresses(op.written()) <= unread:
            unread -= addresses(op.tensors())
            needed.append(op)
    return needed[::-1]


def _lowered(operations: list[Operation], temporary: set[int]) -> list[Call | Operation]:
    """Convert operations to C++ calls where possible, and fuse each ReLU into its input's call.

    A product skips the zeros that a ReLU leaves in either of its factors, or in its result.
    """
    last_use = {address(x): op for op in operations for x in op.tensors()}
    program: list[Call | Operation] = []
    for op in operations:
        if not _absorbed(program, op, temporary, last_use):
            program += lower(op)
    relus = [op for op in operations if name_of(op) in ("relu", "threshold_backward")]
    sparse = addresses(x for op in relus for x in op.written())
    for call in (x for x in program if isinstance(x, Call)):
        if not call.function.startswith("product<"):
            continue
        if address(call.arguments["a"]) in sparse:
            call.function = call.function.replace(">", ", true>")
        elif address(call.arguments["b"]) in sparse:
            call.function = call.function.replace("<", "_by_sparse<")
        elif call.arguments["gate"] is not None:
            call.function = call.function.replace("<", "_gated<")
    return program


def _absorbed(
    program: list[Call | Operation],
    op: Operation,
    temporary: set[int],
    last_use: dict[int, Operation],
) -> bool:
    """If `op` is a ReLU or its gradient, have the call that makes its input do that as well."""
    name, a = name_of(op), op.named()
    if name == "relu":
        x, option, value = a["self"], "relu", True
    elif name == "threshold_backward" and a["threshold"] == 0 and op.results:
        x, option, value = a["grad_output"], "gate", a["self"]
    else:
        return False
    if any(not y.is_contiguous() or (y.shape, y.dtype) != (x.shape, x.dtype) for y in op.tensors()):
        return False
    if op.results and (address(x) not in temporary or last_use[address(x)] is not op):
        return False  # `x` would no longer be written, and something else reads it
    for call in reversed(program):
        if address(x) in addresses(call.tensors()):
            break
        if address(a["self"]) in addresses(call.written()):
            return False
    else:
        return False
    if not isinstance(call, Call) or option not in call.arguments:
        return False
    out = call.arguments["out"]
    whole = (
        x.data_ptr() == out.data_ptr() and x.nbytes == out.nbytes == x.untyped_storage().nbytes()
    )
    if not whole or call.arguments.get("gate") is not None:
        return False
    if option == "gate" and address(a["self"]) == address(x):
        return False
    call.arguments |= {option: value, "out": op.written()[0].view(out.shape)}
    return True


def _source(groups: list[list[Any]]) -> str:
    """C++ with a function for each group of calls, which takes pointers to the calls' tensors."""
    loops: dict[str, str] = {}
    lines = []
    for number, group in enumerate(groups):
        if isinstance(group[0], Operation):
            continue
        lines.append(f'extern "C" void stretch{number}(void **p) {{')
        index = itertools.count()
        for call in group:
            name = call.function
            if name.startswith("("):
                name = loops.setdefault(name, f"loop{len(loops)}")
            values = [
                f"({TYPES[x.dtype]} *)p[{next(index)}]"
                if isinstance(x, Tensor)
                else literal(x or 0)
                for x in call.arguments.values()
            ]
            lines.append(f"    {name}({', '.join(values)});")
        lines.append("}")
    return "\n".join([*(f"KERNEL {name}{text}" for text, name in loops.items()), *lines, ""])

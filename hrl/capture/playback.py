"""Running a tape again through PyTorch's own kernels, without autograd or the learner's Python.

The kernels and the layouts are those of the plain update, so the results are equal bit for bit.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from hrl.capture.tape import Operation, Tape, address, addresses, leaves

Play = Callable[[], Any]
_DRAWS = {"randn": "normal_", "rand": "uniform_"}
_CONSTANTS = {"scalar_tensor", "zeros", "zeros_like", "new_zeros", "ones_like"}


class HasTensors(Protocol):
    def tensors(self) -> list[Tensor]: ...


def player(tape: Tape, kept: list[Tensor]) -> Play:
    """Return a function that repeats the tape's operations, and leaves results in `kept`."""
    share_memory(tape.operations, tape.made - addresses(kept))
    return in_turn([bound_in_place(op) for op in tape.operations])


def in_turn(calls: list[Play]) -> Play:
    """Return one function that makes all the calls."""

    def play() -> None:
        with torch.inference_mode():
            for call in calls:
                call()

    return play


def share_memory(operations: Sequence[HasTensors], temporary: set[int]) -> None:
    """Move each temporary tensor to the memory of one that is no longer read, if there is one.

    That saves memory, and what was just read is still in the CPU's cache.
    """
    used = [[(x, address(x)) for x in op.tensors()] for op in operations]
    last = {place: i for i, pairs in enumerate(used) for _, place in pairs}
    homes: dict[int, torch.UntypedStorage] = {}
    free: defaultdict[int, list[torch.UntypedStorage]] = defaultdict(list)
    for i, pairs in enumerate(used):
        for tensor, place in pairs:
            if place in temporary and place not in homes:
                own = tensor.untyped_storage()
                homes[place] = (free[own.nbytes()] or [own]).pop()
        for place in dict.fromkeys(place for _, place in pairs):
            if place in homes and last[place] == i:
                free[homes[place].nbytes()].append(homes[place])
    for tensor, place in (pair for pairs in used for pair in pairs):
        if place in homes:
            tensor.set_(homes[place], tensor.storage_offset(), tensor.shape, tensor.stride())


def bound(op: Operation) -> Play:
    """Return a function that repeats `op`, and copies the new values into its results."""
    call = functools.partial(op.function._op, *op.arguments, **op.keywords)

    def call_and_copy() -> None:
        made = call()
        for old, new in zip(
            op.results, made if isinstance(made, tuple | list) else [made], strict=True
        ):
            if old is not None:
                old.copy_(new)

    return call_and_copy if op.results else call


def bound_in_place(op: Operation) -> Play:
    """Return a function that repeats `op` straight into its results, whose memory may move."""
    if not op.results or any(x is None for x in op.results) or "reduction" in op.named():
        return bound(op)  # a loss would resize its result, and warn of that
    call = functools.partial(op.function._op, *op.arguments, **op.keywords)
    name, first = op.function.overloadpacket.__name__, next(leaves(op.results))
    if name == "_to_copy" or name in _CONSTANTS:  # a copy is quicker than making it anew
        return functools.partial(first.copy_, call() if name in _CONSTANTS else op.arguments[0])
    if name in _DRAWS:
        return functools.partial(
            getattr(first, _DRAWS[name]), generator=op.named().get("generator")
        )
    if (found := _writing_into(op.function)) is None:
        return bound(op)
    outputs = dict(zip(found[1], op.results, strict=True))
    return functools.partial(found[0]._op, *op.arguments, **op.keywords, **outputs)


@functools.cache
def _writing_into(function: Any) -> tuple[Any, list[str]] | None:
    """Return the `out=` overload of an operation, and the names of its output arguments."""

    def inputs(form: Any) -> list[tuple[str, str]]:
        return [(x.name, str(x.type)) for x in form._schema.arguments if not x.is_out]

    for name in function.overloadpacket.overloads():
        form = getattr(function.overloadpacket, name)
        outputs = [x for x in form._schema.arguments if x.is_out]
        single = outputs and all(str(x.type) == "Tensor" for x in outputs)
        if single and inputs(form) == inputs(function):
            return form, [x.name for x in outputs]
    return None

"""Running a tape again through PyTorch's own kernels, without autograd or the learner's Python.

The kernels and the layouts are those of the plain update, so the results are equal bit for bit.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from hrl.capture.tape import Step, Tape, address, addresses, leaves

Play = Callable[[], Any]
_CONSTANTS = {"scalar_tensor", "zeros", "zeros_like", "new_zeros", "ones_like"}


class HasTensors(Protocol):
    def tensors(self) -> list[Tensor]: ...


def player(tape: Tape, kept: list[Tensor]) -> Play:
    """A function that runs the tape's steps again, and leaves its results in `kept`."""
    share_memory(tape.steps, tape.made - addresses(kept))
    return in_turn([_bound_in_place(step) for step in tape.steps])


def in_turn(calls: list[Play]) -> Play:
    """One function that makes all the calls."""

    def play() -> None:
        with torch.inference_mode():
            for call in calls:
                call()

    return play


def share_memory(steps: Sequence[HasTensors], temporary: set[int]) -> None:
    """Move each temporary tensor to the memory of one that is no longer read, if there is one.

    That saves memory, and what was just read is still in the CPU's cache.
    """
    used = [[(x, address(x)) for x in step.tensors()] for step in steps]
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


def bound(step: Step) -> Play:
    """A function that does the step again, and copies what it makes into the step's results."""
    call = functools.partial(step.operation._op, *step.arguments, **step.keywords)

    def call_and_copy() -> None:
        made = call()
        for old, new in zip(
            step.results, made if isinstance(made, tuple | list) else [made], strict=True
        ):
            if old is not None:
                old.copy_(new)

    return call_and_copy if step.results else call


def _bound_in_place(step: Step) -> Play:
    """The same without the copy, where PyTorch can. It may then move a result's memory."""
    if not step.results or any(x is None for x in step.results) or "reduction" in step.named():
        return bound(step)  # a loss would resize its result, and warn of that
    call = functools.partial(step.operation._op, *step.arguments, **step.keywords)
    name, first = step.operation.overloadpacket.__name__, next(leaves(step.results))
    if name == "_to_copy" or name in _CONSTANTS:  # a copy is quicker than making it anew
        return functools.partial(first.copy_, call() if name in _CONSTANTS else step.arguments[0])
    if (found := _writing_into(step.operation)) is None:
        return bound(step)
    outputs = dict(zip(found[1], step.results, strict=True))
    return functools.partial(found[0]._op, *step.arguments, **step.keywords, **outputs)


@functools.cache
def _writing_into(operation: Any) -> tuple[Any, list[str]] | None:
    """The form of an operation that is given its results' tensors, and their names."""

    def inputs(form: Any) -> list[tuple[str, str]]:
        return [(x.name, str(x.type)) for x in form._schema.arguments if not x.is_out]

    for name in operation.overloadpacket.overloads():
        form = getattr(operation.overloadpacket, name)
        outputs = [x for x in form._schema.arguments if x.is_out]
        single = outputs and all(str(x.type) == "Tensor" for x in outputs)
        if single and inputs(form) == inputs(operation):
            return form, [x.name for x in outputs]
    return None

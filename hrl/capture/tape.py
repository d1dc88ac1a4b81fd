"""What a CUDA graph is on a GPU, for a CPU: tensor operations that are noted once and run again.

With small networks, autograd and Python cost as much as the arithmetic. A tape runs the same
kernels on the same layouts without either, so its results are equal bit for bit.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

_DEPENDS_ON_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_CONSTANTS = {"scalar_tensor", "zeros", "zeros_like", "new_zeros", "ones_like"}
_COPY = torch.ops.aten._to_copy.default


@dataclass
class _Step:
    operation: Any
    arguments: list[Any]
    keywords: dict[str, Any]
    results: list[Tensor | None]
    """Empty where it works in place."""

    def tensors(self) -> Iterator[Tensor]:
        return _leaves([self.arguments, [*self.keywords.values()], self.results])


class Tape(TorchDispatchMode):
    """Notes what runs within it. Tensors from outside are read and written where they lie."""

    def __init__(self) -> None:
        super().__init__()
        self._steps: list[_Step] = []
        self.repeatable = True
        """False once Python has read a tensor, or made one from its own values."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch would import its compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten.index.Tensor:
            self.repeatable &= all(x.dtype != torch.bool for x in _leaves(args[1]))
        elif _DEPENDS_ON_VALUES & {*func.tags} or func is torch.ops.aten.lift_fresh.default:
            self.repeatable = False
        result = func(*args, **kwargs or {})
        results = [*result] if isinstance(result, tuple | list) else [result]
        if func._schema.is_mutable:
            results, moves_data = [], torch.Tag.inplace_view not in func.tags
        else:  # a view needs no step, since the memory under it stays where it is
            moves_data = not {*map(_address, _leaves(results))} <= {
                0,
                *map(_address, _leaves(args)),
            }
        if func.overloadpacket.__name__ in _CONSTANTS and results:
            func, args, kwargs = _COPY, [result.clone()], None  # quicker than making it anew
        if moves_data:
            self._steps.append(_Step(func, *_aliases([args, kwargs or {}, results])))
        return result

    def player(self, kept: list[Tensor]) -> Callable[[], None]:
        """A function that does it all again, and leaves its results in `kept`."""
        self._share_memory({_address(tensor) for tensor in kept})
        calls = [_bound(step) for step in self._steps]

        @torch.inference_mode()
        def play() -> None:
            for call in calls:
                call()

        return play

    def _share_memory(self, kept: set[int]) -> None:
        """A result takes the place of one that is no longer read, which the cache still holds."""
        last = {_address(x): i for i, step in enumerate(self._steps) for x in step.tensors()}
        homes: dict[int, torch.UntypedStorage] = {}
        free: defaultdict[int, list[torch.UntypedStorage]] = defaultdict(list)
        moves = []
        for i, step in enumerate(self._steps):
            for result in _leaves(step.results):
                if _address(result) not in {0, *kept}:
                    own = result.untyped_storage()
                    homes[_address(result)] = (free[own.nbytes()] or [own]).pop()
            moves += [(x, homes[_address(x)]) for x in step.tensors() if _address(x) in homes]
            for address in dict.fromkeys(map(_address, step.tensors())):
                if address in homes and last[address] == i:
                    free[homes[address].nbytes()].append(homes[address])
        for tensor, home in moves:
            tensor.set_(home, tensor.storage_offset(), tensor.shape, tensor.stride())


def _bound(step: _Step) -> Callable[[], Any]:
    call = functools.partial(step.operation._op, *step.arguments, **step.keywords)
    if not step.results:
        return call
    if step.operation is _COPY:
        return functools.partial(next(_leaves(step.results)).copy_, step.arguments[0])
    if all(x is not None for x in step.results) and (found := _writing_into(step.operation)):
        operation, names = found
        outputs = dict(zip(names, step.results, strict=True))
        return functools.partial(operation._op, *step.arguments, **step.keywords, **outputs)

    def call_and_copy() -> None:
        made = call()
        for old, new in zip(
            step.results, made if isinstance(made, tuple | list) else [made], strict=True
        ):
            if old is not None:
                old.copy_(new)

    return call_and_copy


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


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _leaves(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)


def _aliases(value: Any) -> Any:
    """Tensors on the same memory, which know nothing of autograd or of later changes of shape."""
    if isinstance(value, dict):
        return {key: _aliases(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_aliases(item) for item in value]
    if not isinstance(value, Tensor):
        return value
    layout = value.storage_offset(), value.shape, value.stride()
    return torch.empty(0, dtype=value.dtype).set_(value.untyped_storage(), *layout)

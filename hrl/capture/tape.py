"""Recording the tensor operations of an update, from under autograd."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_DEPENDS_ON_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_HANDS_OVER_VALUES = {"numpy", "tolist", "data_ptr", "__array__", "__dlpack__", "__repr__"}


@dataclass
class Operation:
    """One PyTorch operation, with the tensors that it was given and those that it made."""

    function: Any
    arguments: list[Any]
    keywords: dict[str, Any]
    results: list[Tensor | None]
    """The new tensors. An operation that works in place has none."""

    def named(self) -> dict[str, Any]:
        """Return every argument by its name, defaults included."""
        defaults = _defaults(self.function)
        return defaults | dict(zip(defaults, self.arguments, strict=False)) | self.keywords

    def tensors(self) -> list[Tensor]:
        """Return all tensors that the operation reads or writes."""
        return [*leaves([self.arguments, [*self.keywords.values()], self.results])]

    def written(self) -> list[Tensor]:
        """Return the operation's results, and the arguments that it changes."""
        return [*leaves([[self.named()[x] for x in _changed_by(self.function)], self.results])]

    @property
    def is_random(self) -> bool:
        return torch.Tag.nondeterministic_seeded in self.function.tags


@functools.cache
def _defaults(operation: Any) -> dict[str, Any]:
    return {x.name: x.default_value for x in operation._schema.arguments}


@functools.cache
def _changed_by(operation: Any) -> list[str]:
    """Name the arguments that an operation changes. BatchNorm's schema omits its statistics."""
    return [
        x.name
        for x in operation._schema.arguments
        if (x.alias_info and x.alias_info.is_write) or x.name.startswith("running_")
        if torch.Tag.inplace_view not in operation.tags
    ]


class Tape(TorchDispatchMode):
    """Records the operations that run within `with Tape() as tape:`.

    A tensor is known by the address of its memory, so a view needs no op of its own. Tensors from
    outside, such as weights, are later read and written where they lie.
    """

    def __init__(self, device: torch.device, undoable: bool = False) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self.made: set[int] = set()
        """The addresses of the tensors that were made while recording."""
        self.changed: set[int] = set()
        """The addresses of the tensors that were changed in place."""
        self.obstacle: str | None = None
        """Why running the operations again would not do what the Python did."""
        self.generators: list[torch.Generator] = []
        """The random generators that were drawn from, other than PyTorch's default ones."""
        self._is_paused = False
        self._device, self._undoable, self._reads = device, undoable, _Reads(self)
        self._memory: dict[int, tuple[torch.UntypedStorage, torch.UntypedStorage]] = {}
        self._random_states: list[tuple[torch.Generator, Tensor]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch would import its compiler, which takes seconds

    def __enter__(self) -> Self:
        self._reads.__enter__()
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._reads.__exit__(*error)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._is_paused = True
        yield
        self._is_paused = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._is_paused:
            return func(*args, **kwargs or {})
        op = Operation(func, list(args), kwargs or {}, [])
        self.obstacle = self.obstacle or _obstacle(op)
        if self._device.type != "cpu":
            self.obstacle = self.obstacle or gpu_obstacle(op)
        if op.is_random and (generator := op.named().get("generator")) is not None:
            self.generators.append(generator)
        changed = op.written()
        if self._undoable:
            self._back_up(op, changed)
        self.changed |= addresses(changed) - {0}
        result = func(*args, **op.keywords)
        results = [*result] if isinstance(result, tuple | list) else [result]
        if new := addresses(leaves(results)) - {0, *addresses(op.tensors())}:
            op.results = results
            self.made |= new
        if (new or changed) and self.obstacle is None:
            self.operations.append(Operation(func, *_aliases([args, op.keywords, op.results])))
        return result

    def _back_up(self, op: Operation, changed: list[Tensor]) -> None:
        for tensor in changed:
            if address(tensor) not in self.made and address(tensor) not in self._memory:
                storage = tensor.untyped_storage()
                self._memory[address(tensor)] = storage, storage.clone()
        if op.is_random:
            generator = op.named().get("generator") or torch.default_generator
            self._random_states.append((generator, generator.get_state()))

    def undo(self) -> None:
        """Restore the outside tensors and the random generators that an `undoable` tape changed."""
        while self._memory:
            storage, before = self._memory.popitem()[1]
            storage.copy_(before)
        while self._random_states:
            generator, state = self._random_states.pop()
            generator.set_state(state)


class _Reads(TorchFunctionMode):
    """Notices the ways to read a tensor that are no operation, such as `.numpy()`."""

    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self._tape = tape

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(func, "__name__", "")) in _HANDS_OVER_VALUES:
            self._tape.obstacle = self._tape.obstacle or f"its update reads a tensor with `{name}`"
        return func(*args, **kwargs or {})


def _obstacle(op: Operation) -> str | None:
    operation, name = op.function, op.function.overloadpacket.__name__
    if operation is torch.ops.aten.index.Tensor:
        masked = any(x.dtype in (torch.bool, torch.uint8) for x in leaves(op.arguments[1]))
        return "its update selects entries by a mask, so shapes vary" if masked else None
    if "sparse" in name or name in ("set_", "resize_"):
        return f"its update calls `{name}`, which moves a tensor's memory"
    if name == "lift_fresh":
        return "its update makes a tensor from Python or NumPy values"
    if name == "_local_scalar_dense":
        return "its update reads a tensor's value in Python, as `.item()` and `if tensor:` do"
    if _DEPENDS_ON_VALUES & {*operation.tags}:
        return f"its update calls `{name}`, whose shape or result Python can read"
    return None


def gpu_obstacle(op: Operation) -> str | None:
    """Return why a CUDA graph cannot hold this operation, which a replay on a CPU could."""
    name, arguments = op.function.overloadpacket.__name__, op.named()
    devices = {x.device.type for x in op.tensors()} | {str(arguments.get("device") or "")}
    if "cpu" in devices:
        return f"its update gives `{name}` a tensor on the host. Create it with device=self.device"
    indices = leaves(arguments.get("indices")) if "index_put" in name else ()
    if any(x.dtype in (torch.bool, torch.uint8) for x in indices):
        return "its update writes through a mask. Use `torch.where`"
    checks_std = name == "normal" and isinstance(arguments.get("std"), Tensor)
    if checks_std or (name.lstrip("_").startswith("linalg_") and "norm" not in name):
        return f"its update calls `{name}`, which checks its values on the host"
    return None


def address(tensor: Tensor) -> int:
    """Return the address of a tensor's storage, which all its views share."""
    return tensor.untyped_storage().data_ptr() if tensor.layout is torch.strided else 0


def addresses(tensors: Iterable[Tensor]) -> set[int]:
    return {address(x) for x in tensors}


def leaves(value: Any) -> Iterator[Tensor]:
    """Return the tensors in nested lists."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)


def _aliases(value: Any) -> Any:
    """Return tensors on the same memory that are free of autograd and of later shape changes."""
    if isinstance(value, dict):
        return {key: _aliases(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_aliases(item) for item in value]
    if not isinstance(value, Tensor):
        return value
    layout = value.storage_offset(), value.shape, value.stride()
    return value.new_empty(0).set_(value.untyped_storage(), *layout)

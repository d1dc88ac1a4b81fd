"""The values that pass between modules. Every array has one row for each lane or sample."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import optree
import torch
from torch import Tensor

from hrl.core.arrays import TREES, namespace
from hrl.core.spaces import Array, Spec

LABEL_EXTRAS = ("label", "label_ends")
"""The extras of a labelled dataset's steps: each one's skill, and whether it finishes that."""


def take(value: Any, index: Any) -> Any:
    """Select the same rows of every array in a nested value.

    This runs many times in each env step on small dicts, where `optree` takes twice as long.
    """
    if isinstance(value, dict):
        return {key: None if item is None else take(item, index) for key, item in value.items()}
    if not isinstance(value, _HAS_ROWS):
        return value
    if (
        type(index) is np.ndarray and index.dtype == np.int64 and index.ndim == 1
    ):  # these are faster
        if type(value) is np.ndarray:
            return value.take(index, 0)
        if type(value) is Tensor and value.is_cpu and not value.requires_grad:
            return torch.from_numpy(value.numpy().take(index, 0))
    return value[index]


def as_tensor(array: Array, device: torch.device) -> Tensor:
    """Convert an array to a tensor on `device`, faster than `torch.as_tensor` for small ones."""
    tensor = torch.from_numpy(array) if isinstance(array, np.ndarray) else array
    return tensor if device.type == "cpu" else tensor.to(device, non_blocking=True)


def concatenate(values: list[Any]) -> Any:
    """Join nested values of the same structure along their rows."""

    def join(*parts: Any) -> Any:
        return (
            namespace(parts[0]).concatenate(parts) if isinstance(parts[0], _HAS_ROWS) else parts[0]
        )

    return optree.tree_map(join, *values, is_leaf=_is_leaf, none_is_leaf=True, namespace=TREES)


def _is_leaf(value: Any) -> bool:
    return isinstance(value, tuple | list)


class Rows:
    """A dataclass whose arrays all have one row for each sample. Indexing it indexes them all."""

    _key: ClassVar[str]

    def __init_subclass__(cls, key: str = "") -> None:
        """`key` names the class in checkpoints."""

        def build(names: Any, values: Any) -> Any:
            return cls(**dict(zip(names, values, strict=True)))

        _KINDS[key] = cls
        cls._key = key

        optree.register_pytree_node(
            cls,  # type: ignore[arg-type]
            lambda rows: (vars(rows).values(), tuple(vars(rows))),
            build,
            namespace=TREES,
        )

    def __getitem__(self, index: Any) -> Self:
        return type(self)(**take(vars(self), index))

    def split(self, size: int) -> list[Self]:
        """Split into consecutive views of `size` rows each."""
        leaves, structure = optree.tree_flatten(self, namespace=TREES)  # type: ignore[arg-type, var-annotated]
        starts = range(0, max(len(x) for x in leaves if isinstance(x, np.ndarray | Tensor)), size)
        columns = [
            x.split(size)
            if isinstance(x, Tensor)
            else [take(x, slice(i, i + size)) for i in starts]
            for x in leaves
        ]
        return [structure.unflatten(part) for part in zip(*columns, strict=True)]  # type: ignore[misc]

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed."""
        return type(self)(**vars(self) | changes)


_HAS_ROWS = (np.ndarray, Tensor, Rows)
_KINDS: dict[str, type[Rows]] = {}


def to_dicts(value: Any) -> Any:
    """Convert a batch to nested dicts that can be saved. The key None holds its class's key."""
    if isinstance(value, Rows):
        return {None: value._key} | to_dicts(vars(value))
    return {k: to_dicts(x) for k, x in value.items()} if isinstance(value, dict) else value


def from_dicts(value: Any, device: torch.device | None = None) -> Any:
    """Undo `to_dicts`, and move any tensors to `device`."""
    if not isinstance(value, dict):
        return value.to(device) if isinstance(value, Tensor) else value
    fields = {name: from_dicts(item, device) for name, item in value.items()}
    return _KINDS[fields.pop(None)](**fields) if None in fields else fields


@dataclass
class Observation(Rows, key="observation"):
    """Raw observations. Each part is [rows, width], with width 0 if the env lacks it."""

    state: Array
    pixels: Array
    achieved_goal: Array
    mask: Array
    """Which of the env's actions are allowed."""

    @classmethod
    def zeros(cls, spec: Spec, count: int) -> Self:
        layouts = (spec.state, spec.pixels, spec.goal)
        state, pixels, goal = (np.zeros((count, x.size), x.dtype) for x in layouts)
        return cls(state, pixels, goal, np.ones((count, spec.mask_size), bool))

    def __len__(self) -> int:
        return len(self.state)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*[part[index] for part in vars(self).values()])  # faster than `take`


@dataclass
class Batch(Rows, key="transitions"):
    """Raw transitions of one level: new experience, or a sample on its way to a learner.

    It holds NumPy arrays. Only methods marked with `takes_tensors` may get it as tensors.
    """

    observation: Observation
    goal: Array
    action: Array
    """A value in [-1, 1], or an index. Above a link it is the command, such as a subgoal."""
    reward: Array
    next_observation: Observation
    next_goal: Array
    goal_free_reward: Array
    """The part of the reward that does not depend on the goal. Relabelling keeps it."""
    failed: Array
    """Whether the episode terminated for a reason that holds under any goal, such as a crash."""
    terminated: Array
    """Whether it failed, or terminated by reaching `goal`. There is no value after it."""
    cut: Array
    """Whether this is the episode's last transition: terminated or truncated."""
    info: dict[str, Array] = field(default_factory=dict)
    """The entries of `info` that the reward function reads."""
    extras: dict[str, Array] = field(default_factory=dict)
    """What the policy stored with its action. Above a link it also has `duration` and `tested`.
    With a goal selector it has the env's goal as `task_goal`, and `goal` is the selected one."""
    rows: Array = field(default_factory=lambda: np.empty(0, int))
    """The index of each transition in replay, once it is stored."""
    discount: Array = field(default_factory=lambda: np.empty(0, np.float32))
    """In a sample, the weight of the next value: gamma to the n, or 0 where terminated."""
    bounds: tuple[float, float] | None = None
    """In a sample, the lowest and the highest possible value, if a stage knows them."""

    def __len__(self) -> int:
        return len(self.reward)

    def __getitem__(self, index: Any) -> Self:
        fields = vars(self)
        unset = {key: fields[key] for key in ("rows", "discount") if not len(fields[key])}
        return type(self)(**take({k: v for k, v in fields.items() if k not in unset}, index))


def places_in_runs(ends: Array) -> Array:
    """Return each step's index within its segment. `ends`, [N], marks segments' last steps."""
    index = np.arange(len(ends))
    return index - np.maximum.accumulate(np.where(np.append(True, ends[:-1]), index, 0))


def last_in_runs(ends: Array) -> Array:
    """Return the index at which each step's segment ends. `ends`, [N], marks those last steps."""
    return np.flatnonzero(ends)[np.cumsum(ends) - ends]

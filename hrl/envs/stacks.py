"""Reading the raw observations or infos of many envs, one entry at a time for all of them.

Single envs give a list of nested values. A `VectorEnv` gives one nested value whose leaves have a
row for each env. A `Stack` hides the difference, so that one code path reads both without a Python
loop over the envs of a `VectorEnv`.
"""

import abc
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import optree
from gymnasium import spaces

from hrl.core.spaces import Array

Path = tuple[str, ...]
_SCALARS = (float, int, str, np.generic)
Entry = tuple[Array | None, Any]
"""A mask, [N], of the rows that have an entry (None if all do), and the values in those rows."""


class Stack(abc.ABC):
    """N nested values, such as the observations of N envs."""

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def __getitem__(self, row: int) -> Any:
        """Return one value, in the form that a single env gives it."""

    @abc.abstractmethod
    def entry(self, path: Path) -> Entry:
        """Look up nested keys in every value. An entry that is None counts as missing."""


class Listed(Stack):
    """A list of values from single envs."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, row: int) -> Any:
        return self.values[row]

    def entry(self, path: Path) -> Entry:
        values = self.values
        for key in path:
            values = [x.get(key) if type(x) is dict else _child(x, key) for x in values]
        found = [x for x in values if x is not None]
        if len(found) == len(values):
            return None, found
        if not found:
            return np.zeros(len(values), bool), found
        return np.array([x is not None for x in values]), found


class VectorStack(Stack):
    """The rows `lanes` of a value from a `VectorEnv` with `count` envs.

    In infos, the key `_name` says which envs have the entry `name`, and a value without a row for
    each env applies to all of them.
    """

    def __init__(self, tree: Any, lanes: Array, count: int, is_info: bool = False) -> None:
        self._tree, self._lanes, self._count, self._is_info = tree, lanes, count, is_info

    def __len__(self) -> int:
        return len(self._lanes)

    def __getitem__(self, row: int) -> Any:
        return self._select(self._tree, int(self._lanes[row]))

    def entry(self, path: Path) -> Entry:
        node, has = self._tree, np.ones(len(self), bool)
        while path and node is not None and not isinstance(node, np.ndarray | list):
            if self._is_info and (mask := _child(node, f"_{path[0]}")) is not None:
                has &= np.asarray(mask, bool)[self._lanes]
            node, path = _child(node, path[0]), path[1:]
        lanes = self._lanes[has]
        if node is None:
            return np.zeros(len(self), bool), []
        if isinstance(node, Mapping | str):
            values: Any = [self._select(node, lane) for lane in lanes]
        elif isinstance(node, list | tuple) or (node := np.asarray(node)).dtype == object:
            inner, values = Listed([node[lane] for lane in lanes]).entry(path)
            has[has] = True if inner is None else inner
        elif node.shape[:1] == (self._count,):
            values = node.take(lanes, 0)
        else:
            values = np.broadcast_to(node, (len(lanes), *node.shape))
        return None if has.all() else has, values

    def _select(self, node: Any, lane: int) -> Any:
        return info_of(node, lane) if self._is_info else copied(rows_of(node, lane))


class JoinedStack(Stack):
    """The rows `order`, [N], of several stacks that are laid end to end."""

    def __init__(self, parts: Sequence[Stack], order: Array) -> None:
        self._parts, self._order = parts, order

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, row: int) -> Any:
        index = int(self._order[row])
        for part in self._parts:
            if index < len(part):
                break
            index -= len(part)
        return part[index]

    def entry(self, path: Path) -> Entry:
        entries = [part.entry(path) for part in self._parts]
        has = np.concatenate([np.ones(len(x), bool) if m is None else m for m, x in entries])
        values = np.concatenate([np.asarray(x) for _, x in entries if len(x)] or [np.empty(0)])
        positions, has = (np.cumsum(has) - 1)[self._order], has[self._order]
        return None if has.all() else has, values[positions[has]]


class Misfit(ValueError):
    """An observation lacks a key of its space, or has the wrong shape."""

    @classmethod
    def of(cls, path: Path, shape: tuple[int, ...], values: Any) -> "Misfit":
        """Describe how the `values` under `path` differ from the expected `shape`."""
        shapes = {np.shape(np.array(x, object)) for x in values} - {shape}
        found = f"has shape {shapes.pop()}, not {shape}" if shapes else "holds no numbers"
        return cls(f"the observation {'.'.join(path)!r} {found}".replace(" ''", ""))


def required(observations: Stack, path: Path) -> Any:
    """Return the values under `path`, and raise if any observation lacks them."""
    has, values = observations.entry(path)
    if has is not None:
        key = ".".join(path)
        raise Misfit(f"the observation has no {key!r}" if path else "the observation is None")
    return values


def parts_of(space: spaces.Space[Any], path: Path = ()) -> Iterator[tuple[Path, spaces.Space[Any]]]:
    """Yield the innermost spaces of nested Dicts and Tuples, each with its path."""
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces):
            yield from parts_of(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, item in enumerate(space.spaces):
            yield from parts_of(item, (*path, str(index)))
    else:
        yield path, space


def as_stack(values: Stack | Sequence[Any]) -> Stack:
    return values if isinstance(values, Stack) else Listed(values)


def chained(stacks: Sequence[Listed]) -> Stack:
    """Return the values of several steps of single envs, one after another."""
    return Listed([x for stack in stacks for x in stack.values])


def copied(value: Any) -> Any:
    """Copy the arrays in a nested value. Some envs overwrite the same arrays on every step."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, _SCALARS):
        return value
    if type(value) is dict or isinstance(value, Mapping):  # several times faster than optree
        return {key: copied(item) for key, item in value.items()}
    return value if optree.tree_is_leaf(value) else map_leaves(copied, value)


def map_leaves(function: Any, tree: Any, is_leaf: Any = None) -> Any:
    """Run `optree.tree_map`, and also open mappings that it does not know, such as a TensorDict."""

    def apply(leaf: Any) -> Any:
        if isinstance(leaf, Mapping):
            return map_leaves(function, dict(leaf), is_leaf)
        return function(leaf)

    return optree.tree_map(apply, tree, is_leaf=is_leaf)


def rows_of(tree: Any, index: Any) -> Any:
    """Index every array in a nested value. Lists, and tuples of text, count as arrays."""
    if isinstance(tree, np.ndarray):
        return tree[index]
    return map_leaves(lambda column: column[index], tree, _is_column)


def each_action(actions: Any) -> list[Any]:
    """Split a batch of actions for single envs, which take copies or Python numbers."""
    if isinstance(actions, np.ndarray):
        return list(actions.copy()) if actions.ndim > 1 else actions.tolist()
    arrays, structure = optree.tree_flatten(actions)
    return [structure.unflatten(row) for row in zip(*map(each_action, arrays), strict=True)]


def info_of(infos: Any, lane: int) -> Any:
    """Return one env's part of a `VectorEnv`'s infos, or of one entry in them."""
    if not isinstance(infos, Mapping):
        return infos[lane] if isinstance(infos, list | tuple) or np.ndim(infos) else infos
    return {
        key: info_of(value, lane)
        for key, value in infos.items()
        if not key.startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][lane])
    }


def _is_column(node: Any) -> bool:
    return isinstance(node, list) or (type(node) is tuple and any(type(x) is str for x in node[:1]))


def _child(node: Any, key: str) -> Any:
    if isinstance(node, Mapping):
        return node.get(key)
    is_sequence = isinstance(node, tuple | list) or (isinstance(node, np.ndarray) and node.ndim)
    return node[int(key)] if is_sequence and key.isdigit() and int(key) < len(node) else None

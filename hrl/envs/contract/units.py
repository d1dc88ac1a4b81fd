"""Converting between the agent's actions and the env's own, which may be nested."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hrl.core.arrays import cast, like, namespace
from hrl.core.config import Config
from hrl.core.spaces import Actions, Array, nest, split_columns, value_under


class ActionUnits(Config):
    """The env's action space. A discrete one has only a `low`, the first option of each choice."""

    low: tuple[float, ...]
    high: tuple[float, ...] = ()
    shape: tuple[int, ...] = ()
    dtype: str = "int64"
    ids: tuple[tuple[int, ...], ...] = ()
    """For each choice, the env's id of every option, if the ids are not consecutive."""

    @functools.cached_property
    def _limits(self) -> tuple[Array, Array]:
        return np.array(self.low), np.array(self.high)

    @functools.cached_property
    def _range(self) -> tuple[Array, ...]:
        low, high = self._limits
        return low, high, (high + low) / 2, (high - low) / 2

    def convert(self, action: Array) -> Array:
        """Convert a batch of the agent's actions to the env's. Tensors stay tensors."""
        count, xp = action.shape[0], namespace(action)
        if self.ids:
            index = action.reshape(count, len(self.ids))
            ids = [like(np.array(x), index)[index[:, i]] for i, x in enumerate(self.ids)]
            return cast(xp.stack(ids, 1), self.dtype).reshape(count, *self.shape)
        if not self.high:
            return cast(action + like(self._limits[0], action), self.dtype).reshape(
                count, *self.shape
            )
        low, high, middle, half = (
            self._range if xp is np else (like(x, action) for x in self._range)
        )
        scaled = xp.minimum(xp.maximum(middle + half * action, low), high)
        if not self.dtype.startswith("float"):
            scaled = scaled.round()
        return cast(scaled, self.dtype).reshape(count, *self.shape)

    def revert(self, given: Array) -> tuple[Array, Array]:
        """Convert the env's actions, [N, entries], to the agent's. Also marks invalid entries."""
        if self.ids:
            hits = [given[:, i, None] == np.array(x) for i, x in enumerate(self.ids)]
            return np.stack([x.argmax(1) for x in hits], 1), ~np.stack([x.any(1) for x in hits], 1)
        low, high = self._limits
        if not self.high:
            return (given - low).astype(np.int64), given != np.round(given)
        half = (high - low) / 2
        action = (given - (high + low) / 2) / np.where(half > 0, half, 1)
        return action.clip(-1, 1).astype(np.float32), np.abs(action) > 1 + 1e-4

    def pack(self, given: Array) -> Array:
        """Actions that are not nested are one array already."""
        return given

    unpack = pack


class ActionLeaf(Config):
    """One array in the env's action."""

    path: tuple[int | str, ...] = ()
    """The keys of Dicts and the positions in Tuples that lead to it."""
    actions: Actions
    """What the agent would see if this array were the whole action."""
    units: ActionUnits

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(map(str, self.path))

    @property
    def counts(self) -> tuple[int, ...]:
        """The number of options of each choice. It is empty for a continuous array."""
        return (self.actions.parts or (self.actions.size,)) if self.actions.discrete else ()

    @property
    def bounds(self) -> tuple[Array, Array]:
        """The least and the greatest value of each entry in the env's units, each [entries]."""
        low, high = np.array(self.units.low), self.units.high or [x[-1] for x in self.units.ids]
        return low, np.array(high) if high else low + self.counts - 1

    def pick(self, action: Any) -> Any:
        """This leaf's part of a nested action."""
        return value_under(self.keys, action)


class NestedUnits(Config):
    """A Dict or Tuple action space. The agent sees its choices first, and then its numbers."""

    leaves: tuple[ActionLeaf, ...]

    @functools.cached_property
    def actions(self) -> Actions:
        """The agent's actions, which are mixed if there are both choices and numbers."""
        parts = tuple(count for leaf in self.leaves for count in leaf.counts)
        size = sum(leaf.actions.size for leaf in self.leaves)
        discrete = size == sum(parts)
        is_one_choice = discrete and len(parts) == 1
        return Actions(size=size, discrete=discrete, parts=() if is_one_choice else parts)

    @property
    def shape(self) -> tuple[int]:
        """The shape of one row that `pack` returns."""
        return (sum(len(leaf.units.low) for leaf in self.leaves),)

    @property
    def dtype(self) -> str:
        return "float64"

    def convert(self, action: Array) -> Any:
        """Convert the agent's actions to the env's dicts and tuples of arrays, each [N, ...]."""
        indices, numbers = self.actions.separate(action)
        choices = split_columns(indices, [len(x.counts) for x in self.leaves])
        amounts = split_columns(numbers, [len(x.units.high) for x in self.leaves])
        return self._nest([
            leaf.units.convert(index if leaf.counts else amount)
            for leaf, index, amount in zip(self.leaves, choices, amounts, strict=True)
        ])  # fmt: skip

    def pack(self, given: Any) -> Array:
        """The env's nested actions side by side in its own units, [N, entries]."""
        arrays = [leaf.pick(given) for leaf in self.leaves]
        return np.hstack([x.reshape(len(x), -1) for x in arrays], dtype=self.dtype)

    def unpack(self, rows: Array) -> Any:
        """The env's nested actions, from rows that `pack` returned."""
        units = [leaf.units for leaf in self.leaves]
        pairs = zip(split_columns(rows, [len(x.low) for x in units]), units, strict=True)
        return self._nest([x.reshape(len(x), *own.shape).astype(own.dtype) for x, own in pairs])

    def _nest(self, arrays: list[Array]) -> Any:
        return _with_tuples(nest(zip((leaf.path for leaf in self.leaves), arrays, strict=True)))


Units = ActionUnits | NestedUnits


def join(actions: Actions, leaves: Sequence[ActionLeaf], reverted: Sequence[Array]) -> Array:
    """Join what each leaf's `units.revert` returned into the agent's actions."""
    pairs = list(zip(leaves, reverted, strict=True))
    indices = [values for leaf, values in pairs if leaf.counts]
    numbers = [values for leaf, values in pairs if not leaf.counts]
    if actions.is_mixed:
        indices = [actions.choices.encode(np.hstack(indices))]
    return np.hstack([*indices, *numbers]).reshape(-1, *actions.shape)


def _with_tuples(node: Any) -> Any:
    """A nested value in which dicts whose keys are positions have become tuples."""
    if not isinstance(node, Mapping):
        return node
    items = {key: _with_tuples(item) for key, item in node.items()}
    return tuple(items.values()) if 0 in items else items

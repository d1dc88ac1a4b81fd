"""The conversion between an env's own observations and actions and the agent's flat arrays."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from hrl.core import code
from hrl.core.batch import Observation
from hrl.core.config import Config
from hrl.core.errors import InputError, RunError
from hrl.core.spaces import Array, Layout, Leaf, Spec, value_under
from hrl.envs.contract.actions import pack_masks
from hrl.envs.contract.units import ActionLeaf, NestedUnits, Units
from hrl.envs.stacks import Entry, Listed, Misfit, Path, Stack, as_stack, required
from hrl.nets import frozen

GoalSource = tuple[float, ...] | tuple[str, ...] | str
Info = Mapping[str, Any]
WHOLE = "."
"""The source that stands for the whole observation."""
SUCCESS_KEYS = ("is_success", "success")


class Contract(Config):
    """Everything that a policy needs to act in an env. It is stored with the policy."""

    spec: Spec
    units: Units
    achieved_goal: GoalSource | None = None
    desired_goal: GoalSource | None = None
    action_mask: str | None = None
    from_data: bool = False
    """Whether the contract was derived from a dataset, with no env."""

    @functools.cached_property
    def action_leaves(self) -> tuple[ActionLeaf, ...]:
        """The arrays in the env's action. There is one, unless the action is a Dict or a Tuple."""
        if isinstance(self.units, NestedUnits):
            return self.units.leaves
        return (ActionLeaf(actions=self.spec.actions, units=self.units),)

    @functools.cached_property
    def goal_readers(self) -> tuple[Callable[[Any, Info], Any], ...]:
        """Functions from one (observation, info) to the achieved and the desired goal."""
        return reader(self.achieved_goal), reader(self.desired_goal)

    @functools.cached_property
    def exact_dtype(self) -> type[np.generic]:
        return np.uint8 if self.spec.goal.dtype is np.uint8 else np.float64

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed. Unlike `model_copy`, it drops cached values."""
        return type(self)(**{x: getattr(self, x) for x in type(self).model_fields} | changes)

    def read(
        self,
        observations: Stack | Sequence[Any],
        infos: Stack | Sequence[Info],
        last: tuple[Observation, Array] | None = None,
    ) -> tuple[Observation, Array]:
        """Flat copies of N observations and their goals.

        `last` is the previous result in the same episodes. It supplies the earlier frames of an
        image stack, and the goal if `info` does not repeat it.
        """
        return self.read_exactly(as_stack(observations), as_stack(infos), last)[:2]

    def read_exactly(
        self, observations: Stack, infos: Stack, last: tuple[Observation, Array] | None = None
    ) -> tuple[Observation, Array, Array, Array]:
        """What `read` returns, followed by both goals in the env's own precision."""
        spec = self.spec
        state = _packed(spec.state, spec.state.dtype, observations)
        pixels = _packed(spec.pixels, spec.pixels.dtype, observations)
        if last is not None and (frame := spec.pixels.size // spec.frames) < spec.pixels.size:
            pixels[:, :-frame] = last[0].pixels[:, frame:]
        masks = np.empty((len(state), 0), bool)
        if self.action_mask is not None:
            has, given = _entry(self.action_mask, observations, infos)
            given = given if has is None else [None]
            masks = pack_masks(given, spec.actions, self.units, self.action_mask)
        if not spec.goal.leaves:
            none = np.empty((len(state), 0), spec.goal.dtype)
            return Observation(state, pixels, none, masks), none, none, none
        achieved = self._goals(0, observations, infos, None)
        desired = self._goals(1, observations, infos, None if last is None else last[1])
        if spec.goal.is_text and isinstance(self.desired_goal, str):  # the env judges its own words
            achieved = np.where(successes(infos)[:, None] == 1, desired, achieved)
        seen = Observation(state, pixels, achieved.astype(spec.goal.dtype), masks)
        return seen, desired.astype(spec.goal.dtype), achieved, desired

    @functools.cached_property
    def goal_roots(self) -> list[Path | None]:
        """The paths to the achieved and the desired goal, or None if not in the observation."""
        return [
            () if x in (None, WHOLE) else tuple(str(x).split(".")) if keys_of(x) == [x] else None
            for x in (self.achieved_goal, self.desired_goal)
        ]

    def _goals(self, side: int, observations: Stack, infos: Stack, last: Array | None) -> Array:
        layout, count = self.spec.goal, len(observations)
        if (root := self.goal_roots[side]) is not None:
            return _packed(layout, self.exact_dtype, observations, root)
        source = (self.achieved_goal, self.desired_goal)[side]
        if isinstance(source, tuple) and not isinstance(source[0], str):
            return np.tile(np.array(source, float), (count, 1))
        if isinstance(source, str) and ":" in source:
            read = self.goal_readers[side]
            has, values = Listed([read(observations[i], {}) for i in range(count)]).entry(())
        elif isinstance(source, str):
            has, values = _entry(source, observations, infos)
        else:
            parts = [_entry(str(key), observations, infos) for key in source or ()]
            has, values = np.zeros(count, bool), []
            if all(part[0] is None for part in parts):
                has, values = None, np.hstack([np.reshape(x, (count, -1)) for _, x in parts])
        rows = np.empty((count, layout.size), self.exact_dtype)
        if has is not None and layout.is_text and side == 0:
            rows[:] = 0  # nothing was achieved
        elif has is not None:
            if last is None:
                raise InputError(f"the goal should be in {source}, but that is missing.")
            rows[:] = last
        if len(values):
            where = slice(None) if has is None else has
            _fill(rows, where, values, layout.leaves[0], (str(source),))
        return rows


def successes(infos: Stack, keys: Sequence[str] = SUCCESS_KEYS) -> Array:
    """1 or 0 where `info` reports success, and NaN elsewhere, [N]."""
    flags = np.full(len(infos), np.nan)
    for key in reversed(keys):
        has, values = infos.entry((key,))
        if not len(values):
            continue
        try:
            given = np.asarray(values, float).reshape(len(values), -1)
        except (TypeError, ValueError):
            given = np.array(np.nan)
        if np.isnan(given).any():
            raise RunError(f"the env gave NaN or no number in info[{key!r}]. Give True or False.")
        flags[slice(None) if has is None else has] = given.all(1)
    return flags


def _packed(layout: Layout, dtype: Any, stack: Stack, root: Path = ()) -> Array:
    rows, spans = np.empty((len(stack), layout.size), dtype), layout.spans
    for leaf, span in spans:
        path, where = root + leaf.path, (slice(None), span) if len(spans) > 1 else ...
        _fill(rows, where, required(stack, path), leaf, path)
    return rows


def _fill(rows: Array, where: Any, values: Any, leaf: Leaf, path: Path) -> None:
    try:
        numbers = frozen.encode(leaf, values) if leaf.encoder else np.asarray(values)
        rows[where] = numbers.reshape(len(values), leaf.size)
    except InputError:
        raise
    except (TypeError, ValueError):
        raise Misfit.of(path, leaf.given.shape, values) from None


def _entry(source: str, observations: Stack, infos: Stack) -> Entry:
    if source.startswith("info."):
        return infos.entry((source.removeprefix("info."),))
    return observations.entry(tuple(source.split(".")))


def keys_of(source: GoalSource | None) -> list[str]:
    """The observation keys that a goal source reads directly."""
    items = source if isinstance(source, tuple) else [source]
    texts = [x for x in items if isinstance(x, str) and x != WHOLE]
    return [x for x in texts if ":" not in x and not x.startswith("info.")]


def reader(source: GoalSource | None) -> Callable[[Any, Info], Any]:
    """A function that reads this source from one (observation, info)."""
    if source is None:
        return lambda observation, info: None
    if isinstance(source, tuple):
        if not isinstance(source[0], str):
            return lambda observation, info: np.array(source)
        readers = [reader(key) for key in source if isinstance(key, str)]
        return lambda o, info: np.concatenate([np.ravel(read(o, info)) for read in readers])
    if ":" in source:
        function = code.resolve(source)
        return lambda observation, info: function(observation)
    if source.startswith("info."):
        return lambda observation, info: info.get(source.removeprefix("info."))
    path = () if source == WHOLE else source.split(".")
    return lambda observation, info: value_under(path, observation)

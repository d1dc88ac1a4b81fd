"""An env's actions and masks, and the agent's."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from hrl.core.config import Config
from hrl.core.errors import InputError
from hrl.core.spaces import Actions, Array, Leaf


class ActionUnits(Config):
    """The env's action space. A discrete one has only a `low`, the first option of each choice."""

    low: tuple[float, ...]
    high: tuple[float, ...] = ()
    shape: tuple[int, ...] = ()
    dtype: str = "int64"

    @functools.cached_property
    def _limits(self) -> tuple[Array, Array]:
        return np.array(self.low), np.array(self.high)

    def convert(self, action: Array) -> Array:
        """From the agent's actions to the env's, with a batch axis in front."""
        if not self.high:
            return (action + self._limits[0]).astype(self.dtype).reshape(len(action), *self.shape)
        low, high = self._limits
        scaled = ((high + low) / 2 + (high - low) / 2 * action).clip(low, high)
        if np.dtype(self.dtype).kind != "f":
            scaled = scaled.round()
        return scaled.astype(self.dtype).reshape(len(action), *self.shape)

    def revert(self, given: Array) -> tuple[Array, Array]:
        """From the env's actions, (rows, entries), to the agent's, and which entries are amiss."""
        low, high = self._limits
        if not self.high:
            return (given - low).astype(np.int64), given != np.round(given)
        half = (high - low) / 2
        action = (given - (high + low) / 2) / np.where(half > 0, half, 1)
        return action.clip(-1, 1).astype(np.float32), np.abs(action) > 1 + 1e-4


def describe_actions(space: spaces.Space[Any], scale: float = 1.0) -> tuple[Actions, ActionUnits]:
    if scale != 1 and not isinstance(space, spaces.Box):
        raise InputError("task.action_scale needs continuous actions. Remove it.")
    if isinstance(space, spaces.Discrete):
        return Actions(size=int(space.n), discrete=True), ActionUnits(low=(int(space.start),))
    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(space.shape, 2), dtype=np.int8)
    if isinstance(space, spaces.MultiDiscrete):
        parts, first = (tuple(x.ravel().tolist()) for x in (space.nvec, space.start))
        units = ActionUnits(low=first, shape=space.shape, dtype=str(space.dtype))
        return Actions(size=sum(parts), discrete=True, parts=parts), units
    if not isinstance(space, spaces.Box):
        raise InputError(
            "actions must be Box, Discrete, MultiDiscrete or MultiBinary, not "
            f"{type(space).__name__}. Convert them in a wrapper."
        )
    if not space.is_bounded():
        raise InputError("the action space has infinite bounds. Give its Box finite ones.")
    unused = (space.high.astype(float) - space.low) * (1 - scale) / 2
    low, high = (tuple(x.ravel().tolist()) for x in (space.low + unused, space.high - unused))
    units = ActionUnits(low=low, high=high, shape=space.shape, dtype=str(space.dtype))
    return Actions(size=len(low)), units


def mask_source(
    named: str | None, actions: Actions, leaves: list[Leaf], info: Mapping[str, Any]
) -> str | None:
    if named == "auto":
        observed = any(leaf.is_under(["action_mask"]) for leaf in leaves)
        found = "action_mask" if observed else "info.action_mask" if "action_mask" in info else None
        return found if actions.discrete else None
    if named is not None and not actions.discrete:
        raise InputError("task.action_mask needs discrete actions. Remove it.")
    return named


def pack_masks(given: list[Any], actions: Actions, source: str) -> Array:
    """(rows, size). A choice with no option left, as at an episode's end, has them all."""
    masks = np.ones((len(given), actions.size), bool)
    for row, mask in enumerate(given):
        if mask is None:
            raise InputError(
                f"the mask should be in {source}, but that is missing. An env must "
                "give it on every step, and a loaded policy needs policy(observation, info)."
            )
        flat = np.hstack(mask) if isinstance(mask, tuple | list) else np.ravel(mask)
        if len(flat) != masks.shape[1]:
            raise InputError(
                f"the mask in {source} has {len(flat)} entries, but there are "
                f"{masks.shape[1]} options. Mend it, or set task.action_mask=null."
            )
        masks[row] = flat
    for choice in actions.split(masks):
        choice[~choice.any(1)] = True
    return masks

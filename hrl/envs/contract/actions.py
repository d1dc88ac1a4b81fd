"""An env's actions and masks, and the agent's."""

import functools
import itertools
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from hrl.core.arrays import cast, like
from hrl.core.config import Config
from hrl.core.errors import InputError
from hrl.core.spaces import Actions, Array, Leaf
from hrl.envs.config import TaskConfig
from hrl.envs.layers import layers
from hrl.envs.make import Env

UNBOUNDED = 1e30
"""A bound beyond this stands for none, as with the greatest float32."""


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
        """From the agent's actions to the env's, with a batch axis in front. Tensors stay such."""
        low = like(self._limits[0], action)
        if not self.high:
            return cast(action + low, self.dtype).reshape(len(action), *self.shape)
        high = like(self._limits[1], action)
        scaled = ((high + low) / 2 + (high - low) / 2 * action).clip(low, high)
        if np.dtype(self.dtype).kind != "f":
            scaled = scaled.round()
        return cast(scaled, self.dtype).reshape(len(action), *self.shape)

    def revert(self, given: Array) -> tuple[Array, Array]:
        """From the env's actions, (rows, entries), to the agent's, and which entries are amiss."""
        low, high = self._limits
        if not self.high:
            return (given - low).astype(np.int64), given != np.round(given)
        half = (high - low) / 2
        action = (given - (high + low) / 2) / np.where(half > 0, half, 1)
        return action.clip(-1, 1).astype(np.float32), np.abs(action) > 1 + 1e-4


def describe_actions(env: Env, task: TaskConfig) -> tuple[Actions, ActionUnits]:
    """The env's actions as the agent sees them, and how to convert those to the env's."""
    space, scale = env.action_space, task.action_scale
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
    least, most = _bounds(env, task.action_bounds)
    unused = (most - least) * (1 - scale) / 2
    low, high = (tuple(x.ravel().tolist()) for x in (least + unused, most - unused))
    units = ActionUnits(low=low, high=high, shape=space.shape, dtype=str(space.dtype))
    return Actions(size=len(low)), units


def _bounds(env: Env, given: tuple[float, float] | None) -> tuple[Array, Array]:
    """Where the space has none: those given, or those under a wrapper that only clips."""
    own = _limits(env.action_space)
    if not (missing := np.abs(own) > UNBOUNDED).any():
        return own[0], own[1]
    found = own
    if given is not None:
        found = np.reshape(given, (2, *[1] * (own.ndim - 1)))
    else:
        for outer, inner in itertools.pairwise(layers(env)):
            space = getattr(inner, "single_action_space", inner.action_space)
            if (
                isinstance(space, spaces.Box)
                and (np.abs(under := _limits(space)) < UNBOUNDED).all()
            ):
                found = under if under.shape == own.shape and _only_clips(outer, under) else own
                break
    low, high = np.where(missing, found, own)
    if np.abs([low, high]).max() > UNBOUNDED or (low >= high)[missing.any(0)].any():
        raise InputError(
            "the action space has infinite bounds. Give its Box finite ones, or name the range "
            "that the agent should use, lowest first, as in 'task.action_bounds=[-1, 1]'."
        )
    return low, high


def _limits(space: Any) -> Array:
    return np.array([space.low, space.high], float)


def _only_clips(wrapper: Any, limits: Array) -> bool:
    if isinstance(wrapper, gymnasium.ActionWrapper):
        return all(np.allclose(wrapper.action(x.copy()), x) for x in (*limits, limits.mean(0)))
    return isinstance(wrapper, gymnasium.wrappers.vector.ClipAction)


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


def pack_masks(given: Any, actions: Actions, source: str) -> Array:
    """A list or an array of N masks as [N, size].

    A choice with no option left, as at an episode's end, has them all.
    """
    if not isinstance(given, np.ndarray):
        if any(mask is None for mask in given):
            raise InputError(
                f"the mask should be in {source}, but that is missing. An env must "
                "give it on every step, and a loaded policy needs policy(observation, info)."
            )
        given = [np.hstack(x) if isinstance(x, tuple | list) else np.ravel(x) for x in given]
    sizes = {given[0].size} if isinstance(given, np.ndarray) else {len(x) for x in given}
    for size in sizes - {actions.size}:
        raise InputError(
            f"the mask in {source} has {size} entries, but there are "
            f"{actions.size} options. Mend it, or set task.action_mask=null."
        )
    masks = np.array(given, bool).reshape(len(given), actions.size)
    for choice in actions.split(masks):
        choice[~choice.any(1)] = True
    return masks

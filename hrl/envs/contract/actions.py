"""Describing an env's action space for the agent, and reading its action masks."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from hrl.core.errors import InputError
from hrl.core.spaces import Actions, Array, Leaf
from hrl.envs.config import TaskConfig
from hrl.envs.contract.units import ActionLeaf, ActionUnits, NestedUnits, Units
from hrl.envs.layers import layers
from hrl.envs.make import Env
from hrl.envs.stacks import Listed

ActionPath = tuple[int | str, ...]
UNBOUNDED = 1e30
"""A bound beyond this, such as the greatest float32, counts as no bound."""


def describe_actions(env: Env, task: TaskConfig) -> tuple[Actions, Units]:
    """The env's actions as the agent sees them, and how to convert those to the env's."""
    leaves = tuple(_leaf(env, path, part, task) for path, part in action_parts(env.action_space))
    if task.action_scale != 1 and all(leaf.counts for leaf in leaves):
        raise InputError("task.action_scale needs continuous actions. Remove it.")
    if not leaves[0].path:
        return leaves[0].actions, leaves[0].units
    nested = NestedUnits(leaves=leaves)
    return nested.actions, nested


def action_parts(space: Any, path: ActionPath = ()) -> Iterator[tuple[ActionPath, Any]]:
    """The innermost spaces of nested Dicts and Tuples in their own order, each with its path."""
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield path, space
        return
    name = f"the action {'.'.join(map(str, path))!r}" if path else "actions"
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        raise InputError(
            f"{name} must be Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of "
            f"them, not {type(space).__name__}. Convert that in a wrapper."
        )
    keys = list(space.keys()) if isinstance(space, spaces.Dict) else []
    if not len(space) or any(not isinstance(key, str) or "/" in key for key in keys):
        raise InputError(
            f"{name} must have at least one part, and keys that are text with no slash, but the "
            f"space is {space}. Change that in the env or in a wrapper."
        )
    inner: Any = space
    for key in keys or range(len(space)):
        yield from action_parts(inner[key], (*path, key))


def counts_of(space: Any) -> tuple[Array, Array]:
    """The first option and the number of options of each choice, each [choices]."""
    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(space.shape, 2))
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(space.start), np.ravel(counts)


def _leaf(env: Env, path: ActionPath, space: Any, task: TaskConfig) -> ActionLeaf:
    if isinstance(space, spaces.Box):
        least, most = _bounds(env, space, task.action_bounds)
        unused = (most - least) * (1 - task.action_scale) / 2
        low, high = (tuple(x.ravel().tolist()) for x in (least + unused, most - unused))
        units = ActionUnits(low=low, high=high, shape=space.shape, dtype=str(space.dtype))
        return ActionLeaf(path=path, actions=Actions(size=len(low)), units=units)
    first, parts = (tuple(x.tolist()) for x in counts_of(space))
    if isinstance(space, spaces.Discrete):
        actions, units = Actions(size=parts[0], discrete=True), ActionUnits(low=first)
    else:
        actions = Actions(size=sum(parts), discrete=True, parts=parts)
        units = ActionUnits(low=first, shape=space.shape, dtype=str(space.dtype))
    return ActionLeaf(path=path, actions=actions, units=units)


def _bounds(env: Env, box: Any, given: tuple[float, float] | None) -> tuple[Array, Array]:
    """A Box's bounds. Infinite ones become those `given`, or those under a wrapper that clips."""
    own = _limits(box)
    if not (missing := np.abs(own) > UNBOUNDED).any():
        return own[0], own[1]
    found = own
    if given is not None:
        found = np.reshape(given, (2, *[1] * (own.ndim - 1)))
    elif isinstance(env.action_space, spaces.Box):
        for outer, inner in itertools.pairwise(layers(env)):
            space = getattr(inner, "single_action_space", inner.action_space)
            if isinstance(space, spaces.Box) and np.abs(under := _limits(space)).max() < UNBOUNDED:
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
    """Where the action mask is: a key of the observation, `info.KEY`, or None for no mask."""
    if named == "auto":
        observed = any(leaf.is_under(["action_mask"]) for leaf in leaves)
        found = "action_mask" if observed else "info.action_mask" if "action_mask" in info else None
        return found if actions.options else None
    if named is not None and not actions.options:
        raise InputError("task.action_mask needs discrete actions. Remove it.")
    return named


def pack_masks(given: Any, actions: Actions, units: Units, source: str) -> Array:
    """Convert a list or an array of N masks to booleans, [N, options].

    If a mask forbids all options of a choice, as at an episode's end, all are allowed.
    """
    if not isinstance(given, np.ndarray):
        if any(mask is None for mask in given):
            raise InputError(
                f"the mask should be in {source}, but that is missing. An env must "
                "give it on every step, and a loaded policy needs policy(observation, info)."
            )
        given = [_flat_mask(mask, units, source) for mask in given]
    sizes = {given[0].size} if isinstance(given, np.ndarray) else {len(x) for x in given}
    for size in sizes - {actions.options}:
        raise InputError(
            f"the mask in {source} has {size} entries, but there are "
            f"{actions.options} options. Fix it, or set task.action_mask=null."
        )
    masks = np.array(given, bool).reshape(len(given), actions.options)
    for choice in actions.split(masks):
        choice[~choice.any(1)] = True
    return masks


def _flat_mask(mask: Any, units: Units, source: str) -> Array:
    """Flatten a mask that may be nested like the action. A choice that it omits is unmasked."""
    if not (isinstance(units, NestedUnits) and isinstance(mask, Mapping | tuple)):
        return np.hstack(mask) if isinstance(mask, tuple | list) else np.ravel(mask)
    choices = [leaf for leaf in units.leaves if leaf.counts]
    found = [Listed([mask]).entry(leaf.keys)[1] for leaf in choices]
    if not any(found):
        names = ", ".join(".".join(leaf.keys) for leaf in choices)
        raise InputError(
            f"the mask in {source} has none of the action's choices ({names}). Nest it as the "
            "action is, give it as one array, or set task.action_mask=null."
        )
    return np.hstack([
        _flat_mask(own[0], leaf.units, source) if own else np.ones(leaf.actions.size)
        for leaf, own in zip(choices, found, strict=True)
    ])  # fmt: skip

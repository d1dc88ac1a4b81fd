"""Calling an env's `compute_reward` and `compute_terminated` from outside its wrappers.

Wrappers forward these calls unchanged, even if they change goals or rewards. So goals are converted
back to the function's units, and reward wrappers are applied to its result.
"""

import contextlib
from collections.abc import Callable
from typing import Any
from unittest import mock

import gymnasium
import numpy as np

from hrl.core.spaces import Layout
from hrl.envs.adapters.vector import FirstOf
from hrl.envs.config import TaskFacts
from hrl.envs.layers import layers
from hrl.envs.make import Env
from hrl.envs.task.scorer import Step


def reward_layers(env: Env) -> list[Any]:
    """The layers from the outermost wrapper down to the one that implements `compute_reward`."""
    chain = [layer for layer in layers(env) if not isinstance(layer, FirstOf)]
    owners = [layer for layer in chain if hasattr(layer, "compute_reward")]
    while len(owners) > 1 and _only_forwards(*owners[:2]):
        del owners[0]
    return chain[: chain.index(owners[0]) + 1] if owners else chain


def to_env_units(facts: TaskFacts, layout: Layout) -> Callable[[Any], Any]:
    """A function that converts a goal, or a batch of goals, to the units of `compute_reward`."""
    if facts.goal_scale is None and facts.goal_shift is None:
        return lambda goal: goal
    scale = np.resize(facts.goal_scale or 1.0, layout.leaves[0].shape)
    shift = np.resize(facts.goal_shift or 0.0, layout.leaves[0].shape)
    return lambda goal: scale * goal + shift


def goal_function(
    env: Env, method: str, convert: Callable[[Any], Any]
) -> Callable[[Step], Any] | None:
    """The env's `method` as a function of a `Step`, or None if the env has no such method."""
    try:
        function = env.get_wrapper_attr(method)
    except AttributeError:
        return None
    wrappers = reward_layers(env)[-2::-1] if method == "compute_reward" else []
    changes = [x.reward for x in wrappers if isinstance(x, gymnasium.RewardWrapper)]

    def score(step: Step) -> Any:
        value = function(convert(step.achieved_goal), convert(step.goal), step.info)
        for change in changes:
            value = change(value)
        return value

    return score


def _only_forwards(outer: Any, inner: Any) -> bool:
    """Whether a wrapper's `compute_reward` only calls that of a layer under it."""
    if outer.compute_reward == inner.compute_reward:
        return True
    given = object(), object(), object()
    with contextlib.suppress(Exception), mock.patch.object(inner, "compute_reward", lambda *x: x):
        return bool(outer.compute_reward(*given) == given)
    return False

"""Reporting an env's own reward beside the one that its wrappers give the agent.

Wrappers such as `ClipReward` serve training, and scores should not depend on them. So the reward
is summed below them, and added to each step's `info`.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorRewardWrapper, VectorWrapper

from hrl.envs.layers import layers, package

OWN_REWARD = "<own reward>"
"""The key in `info`. It is missing where no wrapper can change the reward."""


def may_change_reward(wrapper: Any) -> bool:
    return _only_changes_reward(wrapper) or package(wrapper) != "gymnasium"


def track_own_reward(env: Any, base: Any) -> None:
    """Make `env.step` report the reward of `base`, which is `env` without the config's wrappers.

    Reward wrappers inside `base` are left out too. But a wrapper that has its own `compute_reward`
    defines the task, so the reward is never read below it.
    """
    chain, depth = layers(env), 0
    added = len(chain) - len(layers(base))
    for index, layer in enumerate(chain[:-1]):
        if _only_changes_reward(layer):
            depth = index + 1
        elif hasattr(layer, "compute_reward") and not hasattr(chain[-1], "compute_reward"):
            break
        elif index < added and may_change_reward(layer):
            depth = index + 1
    if depth:
        _report(env, chain[depth])


def track_own_rewards(vector: VectorEnv[Any, Any, Any]) -> None:
    """Make a `VectorEnv` report the rewards from below its own and its envs' reward wrappers."""
    outer = [x for x in layers(vector) if isinstance(x, VectorWrapper)]
    wrappers = [x for x in outer if _only_changes_reward(x)]
    if isinstance(inner := vector.unwrapped, SyncVectorEnv):
        for env in inner.envs:
            track_own_reward(env, env)
            if wrappers and not any(map(_only_changes_reward, layers(env))):
                _report(env, env)
    elif wrappers:
        _report(vector, wrappers[-1].env)


def _only_changes_reward(layer: Any) -> bool:
    is_normalizer = "return_rms" in vars(layer)
    return is_normalizer or isinstance(layer, gymnasium.RewardWrapper | VectorRewardWrapper)


def _report(outer: Any, inner: Any) -> None:
    """Patch both `step` methods. Another wrapper would move the layers that others have found."""
    rewards: list[Any] = []

    def inner_step(action: Any, step: Any = inner.step) -> Any:
        result = step(action)
        rewards.append(result[1] * 1.0)  # a copy, since a wrapper may change an array in place
        return result

    inner.step = inner_step

    def outer_step(action: Any, step: Any = outer.step) -> Any:
        rewards.clear()
        *results, info = step(action)
        total = sum(rewards) if isinstance(outer, VectorEnv) else float(np.sum(rewards))
        if isinstance(info.get("final_info"), dict):
            info = {**info, "final_info": {**info["final_info"], OWN_REWARD: total}}
        return *results, {**info, OWN_REWARD: total}

    outer.step = outer_step

"""A `VectorEnv` that looks like one env."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from hrl.envs.adapters.tensors import Bridge, on_host
from hrl.envs.stacks import copied, info_of, map_leaves, rows_of

FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")
"""Where an env that resets within its last step keeps that step's observation, in `info`."""


def final_key(info: Mapping[str, Any]) -> str | None:
    return next((key for key in FINAL_KEYS if key in info), None)


def declared_mode(vector: VectorEnv[Any, Any, Any]) -> AutoresetMode | None:
    """Return the autoreset mode that a `VectorEnv` declares. Its attribute overrides `metadata`."""
    mode = getattr(vector.unwrapped, "autoreset_mode", vector.metadata.get("autoreset_mode"))
    return None if mode is None else AutoresetMode(mode)


class FirstOf(gymnasium.Env[Any, Any]):
    """The first env of a `VectorEnv`, for probing and video. The others get the same actions."""

    def __init__(self, vector: VectorEnv[Any, Any, Any]) -> None:
        self.vector, self.metadata, self.render_mode = vector, vector.metadata, vector.render_mode
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.bridge = Bridge(vector)
        inner: Any = vector.unwrapped
        for name in ("compute_reward", "compute_terminated"):
            if hasattr(inner, name):
                setattr(self, name, self.bridge.goal_function(name))
            elif hasattr(inner, "call") and inner.call("has_wrapper_attr", name)[0]:
                setattr(self, name, lambda *values, name=name: inner.call(name, *values)[0])

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, infos = self.bridge.reset(seed, options)
        return copied(rows_of(observations, 0)), info_of(infos, 0)

    def step(self, action: Any) -> Any:
        actions = map_leaves(lambda x: np.stack([x] * self.vector.num_envs), action)
        observations, *results, infos = self.bridge.on_host(self.bridge.step(actions))
        step = copied((rows_of(observations, 0), *(x[0] for x in results), info_of(infos, 0)))
        ended = np.logical_or(*results[1:]).ravel()
        if ended.any() and not ended[0] and declared_mode(self.vector) == AutoresetMode.DISABLED:
            self.bridge.reset(None, {"reset_mask": ended})
        return step

    def render(self) -> Any:
        if isinstance(self.vector, SyncVectorEnv):  # it would render every env
            return self.vector.envs[0].render()
        frames = self.vector.render()
        return on_host(frames[0]) if frames is not None and len(frames) else None

    def close(self) -> None:
        self.vector.close()

"""An adapter that makes MiniGrid's envs report success."""

from typing import Any

import gymnasium

from hrl.envs.layers import layers


def is_plain_minigrid(env: gymnasium.Env[Any, Any]) -> bool:
    """Whether `env` is a MiniGrid env with no wrapper that could change its reward."""
    *wrappers, inner = (type(layer).__module__ for layer in layers(env))
    return inner.startswith("minigrid.") and set(wrappers) <= {"gymnasium.wrappers.common"}


class MiniGrid(gymnasium.Wrapper[Any, Any, Any, Any]):
    """MiniGrid gives a positive reward only on the step that completes the mission."""

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        done = bool(terminated and float(reward) > 0)
        return observation, reward, terminated, truncated, {**info, "is_success": done}

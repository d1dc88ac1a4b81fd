"""Sending the parts of an observation that are not arrays, such as text, from a worker."""

from typing import Any

import gymnasium
from gymnasium import spaces

ARRAYS = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
_ASIDE = "<aside>"


class TextInInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Moves an observation's text into `info` and leaves a 0, as workers share only arrays."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.observation_space = arrays_only(env.observation_space)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._split(*self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        observation, *results, info = self.env.step(action)
        observation, info = self._split(observation, info)
        return observation, *results, info

    def _split(self, observation: Any, info: Any) -> tuple[Any, Any]:
        aside: list[Any] = []

        def put_aside(value: Any) -> int:
            aside.append(value)
            return 0

        observation = _map_text(self.env.observation_space, observation, put_aside)
        return observation, {**info, _ASIDE: aside}


def arrays_only(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """Return the space after `TextInInfo`. Keys keep their order, which shared memory follows."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, arrays_only(item)) for key, item in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([arrays_only(item) for item in space.spaces])
    return space if isinstance(space, ARRAYS) else spaces.Discrete(1)


def restore_text(space: spaces.Space[Any], result: tuple[Any, ...]) -> tuple[Any, ...]:
    """Undo `TextInInfo` in the result of a `reset` or a `step`."""
    if _ASIDE not in result[-1]:
        return result
    aside = iter(result[-1][_ASIDE])
    return _map_text(space, result[0], lambda _: next(aside)), *result[1:]


def _map_text(space: spaces.Space[Any], value: Any, function: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _map_text(item, value[key], function) for key, item in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_map_text(item, value[i], function) for i, item in enumerate(space.spaces))
    return value if isinstance(space, ARRAYS) else function(value)

"""Observations with parts that are no arrays, such as text, on their way from a worker."""

from typing import Any

import gymnasium
from gymnasium import spaces

ARRAYS = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
_ASIDE = "<aside>"


class TextInInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Moves those parts into `info`, and leaves a 0 for each, since workers share only arrays."""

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

        observation = _swapped(self.env.observation_space, observation, put_aside)
        return observation, {**info, _ASIDE: aside}


def arrays_only(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """The space of what `TextInInfo` leaves. Keys keep their order, which shared memory follows."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, arrays_only(item)) for key, item in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([arrays_only(item) for item in space.spaces])
    return space if isinstance(space, ARRAYS) else spaces.Discrete(1)


def rejoined(space: spaces.Space[Any], result: Any) -> Any:
    """A `Start` or a `Stepped` as it was before `TextInInfo`."""
    if _ASIDE not in result.info:
        return result
    aside = iter(result.info[_ASIDE])
    return result._replace(observation=_swapped(space, result.observation, lambda _: next(aside)))


def _swapped(space: spaces.Space[Any], value: Any, swap: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _swapped(item, value[key], swap) for key, item in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_swapped(item, value[i], swap) for i, item in enumerate(space.spaces))
    return value if isinstance(space, ARRAYS) else swap(value)

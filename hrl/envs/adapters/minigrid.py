"""An adapter that makes MiniGrid's envs report success, and words for what a step achieved."""

import contextlib
import io
import re
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from hrl.envs.layers import layers

COLOURS = ("red", "green", "blue", "purple", "yellow", "grey")
THINGS = {4: "door", 5: "key", 6: "ball", 7: "box"}
AGENT, OPEN = 10, 0
AHEAD = ((1, 0), (0, 1), (-1, 0), (0, -1))
"""The step to the cell in front, for each direction."""
VERBS = {"go to": "go to", "open": "open", "pick up": "pick up"} | dict.fromkeys(
    ("get", "go get", "fetch", "go fetch", "you must fetch"), "pick up"
)
_SIMPLE = re.compile(rf"({'|'.join(VERBS)}) (a|the) (\w+ )?(door|key|ball|box|object)")


def is_plain_minigrid(env: gymnasium.Env[Any, Any]) -> bool:
    """Whether `env` is a MiniGrid env with no wrapper that could change its reward."""
    *wrappers, inner = (type(layer).__module__ for layer in layers(env))
    return inner.startswith("minigrid.") and set(wrappers) <= {"gymnasium.wrappers.common"}


class MiniGrid(gymnasium.Wrapper[Any, Any, Any, Any]):
    """MiniGrid gives a positive reward only on the step that completes the mission."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        with contextlib.redirect_stdout(io.StringIO()):  # BabyAI prints each layout it rejects
            return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        done = bool(terminated and float(reward) > 0)
        return observation, reward, terminated, truncated, {**info, "is_success": done}


def describer(env: gymnasium.Env[Any, Any]) -> str | None:
    """Name the function that says what a step achieved, if `env` shows MiniGrid's grid of ids."""
    inner: Any = env.unwrapped
    if not type(inner).__module__.startswith("minigrid."):
        return None
    image = getattr(env.observation_space, "spaces", {}).get("image")
    grids = (inner.agent_view_size, inner.agent_view_size, 3), (inner.width, inner.height, 3)
    if image is None or image.shape not in grids:
        return None
    needs_done = type(inner).__name__ in ("GoToDoorEnv", "GoToObjectEnv")
    return f"{__name__}:{'nothing' if needs_done else 'like_mission'}"


def achieved(observation: Mapping[str, Any]) -> str | None:
    """Say what the agent has done: opened or gone to what it faces, or else picked something up."""
    return next(
        (f"{verb} the {colour} {thing}" for verb, colour, thing in _facts(observation)), None
    )


def like_mission(observation: Mapping[str, Any]) -> str | None:
    """Say what the agent has done, in the form of its mission if that has one verb and one object.

    For "go to a red ball" it may be "go to a blue key", and for "pick up the ball", "pick up the
    key". For any other mission it is `achieved`.
    """
    if (form := _SIMPLE.fullmatch(observation["mission"])) is None:
        return achieved(observation)
    wording, article, has_colour, noun = form.groups()
    for verb, colour, thing in _facts(observation):
        if verb == VERBS[wording]:
            thing = noun if noun == "object" else thing
            return " ".join(filter(None, (wording, article, has_colour and colour, thing)))
    return None


def nothing(observation: Mapping[str, Any]) -> None:
    """Say nothing, in envs where success takes the action `done`, which no observation shows."""


def _facts(observation: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    """Yield the verb, colour and thing of each instruction that the observation fulfils."""
    grid = observation["image"]
    if (is_agent := grid[:, :, 0] == AGENT).any():  # the whole grid, which hides what is carried
        x, y = np.argwhere(is_agent)[0] + AHEAD[observation["direction"]]
        cells = {"go to": grid[x, y]}
    else:
        cells = {"go to": grid[len(grid) // 2, -2], "pick up": grid[len(grid) // 2, -1]}
    for verb, (kind, colour, state) in cells.items():
        if thing := THINGS.get(int(kind)):
            if thing == "door" and state == OPEN:
                yield "open", COLOURS[colour], thing
            yield verb, COLOURS[colour], thing

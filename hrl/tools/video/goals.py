"""The goal that a video shows: the env's own, or one that the user gives."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import PIL.Image

from hrl.core.errors import InputError, describe
from hrl.core.spaces import Array, Leaf
from hrl.envs.make import Env
from hrl.envs.pool import EnvStep
from hrl.envs.task.env_task import EnvTask
from hrl.nets import frozen

SEARCHED_EPISODES = 100
PICTURES = (".png", ".jpg", ".jpeg")


class FilmedGoal:
    """Describes each step's goal. With `given`, the policy gets that goal in place of the env's.

    The env still ends episodes by its own goal, and so cannot say whether another is reached.
    """

    def __init__(self, task: EnvTask, given: Sequence[str] = ()) -> None:
        self._task, self.contract, self._given = task, task.contract, None
        self._layout = layout = task.contract.spec.goal
        self._shown = [x for x in layout.leaves if x.given.is_image and not x.classes]
        self.is_numbers = bool(layout.size) and not (layout.is_text or self._shown)
        if not given:
            return
        if len(given) != len(layout.leaves):
            keys = ", ".join(x.name for x in layout.leaves)
            has = f"the parts {keys}" if len(layout.leaves) > 1 else "one part"
            raise InputError(
                f"--goal: this policy's goal has {has}. Give --goal once for each, in that order."
                if layout.size
                else "--goal: this policy takes no goal."
            )
        self._given = {x.path: _read(x.given, y) for x, y in zip(layout.leaves, given, strict=True)}
        parts = [(x, [self._given[x.path]]) for x in layout.leaves]
        self._row = np.hstack(
            [np.ravel(frozen.encode(*x) if x[0].encoder else x[1]) for x in parts]
        )
        self.contract = task.contract.replace(desired_goal=tuple(self._row.astype(float).tolist()))

    def fitted(self, env: Env) -> Env:
        """Wrap the env to film. For a given sentence, it starts the episodes that suit it best."""

        def distance(observation: Any, info: Any) -> float:
            own = self._task.contract.read([observation], [info])[1][0]
            return float(np.linalg.norm(own - self._row))

        searches = self._given is not None and self._layout.is_text
        if searches or (not self.is_numbers and self._task.contract.goal_roots[1] is None):
            env = self._starts = _Starts(env, distance if searches else None)
        return env

    def successes(self, step: EnvStep) -> Array:
        """1 or 0 for each step, or NaN where that is unknown, [N]."""
        if self._given is None or (self._layout.is_text and self._own(step) == self._given[()]):
            return self._task.successes(step)
        if self.is_numbers and self._task.radius:
            return 1.0 * self._task.near(step.exact_achieved, step.exact_goal)
        return np.full(len(step.lanes), np.nan)

    def lines(self, step: EnvStep) -> list[str]:
        """The goal in words, if it is a sentence."""
        if not self._layout.is_text:
            return []
        if self._given is None:
            return [f"goal: {self._own(step)}"]
        return [f"goal: {self._given[()]}", f"the env's own: {self._own(step)}"]

    def pictures(self, step: EnvStep) -> list[Array]:
        """The goal's pictures, each [channels, height, width]."""
        if not self._shown:
            return []
        own = self._own(step)
        images = [x.pick(own) if self._given is None else self._given[x.path] for x in self._shown]
        pairs = zip(self._shown, images, strict=True)
        return [x.given.planes(np.reshape(image, (1, -1)))[0] for x, image in pairs]

    def _own(self, step: EnvStep) -> Any:
        """The env's goal as it gave it. Some envs give it only at a reset."""
        read = self._task.contract.goal_readers[1]
        own = read(step.raw_observation(0), step.infos[0])
        return read(*self._starts.latest) if own is None else own


class _Starts(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps the latest reset's result. With `distance`, it takes the nearest of several starts."""

    def __init__(self, env: Env, distance: Callable[[Any, Any], float] | None) -> None:
        super().__init__(env)
        self._distance = distance

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if (distance := self._distance) is not None:
            seeds = np.random.default_rng(seed).integers(2**31, size=SEARCHED_EPISODES).tolist()
            seed = min(seeds, key=lambda x: distance(*self.env.reset(seed=x, options=options)))
        self.latest = self.env.reset(seed=seed, options=options)
        return self.latest


def _read(leaf: Leaf, text: str) -> Any:
    """One part of a goal as the env would give it, from a sentence, a picture's file or numbers."""
    if leaf.is_text:
        if not text.strip() or (text.lower().endswith(PICTURES) and Path(text).is_file()):
            raise InputError("--goal: this policy's goal is a sentence. Give one.")
        return text
    if leaf.is_image and not leaf.classes:
        return _picture(leaf, Path(text).expanduser())
    with contextlib.suppress(ValueError):
        numbers = np.array(text.strip("[]").replace(",", " ").split(), float)
        if len(numbers) == leaf.size and np.isfinite(numbers).all():
            return numbers
    raise InputError(f"--goal: this policy's goal is {leaf.size} numbers, and not {text!r:.60}.")


def _picture(leaf: Leaf, path: Path) -> Array:
    """The picture in a file, in the shape and the range of `leaf`."""
    channels, height, width = leaf.planes(np.zeros((1, leaf.size))).shape[1:]
    if (mode := {1: "L", 3: "RGB", 4: "RGBA"}.get(channels)) is None:
        raise InputError(f"--goal: this policy's goal has {channels} channels, and no picture has.")
    try:
        with PIL.Image.open(path) as image:
            pixels = np.atleast_3d(np.asarray(image.convert(mode).resize((width, height))))
    except (OSError, ValueError) as error:
        raise InputError(
            f"--goal: this policy's goal is a picture, and {path} is none ({describe(error)})."
        ) from None
    pixels = pixels if leaf.has_channels_last else pixels.transpose(2, 0, 1)
    return (pixels.reshape(leaf.shape) * (leaf.top / 255)).astype(leaf.dtype)

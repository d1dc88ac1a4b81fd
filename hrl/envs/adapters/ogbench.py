"""An adapter that makes OGBench's envs regular goal envs. Their observations are unchanged."""

import contextlib
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from hrl.core.spaces import Array

_IDS = re.compile(
    r"(visual-)?(pointmaze|antmaze|humanoidmaze|antsoccer|cube|scene|puzzle|powderworld)(-.+)?-v\d+"
)
VIDEO_SIZE = 480
ARM_ENTRIES = 19
"""An observation begins with this many entries for the arm. Those of the objects follow."""


def is_id(name: str) -> bool:
    return bool(_IDS.fullmatch(name.removeprefix("ogbench:")))


def is_ogbench(env: gymnasium.Env[Any, Any]) -> bool:
    return type(env.unwrapped).__module__.startswith("ogbench.")


def hide_warnings() -> None:
    """OGBench's arms warn at every use of their action space, and on import with no display."""
    warnings.filterwarnings("ignore", ".*Box (low|high)'s precision lowered")
    warnings.filterwarnings("ignore", ".*The DISPLAY environment variable is missing")


def position(observation: Array) -> Array:
    """Return a maze's oracle goal: the ant's or the point's x and y."""
    return observation[:2]


def ball(observation: Array) -> Array:
    return observation[15:17]


def cubes(observation: Array) -> Array:
    return observation[ARM_ENTRIES:].reshape(-1, 9)[:, :3].ravel()


def buttons(observation: Array) -> Array:
    return observation[ARM_ENTRIES + 1 :: 4]


def scene(observation: Array) -> Array:
    """The cube's position, the two buttons, the drawer and the window."""
    return observation[[19, 20, 21, 29, 33, 36, 38]]


def _oracle_goals(inner: Any) -> tuple[Callable[[Array], Array], list[tuple[str, int, float]]]:
    """The function that gives an env's oracle goal, and each object's name, size and tolerance."""
    if hasattr(inner, "maze_map"):
        read = ball if hasattr(inner, "get_agent_ball_xy") else position
        return read, [(read.__name__, 2, inner._goal_tol)]
    if hasattr(inner, "_target_drawer_pos"):  # 4 cm, in each entry's own scale
        locks = [("drawer's button", 1, 0.5), ("window's button", 1, 0.5)]
        return scene, [("cube", 3, 0.4), *locks, ("drawer", 1, 0.72), ("window", 1, 0.6)]
    if hasattr(inner, "_num_cubes"):
        return cubes, [(f"cube {x}", 3, 0.4) for x in range(inner._num_cubes)]
    return buttons, [(str(x), 1, 0.5) for x in range(inner._num_buttons)]


class OGBench(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Takes the goal from `info` at reset, and makes a seed repeat an episode.

    In a maze, and with oracle goals, a hindsight goal is reached by the env's own test. Otherwise
    it is reached only when the observation equals it, as in OGBench's baselines.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        inner: Any = env.unwrapped
        self.is_maze = hasattr(inner, "maze_map") and not hasattr(inner, "get_agent_ball_xy")
        is_state = len(env.observation_space.shape or ()) == 1
        self.shows_position = self.is_maze and is_state
        self._stream, self._actions = np.random.MT19937(), inner.action_space
        self.metadata = dict(env.metadata)
        ends = getattr(inner, "_terminate_at_goal", True)
        is_oracle = getattr(inner, "_use_oracle_rep", False)
        self._objects: list[tuple[str, int, float]] = []
        if is_state and (is_oracle or self.is_maze):
            read, self._objects = _oracle_goals(inner)
        if is_oracle:  # only for videos and listings
            self.metadata["goal_names"] = [x for x, size, _ in self._objects for _ in range(size)]
        if getattr(inner, "_reward_task_id", None) is None and (is_state or not is_oracle):
            achieved = f"{__name__}:{read.__name__}" if is_oracle else "."
            self.metadata["goals"] = {"achieved_goal": achieved, "desired_goal": "info.goal"}
            self.compute_reward = lambda a, b, info: self._reached(a, b) * 1.0
            self.compute_terminated = lambda a, b, info: self._reached(a, b) & ends
        if hasattr(inner, "maze_map"):
            Path(inner.fullpath).unlink(missing_ok=True)  # mazes leave this file behind
            centres = np.array([inner.ij_to_xy(cell) for cell in np.argwhere(inner.maze_map == 1)])
            inner.walls = centres[:, None] + np.array([[-0.5], [0.5]]) * inner._maze_unit

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        inner: Any = self.unwrapped
        if seed is not None:
            self._stream = np.random.MT19937(seed)
            self._actions.seed(seed)
        with self.own_stream(), self._one_action_space():
            observation, info = self.env.reset(seed=seed, options=options)
        if hasattr(inner, "maze_map"):
            info |= {"qpos": inner.data.qpos.copy(), "qvel": inner.data.qvel.copy()}
        return observation, info

    def step(self, action: Any) -> Any:
        with self.own_stream():
            return self.env.step(action)

    def _reached(self, achieved: Array, goal: Array) -> Any:
        if self._objects:
            _, sizes, tolerances = zip(*self._objects, strict=True)
            squares = np.square(achieved - goal)[..., : sum(sizes)]
            gaps = np.add.reduceat(squares, np.cumsum(sizes) - sizes, -1)
            return (np.sqrt(gaps) <= tolerances).all(-1)
        shape = self.observation_space.shape or ()
        rows = achieved.shape[: achieved.ndim - len(shape)]
        return np.asarray(achieved.reshape(*rows, -1) == goal.reshape(*rows, -1)).all(-1)

    @contextlib.contextmanager
    def own_stream(self) -> Iterator[None]:
        """Swap in this env's generator for NumPy's global one, from which OGBench draws."""
        shared: Any = np.random
        others = shared.get_bit_generator()
        shared.set_bit_generator(self._stream)
        try:
            yield
        finally:
            shared.set_bit_generator(others)

    @contextlib.contextmanager
    def _one_action_space(self) -> Iterator[None]:
        """Fix the action space. A reset samples it, and the arms build a new one at each use."""
        inner, usual = self.unwrapped, type(self.unwrapped)
        own = {"action_space": self._actions, "__module__": usual.__module__}
        inner.__class__ = type(usual.__name__, (usual,), own)
        try:
            yield
        finally:
            inner.__class__ = usual

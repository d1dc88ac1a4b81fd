"""A point in a maze of walls, after the maze of the MEGA paper (arXiv 2007.02832)."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from PIL import Image, ImageDraw

from hrl.core.spaces import Array
from hrl.envs.builtin.maze_plan import MazePlan

SPEED, RADIUS, JITTER, PIXELS = 0.95, 0.15, 0.25, 480


class WallMaze(gymnasium.Env[Any, Any]):
    """A step moves up to 0.95 of a cell along each axis, and gives -1 unless it ends at the goal.

    Args:
        size: Cells along each side of a generated maze. The start is its lower left corner.
        distance: How many cells along the path the goal is. By default 22, or the most there are.
        maze_seed: Which maze is generated.
        drawing: A maze as text, in place of a generated one.
        length: Steps in an episode. By default two for each cell of the path and six, at least 50.
        end_at_goal: Whether reaching the goal ends the episode.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self,
        size: int = 10,
        distance: int | None = None,
        maze_seed: int = 0,
        drawing: str | None = None,
        length: int | None = None,
        end_at_goal: bool = False,
        render_mode: str | None = None,
    ) -> None:
        limits = [("size", size, 2), ("distance", distance, 1), ("length", length, 1)]
        for name, value, least in limits:
            if value is not None and (not isinstance(value, int) or value < least):
                raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}")
        if drawing is None:
            default = 22 if size >= 6 else None
            self.plan = MazePlan.generated(size, distance or default, maze_seed)
        else:
            self.plan = MazePlan.drawn(drawing)
        self.walls = self.plan.walls
        self.length = length or max(2 * self.plan.distance + 6, 50)
        self.end_at_goal, self.render_mode = end_at_goal, render_mode
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)
        self.place = place = spaces.Box(-1, self.plan.extent.max() + 1, (2,), np.float64)
        self.observation_space = spaces.Dict(
            observation=place, achieved_goal=place, desired_goal=place
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Array], dict[str, Any]]:
        super().reset(seed=seed)
        self._point, self._goal = self.places(self.np_random, 1)[:, 0]
        self._steps = 0
        return _observed(self._point, self._goal), {}

    def step(self, action: Array) -> tuple[dict[str, Array], float, bool, bool, dict[str, Any]]:
        self._point = self.plan.move(self._point, SPEED * np.asarray(action).clip(-1, 1))
        self._steps += 1
        there = bool(_reached(self._point, self._goal))
        ended, cut = there and self.end_at_goal, self._steps >= self.length
        return _observed(self._point, self._goal), there - 1.0, ended, cut, {"success": there}

    def places(self, rng: np.random.Generator, count: int) -> Array:
        """Random starts and goals, each within its cell, [2, count, 2]."""
        centres = np.array([[self.plan.start], [self.plan.goal]])
        return centres + rng.uniform(-JITTER, JITTER, (2, count, 2))

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return _reached(achieved_goal, desired_goal) - 1.0

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return _reached(achieved_goal, desired_goal) & self.end_at_goal

    def render(self) -> Any:
        return self.draw(self._point, self._goal)

    def draw(self, point: Array, goal: Array) -> Array:
        image = Image.new("RGB", (PIXELS, PIXELS), (245, 245, 240))
        canvas = ImageDraw.Draw(image)
        for (left, bottom), (right, top) in self.pixels(self.walls):
            canvas.rectangle((left, top, right, bottom), (110, 110, 120))
        canvas.circle(self.pixels(goal), max(RADIUS * self._scale, 5), (220, 50, 50))
        canvas.circle(self.pixels(point), max(0.1 * self._scale, 4), (30, 160, 70))
        return np.asarray(image)

    def pixels(self, places: Array) -> Any:
        """Where places, [..., 2], lie in the picture."""
        offsets = (places - self.plan.extent / 2) * self._scale * [1, -1]
        return (offsets + np.array([0.5, 0.525]) * PIXELS).tolist()

    @property
    def _scale(self) -> float:
        return PIXELS / (self.plan.extent.max() * 1.1 + 2)


class WallMazes(VectorEnv[Any, Any, Any]):
    """Many points in one maze, stepped in one call. It takes the arguments of `WallMaze`."""

    metadata = {**WallMaze.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, num_envs: int = 1, **settings: Any) -> None:
        self.maze, self.num_envs = WallMaze(**settings), num_envs
        self.render_mode = self.maze.render_mode
        self.single_action_space = self.maze.action_space
        self.single_observation_space = self.maze.observation_space
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Array], dict[str, Any]]:
        super().reset(seed=seed)
        self._points, self._goals = self.maze.places(self.np_random, self.num_envs)
        self._steps, self._over = np.zeros(self.num_envs, int), np.zeros(self.num_envs, bool)
        return _observed(self._points, self._goals), {}

    def step(self, actions: Array) -> tuple[dict[str, Array], Array, Array, Array, dict[str, Any]]:
        maze, fresh = self.maze, self._over
        self._points = maze.plan.move(self._points, SPEED * np.asarray(actions).clip(-1, 1))
        self._steps = np.where(fresh, 0, self._steps + 1)
        if fresh.any():
            self._points[fresh], self._goals[fresh] = maze.places(self.np_random, fresh.sum())
        there = _reached(self._points, self._goals)
        ended, cut = there & maze.end_at_goal, self._steps >= maze.length
        self._over = ended | cut
        info = {"success": there, "_success": ~fresh}
        return _observed(self._points, self._goals), (there | fresh) - 1.0, ended, cut, info

    def render(self) -> Any:
        return tuple(map(self.maze.draw, self._points, self._goals))


def _reached(point: Array, goal: Array) -> Array:
    return np.square(point - goal).sum(-1) <= RADIUS**2


def _observed(point: Array, goal: Array) -> dict[str, Array]:
    return {"observation": point.copy(), "achieved_goal": point.copy(), "desired_goal": goal.copy()}

"""The wall maze, seen only as small images."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from hrl.core.spaces import Array
from hrl.envs.builtin.wall_maze import WallMaze

WALL_SHADE, BLUR = 80, 0.4


class ImageMaze(gymnasium.Env[Any, Any]):
    """`WallMaze`, in which the observation and the goal are grey images of the maze and the point.

    Its moves, rewards and success are those of that maze. It has no `compute_reward`.

    Args:
        size: Cells along each side.
        pixels: Pixels along each side of a cell.
        settings: Other arguments of `WallMaze`.
    """

    metadata = WallMaze.metadata

    def __init__(
        self, size: int = 5, pixels: int = 3, render_mode: str | None = None, **settings: Any
    ) -> None:
        if not isinstance(pixels, int) or not 2 <= pixels <= 16:
            raise ValueError(f"pixels must be a whole number from 2 to 16, not {pixels!r}")
        self.maze, self.render_mode = WallMaze(size, **settings), render_mode
        x, y = (np.arange((n + 1) * pixels + 1) / pixels - 0.5 for n in self.maze.plan.extent)
        self._centres = np.stack(np.meshgrid(x, y[::-1]), -1)
        low, high = self.maze.walls.swapaxes(0, 1)[:, :, None, None]
        in_wall = ((low <= self._centres) & (self._centres <= high)).all(-1).any(0)
        self._walls = WALL_SHADE * in_wall
        image = spaces.Box(0, 255, in_wall.shape, np.uint8)
        self.action_space = self.maze.action_space
        self.observation_space = spaces.Dict(
            observation=image, achieved_goal=image, desired_goal=image
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Array], dict[str, Any]]:
        super().reset(seed=seed)
        places, info = self.maze.reset(seed=seed)
        self._goal = self._image(places["desired_goal"])
        return self._observed(places), info

    def step(self, action: Array) -> tuple[dict[str, Array], float, bool, bool, dict[str, Any]]:
        places, reward, ended, cut, info = self.maze.step(action)
        return self._observed(places), reward, ended, cut, info

    def render(self) -> Any:
        return self.maze.render()

    def _observed(self, places: dict[str, Array]) -> dict[str, Array]:
        seen = self._image(places["observation"])
        return {
            "observation": seen,
            "achieved_goal": seen.copy(),
            "desired_goal": self._goal.copy(),
        }

    def _image(self, point: Array) -> Array:
        """The point is a soft spot, which shows where it is to less than a pixel."""
        spot = np.exp(-np.square(self._centres - point).sum(-1) / (2 * BLUR**2))
        return (self._walls + (255 - WALL_SHADE) * spot).round().astype(np.uint8)

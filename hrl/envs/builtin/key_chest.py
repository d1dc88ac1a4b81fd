"""A maze with two tasks in order: fetch a key, and then go through its door to a chest."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from PIL import Image, ImageDraw

from hrl.core.spaces import Array
from hrl.envs.builtin.wall_maze import WallMaze

DRAWING = """
#############
#K..#.....#G#
###.#.###.#.#
#...#.#...#.#
#.###.#.#.#.#
#.....#.#.#.#
#######.###.#
#.......#...#
#.#######.###
#....S..D...#
#############
"""
SPEED, RADIUS, GOLD = 0.3, 0.4, (225, 170, 30)


class KeyChest(gymnasium.Env[Any, Any]):
    """The door beside the start is a wall until the point has touched the key, which is far away.

    The observation is x, y and whether the key is held. Goals are x and y alone. A step moves up to
    0.3 of a cell along each axis, and its reward is -1 unless it ends within 0.4 of the chest.
    Reaching the chest ends the episode.

    Args:
        drawing: A maze as for `WallMaze`, with one `K` on a cell and one `D` between two.
        length: The most steps in an episode.
    """

    metadata = WallMaze.metadata

    def __init__(
        self, drawing: str = DRAWING, length: int = 300, render_mode: str | None = None
    ) -> None:
        text = drawing.upper()
        if text.count("K") != 1 or text.count("D") != 1:
            raise ValueError("the drawing needs one K, the key, and one D, the door")
        self.maze = WallMaze(drawing=text.translate(str.maketrans("KD", "..")), length=length)
        try:  # the path to the key, with the door shut
            self.shut = WallMaze(drawing=text.translate(str.maketrans("GKD", ".G#"))).plan
        except ValueError as error:
            raise ValueError(f"with the door shut and K in the place of G, {error}") from None
        self.walls, self.render_mode = self.maze.walls, render_mode
        self.action_space, place = self.maze.action_space, self.maze.place
        seen = spaces.Box(np.append(place.low, 0), np.append(place.high, 1), dtype=np.float64)
        self.observation_space = spaces.Dict(
            observation=seen, achieved_goal=place, desired_goal=place
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Array], dict[str, Any]]:
        super().reset(seed=seed)
        self._point, self._chest = self.maze.places(self.np_random, 1)[:, 0]
        self._steps, self._has_key = 0, False
        return self._observed(), {}

    def step(self, action: Array) -> tuple[dict[str, Array], float, bool, bool, dict[str, Any]]:
        plan = self.maze.plan if self._has_key else self.shut
        self._point = plan.move(self._point, SPEED * np.asarray(action).clip(-1, 1))
        self._has_key |= bool(_near(self._point, self.shut.goal))
        self._steps += 1
        won, cut = bool(_near(self._point, self._chest)), self._steps >= self.maze.length
        return self._observed(), won - 1.0, won, cut, {"success": won, "key": self._has_key}

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return _near(achieved_goal, desired_goal) - 1.0

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return _near(achieved_goal, desired_goal)

    def render(self) -> Any:
        image = Image.fromarray(self.maze.draw(self._point, self._chest))
        if not self._has_key:
            canvas, walls = ImageDraw.Draw(image), self.shut.walls
            (door,) = walls[~(walls[:, None] == self.walls).all((2, 3)).any(1)]
            (left, bottom), (right, top) = self.maze.pixels(door)
            canvas.rectangle((left, top, right, bottom), GOLD)
            canvas.regular_polygon((self.maze.pixels(self.shut.goal), 11), 4, 45, GOLD)
        return np.asarray(image)

    def _observed(self) -> dict[str, Array]:
        return {
            "observation": np.append(self._point, self._has_key),
            "achieved_goal": self._point.copy(),
            "desired_goal": self._chest.copy(),
        }


def _near(point: Array, place: Array) -> Array:
    return np.square(point - place).sum(-1) <= RADIUS**2

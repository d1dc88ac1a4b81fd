"""The four rooms of Sutton, Precup and Singh (1999), "Between MDPs and semi-MDPs"."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from hrl.core.spaces import Array

SIDE, LENGTH, PIXELS = 13, 100, 24
EAST_DOOR = (7, 9)
MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))


def _walls() -> Array:
    walls = np.pad(np.zeros((SIDE - 2, SIDE - 2), bool), 1, constant_values=True)
    walls[:, 6] = walls[6, :6] = walls[7, 6:] = True
    for door in ((3, 6), (10, 6), (6, 2), EAST_DOOR):
        walls[door] = False
    return walls


WALLS = _walls()
CELLS = [(row, column) for row, column in np.argwhere(~WALLS).tolist()]
INDEX = {cell: index for index, cell in enumerate(CELLS)}


class FourRooms(gymnasium.Env[Any, Any]):
    """Walk from a random cell to the goal within 100 steps. Arrival gives 1 and ends the episode.

    With probability `slip`, a move goes in another direction. The goal is the east doorway. The
    reset options `start` and `goal` choose other cells, as (row, column).
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(self, slip: float = 1 / 3, render_mode: str | None = None) -> None:
        if not 0 <= slip <= 1:
            raise ValueError(f"slip must be from 0 to 1, not {slip!r}")
        self.slip, self.render_mode = slip, render_mode
        self.action_space = spaces.Discrete(len(MOVES))
        place = spaces.Box(0, SIDE - 1, (2,), np.float32)
        self.observation_space = spaces.Dict(
            observation=spaces.Discrete(len(CELLS)), achieved_goal=place, desired_goal=place
        )
        centres = np.array([_position(cell) for cell in np.argwhere(WALLS)])
        self.walls = centres[:, None] + np.array([[-0.5], [0.5]])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        options = options or {}
        self._goal = tuple(options.get("goal", EAST_DOOR))
        starts = [cell for cell in CELLS if cell != self._goal]
        self._cell = tuple(options.get("start", starts[self.np_random.integers(len(starts))]))
        for cell in (self._cell, self._goal):
            if cell not in INDEX:
                raise ValueError(f"{cell} is not a free cell")
        self._steps = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        if self.np_random.random() < self.slip:
            action = (action + int(self.np_random.integers(1, len(MOVES)))) % len(MOVES)
        ahead = (self._cell[0] + MOVES[action][0], self._cell[1] + MOVES[action][1])
        self._cell = ahead if ahead in INDEX else self._cell
        self._steps += 1
        reached = self._cell == self._goal
        out_of_time = self._steps >= LENGTH and not reached
        return self._observe(), float(reached), reached, out_of_time, {"success": reached}

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return 1.0 * self.compute_terminated(achieved_goal, desired_goal, info)

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return (np.abs(achieved_goal - desired_goal) < 0.5).all(axis=-1)

    def render(self) -> Any:
        cells = np.where(WALLS[..., None], [110, 110, 120], [245, 245, 240]).astype(np.uint8)
        cells[self._goal], cells[self._cell] = (220, 50, 50), (30, 160, 70)
        return cells.repeat(PIXELS, 0).repeat(PIXELS, 1)

    def _observe(self) -> dict[str, Any]:
        return {
            "observation": INDEX[self._cell],
            "achieved_goal": _position(self._cell),
            "desired_goal": _position(self._goal),
        }


def _position(cell: Any) -> Array:
    """A cell's coordinates, with x to the right and y up."""
    return np.array([cell[1], SIDE - 1 - cell[0]], np.float32)

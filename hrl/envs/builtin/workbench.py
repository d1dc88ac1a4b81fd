"""A small manipulation task with an order to it: a box's lid slides only while it is unlocked."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from PIL import Image, ImageDraw

from hrl.core.spaces import Array

SIZE, SPEED, REACH, TOLERANCE = 10.0, 0.5, 0.7, 0.5
BOX, BOX_RADIUS, TRAVEL = np.array([3.0, 8.5]), 1.1, 3.0
SWITCH = np.array([9.0, 8.5])
TABLE = np.array([[1.0, 1.0], [9.0, 5.5]])
"""The corners of the area in which blocks begin."""
BLOCK_WIDTH = 1.0
LID, NOTHING = 2, -1
"""What the hand may hold, besides block 0 and block 1."""
NAMES = ("red block", "red block", "blue block", "blue block", "lid", "switch")
COLOURS, PIXELS = ((220, 70, 60), (50, 110, 220)), 36


class Workbench(gymnasium.Env[Any, Any]):
    """A hand must put one of two blocks into a box, move the other, and leave the box locked.

    An action is the hand's move in x and y, and its grip, which closes above 0. Closing it takes
    hold of a block or the lid's handle, or flips the switch. The lid slides only while the switch
    is on. A block cannot enter or leave the closed box, or be put on the lid or the other block.

    A goal is both blocks' x and y, how far the lid is open, and the switch. The observation is the
    hand's x, y and grip, and then those six numbers. The reward is -1 until every object is within
    0.5 of its goal, which ends the episode. That takes five or six moves.

    Args:
        length: The most steps in an episode.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20, "goal_names": NAMES}  # noqa: RUF012

    def __init__(self, length: int = 300, render_mode: str | None = None) -> None:
        self.length, self.render_mode = length, render_mode
        self.action_space = spaces.Box(-1, 1, (3,))
        world = spaces.Box(0, SIZE, (6,))
        self.observation_space = spaces.Dict(
            observation=spaces.Box(0, SIZE, (9,)), achieved_goal=world, desired_goal=world
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Array], dict[str, Any]]:
        super().reset(seed=seed)
        rng = self.np_random
        self.hand, self.blocks = rng.uniform(*TABLE), np.zeros((2, 2))
        while np.abs(self.blocks[0] - self.blocks[1]).max() < BLOCK_WIDTH:
            self.blocks = rng.uniform(TABLE[0], TABLE[1], (2, 2))
        self.lid, self.is_on, self.grips, self.held = 0.0, rng.random() < 0.5, False, NOTHING
        places = rng.permutation([BOX, rng.uniform(*TABLE)])
        self._goal, self._steps = np.append(places, [0, 0]).astype(np.float32), 0
        return self._observed(), {}

    @property
    def handle(self) -> Array:
        return BOX + np.array([self.lid + BOX_RADIUS + 0.4, 0])

    def is_covered(self, point: Array) -> bool:
        return bool(np.abs(point - BOX - [self.lid, 0]).max() < BOX_RADIUS)

    def is_free(self, point: Array, block: int) -> bool:
        """Whether this block can be put down at `point`."""
        apart = np.abs(point - self.blocks[1 - block]).max() >= BLOCK_WIDTH
        return bool(apart) and not self.is_covered(point)

    def step(self, action: Array) -> tuple[dict[str, Array], float, bool, bool, dict[str, Any]]:
        move, grips = SPEED * np.clip(action[:2], -1, 1), bool(action[2] > 0)
        if grips and not self.grips and self.held == NOTHING:
            self._grasp()
        elif not grips and (self.held in (LID, NOTHING) or self.is_free(self.hand, self.held)):
            self.held = NOTHING
        self.grips, before = grips, self.hand
        self.hand = np.clip(self.hand + move, 0, SIZE)
        if self.held == LID:
            self.lid = float(np.clip(self.lid + self.hand[0] - before[0], 0, TRAVEL))
            self.held = LID if np.linalg.norm(self.hand - self.handle) < 2 * REACH else NOTHING
        elif self.held != NOTHING and self.is_covered(self.hand) and self._is_over_box():
            self.hand = before
        elif self.held != NOTHING:
            self.blocks[self.held] = self.hand
        self._steps += 1
        seen = self._observed()
        won = bool(self.compute_terminated(seen["achieved_goal"], self._goal, {}))
        return seen, won - 1.0, won, self._steps >= self.length, {"success": won}

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return (np.abs(achieved_goal - desired_goal) <= TOLERANCE).all(-1)

    def render(self) -> Any:
        image = Image.new("RGB", (int(SIZE * PIXELS), int(SIZE * PIXELS) + 24), (240, 232, 215))
        canvas = ImageDraw.Draw(image, "RGBA")

        def square(centre: Array, radius: float) -> list[float]:
            x, y = centre[0] * PIXELS, (SIZE - centre[1]) * PIXELS + 24
            return [
                x - radius * PIXELS,
                y - radius * PIXELS,
                x + radius * PIXELS,
                y + radius * PIXELS,
            ]

        canvas.rectangle(square(BOX, BOX_RADIUS), (205, 180, 140), (110, 80, 40), 3)
        for block, goal, colour in zip(
            self.blocks, self._goal[:4].reshape(2, 2), COLOURS, strict=True
        ):
            canvas.rectangle(square(goal, 0.55), None, colour, 2)
            canvas.rectangle(square(block, 0.42), colour)
        canvas.rectangle(square(BOX + np.array([self.lid, 0]), BOX_RADIUS), (110, 80, 40, 170))
        canvas.ellipse(square(self.handle, 0.3), (110, 80, 40))
        canvas.ellipse(square(SWITCH, 0.45), (60, 180, 80) if self.is_on else (150, 30, 30))
        canvas.ellipse(square(self.hand, 0.25 if self.grips else 0.4), None, (20, 20, 20), 3)
        return np.asarray(image)

    def _is_over_box(self) -> bool:
        return bool(np.abs(self.hand - BOX).max() < BOX_RADIUS)

    def _grasp(self) -> None:
        gaps = np.linalg.norm([*self.blocks, self.handle, SWITCH] - self.hand, axis=1)
        gaps[:3] += REACH * np.array([*map(self.is_covered, self.blocks), not self.is_on])
        if gaps[nearest := int(gaps.argmin())] < REACH:
            self.is_on ^= nearest > LID
            self.held = NOTHING if nearest > LID else nearest

    def _observed(self) -> dict[str, Array]:
        world = np.append(self.blocks, [self.lid, self.is_on]).astype(np.float32)
        return {
            "observation": np.concatenate([self.hand, [self.grips], world], dtype=np.float32),
            "achieved_goal": world,
            "desired_goal": self._goal.copy(),
        }

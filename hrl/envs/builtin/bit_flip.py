"""The bit-flipping task of the hindsight paper (arXiv 1707.01495, section 3.1)."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from hrl.core.spaces import Array

CELL = 24


class BitFlip(gymnasium.Env[Any, Any]):
    """Flip one bit a step until the string equals the goal, in at most `bits` steps.

    The reward is -1, except on the step that reaches the goal, which ends the episode.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, bits: int = 15, render_mode: str | None = None) -> None:
        if not isinstance(bits, int) or bits < 1:
            raise ValueError(f"bits must be a whole number from 1 up, not {bits!r}")
        self.bits, self.render_mode = bits, render_mode
        self.action_space = spaces.Discrete(bits)
        self.observation_space = spaces.Dict(
            achieved_goal=spaces.MultiBinary(bits), desired_goal=spaces.MultiBinary(bits)
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Array], dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self._goal = self.np_random.integers(2, size=self.bits, dtype=np.int8)
        while (self._goal == self._state).all():
            self._goal = self.np_random.integers(2, size=self.bits, dtype=np.int8)
        self._steps = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[dict[str, Array], float, bool, bool, dict[str, Any]]:
        self._state[action] ^= 1
        self._steps += 1
        reached = bool(self.compute_terminated(self._state, self._goal, {}))
        out_of_time = self._steps >= self.bits and not reached
        return self._observe(), reached - 1.0, reached, out_of_time, {"is_success": reached}

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return np.all(achieved_goal == desired_goal, axis=-1)

    def render(self) -> Any:
        """The goal's bits above the current ones, which are red where they differ."""
        shades = np.array([[70, 70, 80], [235, 235, 235], [130, 40, 40], [255, 130, 120]], np.uint8)
        cells = shades[np.stack([self._goal, self._state + 2 * (self._state != self._goal)])]
        tile = np.pad(np.ones((CELL - 4, CELL - 4, 1), np.uint8), ((2, 2), (2, 2), (0, 0)))
        return np.pad(np.kron(cells, tile), ((2 * CELL, CELL), (CELL, CELL), (0, 0)))

    def _observe(self) -> dict[str, Array]:
        return {"achieved_goal": self._state.copy(), "desired_goal": self._goal.copy()}

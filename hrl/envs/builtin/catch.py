"""A task seen only in small images, after Catch (Mnih et al. 2014, arXiv 1406.6247)."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from hrl.core.spaces import Array

RENDER_SIZE = 288


class Catch(gymnasium.Env[Any, Any]):
    """A ball falls at a slant and bounces off the sides. A catch gives 1, and a miss -1.

    The paddle is three pixels wide, and goes left, stays or goes right. One image does not show
    the ball's direction.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(self, size: int = 12, render_mode: str | None = None) -> None:
        if not isinstance(size, int) or size < 5:
            raise ValueError(f"size must be a whole number from 5 up, not {size!r}")
        self.size, self.render_mode = size, render_mode
        self.action_space = spaces.Discrete(3)
        self.observation_space = spaces.Box(0, 255, (size, size), np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._column, self._slant = self.np_random.integers([0, -1], [self.size, 2]).tolist()
        self._row, self._paddle = 0, self.size // 2
        return self._observe(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self._paddle = min(max(self._paddle + int(action) - 1, 1), self.size - 2)
        if not 0 <= self._column + self._slant < self.size:
            self._slant = -self._slant
        self._row, self._column = self._row + 1, self._column + self._slant
        over, near = self._row == self.size - 1, abs(self._column - self._paddle) <= 1
        return self._observe(), over * (2.0 * near - 1), over, False, {"is_success": over & near}

    def render(self) -> Any:
        zoom = max(RENDER_SIZE // self.size, 1)
        return np.stack([self._observe().repeat(zoom, 0).repeat(zoom, 1)] * 3, -1)

    def _observe(self) -> Array:
        image = np.zeros((self.size, self.size), np.uint8)
        image[-1, self._paddle - 1 : self._paddle + 2] = 160
        image[self._row, self._column] = 255
        return image

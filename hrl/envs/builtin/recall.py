"""A task that needs memory, after the T-maze of Bakker 2002."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from hrl.core.spaces import Array

CELL = 32
FLOOR, WALKER, SIDES = (235, 235, 225), (60, 60, 70), ((40, 120, 220), (240, 130, 20))


class Recall(gymnasium.Env[Any, Any]):
    """The first observation shows a side. Choosing it `delay` steps later gives 1, else -1."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, delay: int = 8, render_mode: str | None = None) -> None:
        if not isinstance(delay, int) or delay < 1:
            raise ValueError(f"delay must be a whole number from 1 up, not {delay!r}")
        self.delay, self.render_mode = delay, render_mode
        self.action_space, self.observation_space = spaces.Discrete(2), spaces.MultiBinary(3)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._side, self._time, self._taken = int(self.np_random.integers(2)), 0, 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self._time, self._taken = self._time + 1, action
        over, right = self._time > self.delay, bool(action == self._side)
        return self._observe(), over * (2.0 * right - 1), over, False, {"is_success": over & right}

    def render(self) -> Any:
        """A corridor from the cue's colour to a junction with both colours."""
        cells = np.full((5, self.delay + 3, 3), 110, np.uint8)
        cells[2, 1:-1], cells[2, 1], cells[[1, 3], -2] = FLOOR, SIDES[self._side], SIDES
        frame = cells.repeat(CELL, 0).repeat(CELL, 1)
        row = 1 + 2 * self._taken if self._time > self.delay else 2
        top, left = row * CELL, (1 + min(self._time, self.delay)) * CELL
        frame[top + 8 : top + CELL - 8, left + 8 : left + CELL - 8] = WALKER
        return frame

    def _observe(self) -> Array:
        cue = np.arange(2) == (self._side if self._time == 0 else -1)
        return np.append(cue, self._time == self.delay).astype(np.int8)

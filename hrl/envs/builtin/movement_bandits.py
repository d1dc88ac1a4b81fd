"""The movement bandits of the MLSH paper (arXiv 1710.09767, section 6.1)."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from PIL import Image, ImageDraw

from hrl.core.spaces import Array

MOVES = 0.1 * np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])
RADIUS, LENGTH, SIZE = 0.25, 50, 320


class MovementBandits(gymnasium.Env[Any, Any]):
    """A point starts in the middle and sees some targets, one of which gives 1 on every step.

    The reset option `task`, modulo the number of targets, selects it, and the agent cannot see it.
    Targets lie at new places in each episode, and never overlap. With `share_of_best`, rewards are
    divided by the episode's best possible return.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15, "task_option": "task"}  # noqa: RUF012

    def __init__(
        self, targets: int = 2, share_of_best: bool = False, render_mode: str | None = None
    ) -> None:
        if targets not in (2, 3, 4):
            raise ValueError(f"targets must be 2, 3 or 4, not {targets!r}")
        self.count, self.share_of_best, self.render_mode = int(targets), share_of_best, render_mode
        self.action_space = spaces.Discrete(len(MOVES))
        self.observation_space = spaces.Box(-1, 1, (2 + 2 * self.count,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._rewarded = int((options or {}).get("task", 0)) % self.count
        while True:
            self._targets = self.np_random.uniform(-1, 1, (self.count, 2))
            gaps = np.linalg.norm(self._targets[:, None] - self._targets, axis=-1)
            if (gaps <= 2 * RADIUS).sum() == self.count:
                break
        self._position, self._steps = np.zeros(2), 0
        self._reward = 1 / self.best_return() if self.share_of_best else 1.0
        return self._observe(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self._position = (self._position + MOVES[action]).clip(-1, 1)
        self._steps += 1
        x, y = (self._position - self._targets[self._rewarded]).tolist()
        won = x * x + y * y <= RADIUS**2
        return self._observe(), self._reward * won, False, self._steps >= LENGTH, {"success": won}

    def best_return(self) -> int:
        """This episode's best return, from going straight to the rewarded target and staying."""
        places = np.mgrid[-10:11, -10:11].reshape(2, -1).T
        inside = np.linalg.norm(0.1 * places - self._targets[self._rewarded], axis=1) <= RADIUS
        return LENGTH + 1 - max(int(np.abs(places[inside]).sum(1).min()), 1)

    def render(self) -> Any:
        """Draw the targets with letters. The rewarded one is green."""
        image = Image.new("RGB", (SIZE, SIZE), (245, 245, 240))
        draw, scale = ImageDraw.Draw(image), SIZE / 2.8
        *targets, agent = SIZE / 2 + scale * np.vstack([self._targets, self._position]) * [1, -1]
        for index, centre in enumerate(targets):
            colour = (150, 215, 160) if index == self._rewarded else (205, 205, 205)
            draw.circle(tuple(centre), RADIUS * scale, colour)
            draw.text(tuple(centre), "ABCD"[index], "black", anchor="mm", font_size=28)
        draw.circle(tuple(agent), 8, (30, 110, 255))
        return np.asarray(image)

    def _observe(self) -> Array:
        return np.concatenate([self._position, self._targets.ravel()], dtype=np.float32)

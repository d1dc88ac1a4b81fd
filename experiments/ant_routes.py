"""A scripted trot along fixed routes, which shows what can be done in the ant's tasks.

Each task has a route that moves its block or fetches its key, and one that does not.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

Route = Sequence[tuple[float, float]]
ROUTES: dict[str, tuple[Route, Route]] = {
    "hrl/AntPush-v0": ([(-6, 1), (-6, 7), (1, 8), (0, 19)], [(0, 19)]),
    "hrl/AntFall-v0": ([(7, 1), (8, 12), (8, 22), (0, 27)], [(0, 27)]),
    "hrl/AntKeyChest-v0": (
        [(30, 2), (30, 14), (4, 16), (30, 18), (30, 30), (0, 32)],
        [(30, 2), (30, 30), (0, 32)],
    ),
}
PERIOD, STIFFNESS, DAMPING = 9, 0.83, 0.07
"""The steps in a stride, and the gains with which joints follow their targets."""
SWING, LEAD, BEND, LIFT = 0.69, 0.82, 0.63, 0.15
"""In radians: the hips' amplitude and their lead in phase, and the ankles' mean and amplitude."""
TANGENTS = np.array([[-1, 1], [-1, -1], [1, -1], [1, 1]])
"""The direction in which each hip moves its foot, in the torso's frame."""
PAIRS, DOWN = np.array([1, -1, 1, -1]), np.array([1, -1, -1, 1])
"""Each leg's diagonal pair, and the sign of the ankle's angle that lowers its foot."""


def trot(state: np.ndarray, offset: np.ndarray, step: int) -> np.ndarray:
    """The action that walks along `offset`, shape [2], whichever way the torso faces."""
    w, x, y, z = state[3:7]
    heading = np.arctan2(offset[1], offset[0]) - np.arctan2(w * z + x * y, 0.5 - y * y - z * z)
    strides, phase = TANGENTS @ [np.cos(heading), np.sin(heading)], 2 * np.pi * step / PERIOD
    hips = -SWING * strides / abs(strides).max() * PAIRS * np.cos(phase + LEAD)
    ankles = DOWN * (BEND - LIFT * PAIRS * np.sin(phase))
    torques = STIFFNESS * (np.ravel([hips, ankles], "F") - state[7:15]) - DAMPING * state[21:29]
    return np.roll(torques, 2).clip(-1, 1)  # the motors begin with the fourth leg


def walk(env: Any, route: Route, seed: int) -> tuple[bool, np.ndarray]:
    """Follow a route for an episode. Returns whether it succeeded, and the last observation."""
    seen, info = env.reset(seed=seed)
    ahead, step, over = list(route), 0, False
    while not (over or info.get("success")):
        if len(ahead) > 1 and np.linalg.norm(ahead[0] - seen["achieved_goal"]) < 1:
            ahead.pop(0)
        action = trot(seen["observation"], ahead[0] - seen["achieved_goal"], step)
        seen, _, _, over, info = env.step(action)
        step += 1
    return info["success"], seen["observation"]

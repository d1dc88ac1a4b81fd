"""PandaStack at a tolerance that asks for a real stack, and a script that solves it.

It needs the extra `panda`.
"""

from typing import Any

import gymnasium
import numpy as np

TOLERANCE = 0.035
"""The env's own 0.1 also accepts two blocks side by side."""
ROOM = np.array([0.05, 0.08])
"""The room in x and y that the open fingers need around a block's centre."""
CORNERS = np.array([[x, y, 0.02] for x in (-0.12, 0.12) for y in (-0.12, 0.12)])


def make(**settings: Any) -> gymnasium.Env[Any, Any]:
    env: Any = gymnasium.make("panda_gym:PandaStack-v3", **settings)
    env.unwrapped.task.distance_threshold = TOLERANCE
    return env


def stack(observation: Any, info: Any) -> Any:
    """Clear the second block away if need be, put the first on its goal, and the second on top."""
    hand, width = observation["observation"][:3], observation["observation"][6]
    blocks, goals = (observation[x].reshape(2, 3) for x in ("achieved_goal", "desired_goal"))
    held = (np.linalg.norm(blocks - hand, axis=1) < 0.035) & (width < 0.05)
    needed = np.array([blocks[0], goals[0]])
    aside = CORNERS[np.linalg.norm(CORNERS[:, None] - needed, axis=-1).min(1).argmax()]
    is_in_way = (np.abs(needed - blocks[1])[:, :2] < ROOM).all(1).any()
    if np.linalg.norm(blocks[0] - goals[0]) < 0.024 and (blocks[0, 2] < 0.026 or not held[0]):
        index, goal = 1, goals[1]
    elif not held[0] and (is_in_way or (held[1] and np.linalg.norm(blocks[1] - aside) > 0.025)):
        index, goal = 1, aside
    else:
        index, goal = 0, goals[0]
    if held[index]:  # a heavy block swings along y between the fingers, so the hand steers there
        carried = np.array([blocks[index, 0], hand[1], blocks[index, 2]])
        move, grip = _from_above(goal - carried, clearance=0.065), -1.0
    else:
        move = _from_above(blocks[index] - hand, clearance=0.075)
        move[:2] *= hand[2] > 0.045 or np.linalg.norm(move[:2]) < 0.02  # clear of a block just left
        grip = -1.0 if np.linalg.norm(blocks[index] - hand) < 0.012 else 0.3
    return np.append(np.clip([18, 12, 10] * move, -0.6, 0.6), grip)


def _from_above(offset: Any, clearance: float) -> Any:
    """Rise first, then move across, and come down only above the target."""
    rise = offset[2] + clearance * np.clip(np.linalg.norm(offset[:2]) / 0.02 - 0.75, 0, 1)
    return np.append(offset[:2] * (1 if rise < 0.035 else 0.2), rise)

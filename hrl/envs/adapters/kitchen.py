"""An adapter that makes Gymnasium-Robotics' FrankaKitchen a regular goal env."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from hrl.core.spaces import Array

RADIUS = 0.3
"""A task is complete when its object is within this distance of its goal."""


def is_kitchen(env: gymnasium.Env[Any, Any]) -> bool:
    return type(env.unwrapped).__module__.startswith("gymnasium_robotics.envs.franka_kitchen")


class Kitchen(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Adds success, and a `compute_reward` that neither reads nor changes the env's state.

    The env gives a reward of 1 for a task once, when it is first completed. `info["ticked_off"]`
    marks those tasks, so that `compute_reward` equals `step` for the env's own goal. For any other
    goal, each complete task gives 1 on every step. With several tasks such a goal does not end the
    episode, because the agent would then gain by leaving one task undone.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        inner: Any = env.unwrapped
        self._goal: dict[str, Array] = dict(sorted(inner.goal.items()))
        ends = inner.terminate_on_tasks_completed and len(self._goal) == 1
        self.metadata = {**env.metadata, "ends_at_goal": bool(ends)}

    def step(self, action: Any) -> Any:
        inner: Any = self.unwrapped
        ticked = np.array([task not in inner.tasks_to_complete for task in self._goal])
        *results, info = self.env.step(action)
        info["is_success"] = len(info["episode_task_completions"]) == len(self._goal)
        return *results, {**info, "ticked_off": ticked} if ticked.any() else info

    def compute_reward(self, achieved: Any, goal: Any, info: Mapping[str, Any]) -> Array:
        """Count the tasks that give a reward, for one step or a batch."""
        gaps = [np.linalg.norm(achieved[task] - goal[task], axis=-1) for task in self._goal]
        done = np.stack(gaps, -1) < RADIUS
        if (ticked := info.get("ticked_off")) is not None:
            own = [np.isclose(goal[task], x, atol=1e-6).all(-1) for task, x in self._goal.items()]
            done &= ~(np.all(own, 0)[..., None] & (ticked != 0))
        return done.sum(-1) * 1.0

"""Pursuing goals of the agent's own choice in training."""

import numpy as np

from hrl.agent.loader import require_finite
from hrl.core.batch import Batch, Observation
from hrl.core.carry import Carry
from hrl.core.spaces import Array
from hrl.core.state import Service
from hrl.roles import GoalSelector, Task


class GoalState(Service):
    """Asks the goal selector once in each episode, and scores every step for the chosen goal."""

    def __init__(self, selector: GoalSelector, task: Task) -> None:
        self._selector, self._task = selector, task
        self._held, self._start = selector.path, f"{selector.path}/start"

    def goal(self, observation: Observation, task_goal: Array, carry: Carry, lanes: Array) -> Array:
        """The goal that each lane pursues, [N, goal]. Marked `lanes` in a new episode get one."""
        due = lanes & ~carry.groups.get(self._held, {}).get("asked", ~lanes)
        if due.any():
            goal = np.asarray(self._selector.choose(observation[due], task_goal[due]))
            if goal.shape != (shape := task_goal[due].shape):
                raise self._selector.refuse(f"gave goals of shape {goal.shape}, not {shape}.")
            require_finite(self._selector, "goals", goal)
            chosen = {
                "asked": due[due],
                "own": (goal != task_goal[due]).any(1),
                "goal": goal.astype(task_goal.dtype),
                "reached": ~due[due],
            }
            carry.put(self._held, np.flatnonzero(due), chosen)
            carry.put(self._start, np.flatnonzero(due), vars(observation[due]))
        return self.pursued(task_goal, carry)

    def pursued(self, task_goal: Array, carry: Carry) -> Array:
        """Return the chosen goals. Outside training none are chosen, and they are the task's."""
        held = carry.groups.get(self._held)
        return (
            task_goal if held is None else np.where(held["own"][:, None], held["goal"], task_goal)
        )

    def rescored(self, step: Batch, carry: Carry, lanes: Array) -> Batch:
        """Return `step` with the rewards and terminations of the chosen goals.

        Where the env ends the episode at its own goal, the row is cut but not terminated.
        """
        held = carry.get(self._held, lanes)
        if not (own := held["own"]).any():
            return step
        step = step.replace(
            goal=np.where(own[:, None], held["goal"], step.goal),
            next_goal=np.where(own[:, None], held["goal"], step.next_goal),
        )
        reward = self._task.reward(step) + step.goal_free_reward
        step.reward = np.where(own, reward, step.reward).astype(np.float32)
        step.terminated = np.where(own, step.failed | self._task.ends(step), step.terminated)
        reached = held["reached"] | self._task.reached(step)
        carry.put(self._held, lanes, {"reached": reached})
        if (over := own & step.cut).any():
            start = Observation(**carry.get(self._start, lanes[over]))
            self._selector.finished(start, step.goal[over], reached[over])
        return step

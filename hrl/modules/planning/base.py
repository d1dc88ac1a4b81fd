"""What all planners share: following a plan towards a target, and noticing a stall."""

import abc
from typing import Any

import numpy as np

from hrl.core.acting import Decision, PolicyInput
from hrl.core.batch import Observation
from hrl.core.spaces import Array
from hrl.roles import Observer, Policy


class PlanState:
    """A planner's carry for N envs. Edit its arrays in place. They are 0 in a new episode."""

    def __init__(self, carry: dict[str, Array], position: Array, training: bool = False) -> None:
        self._carry, self.training, count = carry, training, len(position)
        self.target = carry.setdefault("target", np.zeros_like(position))
        """The goal that each env heads for in training, [N, goal]."""
        self.mode = carry.setdefault("mode", np.zeros(count, np.int64))
        """The kind of that target, as the planner numbers them, [N]."""
        self.steps_left = carry.setdefault("left", np.zeros(count, np.int64))
        """A countdown of decisions, for the planner to time a mode with, [N]."""
        self.stalled_for = carry.setdefault("waited", np.zeros(count, np.int64))
        """The number of decisions since each env last made progress, [N]."""

    def array(self, name: str, *shape: int, dtype: Any = np.int64) -> Array:
        """A further array of the carry, [N, *shape], for a planner's own use."""
        return self._carry.setdefault(name, np.zeros((len(self.mode), *shape), dtype))

    @property
    def best(self) -> Array:
        """The `progress` that each env reported when it last improved, [N]."""
        return self._carry.get("best", np.zeros_like(self.mode))

    def count_stalls(
        self, end: Array, progress: Array, no_better: Array, counts: Array | bool = True
    ) -> None:
        """Update `stalled_for`. Progress is compared with the best so far, so circling is a stall.

        Args:
            end: The index of the last node of each plan, [N]. A new one restarts the count.
            progress: Any measure of how far each env has come, such as the remaining cost, [N].
            no_better: Whether that is no improvement on `best`, [N].
            counts: Whether a stall counts in each env.
        """
        stalled = (self._carry.get("end", 0) == end + 1) & no_better
        self._carry["end"], self._carry["best"] = end + 1, np.where(stalled, self.best, progress)
        self.stalled_for[:] = np.where(stalled & counts, self.stalled_for + 1, 0)


class PathPlanner(Policy, Observer):
    """The base of policies that set subgoals along a planned path, and replan at each decision.

    A subclass sets `link` in `setup`, builds its graph or model in `observe`, and writes
    `choose_targets`, `follow` and `planned_path`.
    """

    link: Any
    """The level's link. Its `position` gives what the planner takes for the agent's state."""
    clips_subgoals = False
    """Whether a subgoal beyond the link's bounds is scaled back, or is passed down as it is."""

    def final_subgoal(self, position: Array, goal: Array) -> Array:
        """The subgoal at which each env's path to the task's `goal` ends, [N, subgoal]."""
        return goal

    @abc.abstractmethod
    def choose_targets(self, position: Array, goal: Array, plan: PlanState) -> None:
        """In training, update `plan.target` and `plan.mode`: the task's goal, or exploration."""

    @abc.abstractmethod
    def follow(
        self, position: Array, target: Array, plan: PlanState
    ) -> tuple[Array, dict[str, Array]]:
        """Return each env's next subgoal on its path to `target`, and extras to store with it.

        It calls `plan.count_stalls`, and sets the extra `stuck` where a move has failed.
        """

    def planned_path(self, position: Array, target: Array) -> Array | None:
        """The subgoals on one env's whole path, [steps, subgoal], or None to draw none."""
        return None

    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        position = self.link.position(moment.observation)
        target = self.final_subgoal(position, moment.goal)
        plan = PlanState(carry, position, moment.training)
        if moment.training:
            self.choose_targets(position, target, plan)
            plan.steps_left -= 1
            target = plan.target.copy()
        subgoal, extras = self.follow(position, target, plan)
        action = self.link.action(moment.observation, subgoal)
        return Decision(action, extras, None if self.clips_subgoals else subgoal)

    def route(self, observation: Observation, goal: Array) -> Array | None:
        position = self.link.position(observation)
        return self.planned_path(position, self.final_subgoal(position, goal))


def frontier_weights(visits: Array) -> Array:
    """The weight with which each node is drawn as a target for exploration."""
    return 1 / (visits + 1.0) ** 2

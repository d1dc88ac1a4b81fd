"""The role that gives the reward and the termination of a transition for any goal."""

import abc
from typing import Any

from hrl.core.arrays import call, cast, device_of, is_marked, namespace, takes_tensors
from hrl.core.batch import Batch
from hrl.core.spaces import Array
from hrl.core.state import Service


def euclidean(a: Array, b: Array | float) -> Array:
    """The distance between rows, from [..., size] to [...]. Float64 inputs keep their precision."""
    xp = namespace(a)
    gap = (a if a.dtype == xp.float64 else cast(a, "float32")) - b
    return xp.sqrt((gap * gap).sum(-1))


class Task(Service, abc.ABC):
    """Scores transitions for any goal. Below the top level, the link above is the task."""

    cannot_relabel: str | None = None
    """Why rewards cannot be computed for other goals, if they cannot."""
    time_limit: int | None = None
    """The most env steps in an episode, if that is known."""
    family: str | None = None
    """For a family of tasks, the name of the reset option that selects one by its index."""
    absorbing_failures: bool = False
    """Whether a failure is learned as an absorbing state that repeats its negative reward."""
    reads_observations: bool = True
    """Whether scoring may need more of an observation than its achieved goal."""
    goal_space: Any = None
    """The `GoalSpace` in which the task measures goals, or None. Its level inherits it."""

    @property
    @abc.abstractmethod
    def radius(self) -> float | None:
        """The distance within which a goal counts as reached, if that is known."""

    @property
    def is_dense(self) -> bool:
        """Whether the reward keeps rising all the way to the goal, as far as is known."""
        return False

    @property
    def drifts(self) -> bool:
        """Whether rewards change as a goal space learns, so that every sample is scored anew."""
        return False

    @property
    def scores_tensors(self) -> bool:
        """Whether `reward` and `ends` take tensors. If not, samples cross to the host for them."""
        return is_marked(self.reward) and is_marked(self.ends)

    @abc.abstractmethod
    def reward(self, batch: Batch) -> Array:
        """The reward of each transition for `batch.goal`, [N]."""

    @abc.abstractmethod
    def ends(self, batch: Batch) -> Array:
        """Whether each transition ends the task by reaching `batch.goal`, [N]."""

    def goals_from(self, start: Array, achieved: Array) -> Array:
        """In hindsight, the goals that ask to get from the achieved goals `start` to `achieved`.

        All are [N, goal]. Override it if a goal says more than what is to be achieved.
        """
        return achieved

    def failure_value(self, least_reward: float, gamma: float) -> float:
        """The value of the state after a failure. A failed row gets `reward + gamma * value`.

        `least_reward` is the lowest one-step reward in the sample.
        """
        return 0.0

    @takes_tensors
    def reached(self, batch: Batch) -> Array:
        """Whether each transition arrives at `batch.goal`, [N]."""
        achieved = batch.next_observation.achieved_goal
        return call(self.near, device_of(achieved), achieved, batch.goal)

    @takes_tensors
    def near(self, achieved_goal: Array, goal: Array) -> Array:
        """Whether each achieved goal is within the radius of its goal, [N]."""
        xp = namespace(goal)
        return euclidean(xp.asarray(achieved_goal), xp.asarray(goal)) <= (self.radius or 0.0)

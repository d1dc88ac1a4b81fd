"""What goals pay, and when they end a task."""

import abc
from typing import TYPE_CHECKING

from hrl.core.arrays import call, cast, device_of, is_marked, namespace, takes_tensors
from hrl.core.batch import Batch
from hrl.core.spaces import Array
from hrl.core.state import Service

if TYPE_CHECKING:
    from hrl.roles.goal_space import GoalSpace


def euclidean(a: Array, b: Array) -> Array:
    """The distance between rows, [..., size] to [...]. Float64 is subtracted as float64."""
    xp = namespace(a)
    gap = (a if a.dtype == xp.float64 else cast(a, "float32")) - b
    return xp.sqrt((gap * gap).sum(-1))


class Task(Service, abc.ABC):
    """Scores transitions for any goal. The env provides it at the top, and a link below."""

    cannot_relabel: str | None = None
    """Why rewards cannot be computed for other goals, if they cannot."""
    time_limit: int | None = None
    """The most env steps that it lasts, if that is known."""
    family: str | None = None
    """In a family of tasks: the reset option that chooses one, by a whole number."""
    absorbing_failures: bool = False
    """Whether a failed row's reward for its goal is paid for ever, where it is negative."""
    reads_observations: bool = True
    """Whether scoring may need more of an observation than its achieved goal."""
    goal_space: "GoalSpace | None" = None
    """The space in which it measures goals, if it has one. Its level inherits that space."""

    @property
    @abc.abstractmethod
    def radius(self) -> float | None:
        """How near to a goal counts as there, if that is known."""

    @property
    def is_dense(self) -> bool:
        """Whether its reward keeps rising all the way to the goal, as far as is known."""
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

    def failure_value(self, least_reward: float, gamma: float) -> float:
        """The value of the state after a failure. A failed row pays `reward + gamma * value`.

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
        """Whether these are within the radius of each other, [N]."""
        xp = namespace(goal)
        return euclidean(xp.asarray(achieved_goal), xp.asarray(goal)) <= (self.radius or 0.0)

"""What goals pay, and when they end a task."""

import abc

import numpy as np

from hrl.core.batch import Batch
from hrl.core.spaces import Array
from hrl.core.state import Service


class Task(Service, abc.ABC):
    """Scores transitions for any goal. The env provides it at the top, and a link below."""

    cannot_relabel: str | None = None
    """Why rewards cannot be computed for other goals, if they cannot."""
    time_limit: int | None = None
    """The most env steps that it lasts, if that is known."""
    family: str | None = None
    """In a family of tasks: the reset option that chooses one, by a whole number."""
    reads_observations: bool = True
    """Whether scoring may need more of an observation than its achieved goal."""

    @property
    @abc.abstractmethod
    def radius(self) -> float | None:
        """How near to a goal counts as there, if that is known."""

    @abc.abstractmethod
    def reward(self, batch: Batch) -> Array:
        """The reward of each transition for `batch.goal`."""

    @abc.abstractmethod
    def ends(self, batch: Batch) -> Array:
        """Whether each transition ends the task by reaching `batch.goal`."""

    def reached(self, batch: Batch) -> Array:
        """Whether each transition arrives at `batch.goal`."""
        return self.near(batch.next_observation.achieved_goal, batch.goal)

    def near(self, achieved_goal: Array, goal: Array) -> Array:
        """Whether these are within the radius of each other."""
        gap = np.subtract(achieved_goal, goal, dtype=np.float32)
        return np.linalg.norm(gap, axis=-1) <= (self.radius or 0.0)

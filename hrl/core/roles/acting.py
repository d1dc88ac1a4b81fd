"""The roles that choose actions, goals and tasks, and that judge the result."""

import abc
from collections.abc import Mapping

from hrl.core.acting import Decision, PhaseSettings, PolicyInput
from hrl.core.batch import Batch, Observation
from hrl.core.module import Module
from hrl.core.spaces import Array


class Policy(Module):
    """Chooses actions."""

    @abc.abstractmethod
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        """Arrays put in `carry` come back at the next decision, and are zero in a new episode."""

    def route(self, observation: Observation, goal: Array) -> Array | None:
        """For videos: the points in goal space that one lane means to pass, if it plans any."""
        return None


class Explorer(Module):
    """Changes actions, in training only."""

    @abc.abstractmethod
    def explore(self, action: Array, moment: PolicyInput, carry: dict[str, Array]) -> Array:
        """The actions to take instead. `carry` is as for a policy."""


class GoalSelector(Module):
    """Chooses the goal to pursue in each training episode. It sits at the top level."""

    @abc.abstractmethod
    def choose(self, observation: Observation, task_goal: Array) -> Array:
        """A goal for each of these first observations. The task's own may be among them."""

    def finished(self, start: Observation, goal: Array, reached: Array) -> None:
        """Hear how episodes went whose goal was not the task's."""


class Density(Module):
    """Knows how common achieved goals are."""

    @abc.abstractmethod
    def log_density(self, goals: Array) -> Array:
        """Finite numbers, (rows,)."""


class Phase(Module):
    """Divides training into stints. It sits at the top level."""

    @abc.abstractmethod
    def at(self, step: int) -> PhaseSettings:
        """The phase after so many env steps. It must depend on nothing else."""

    def trials(self) -> list[tuple[PhaseSettings, int]]:
        """If any, evaluation scores a copy of the agent after each: a phase, and its episodes."""
        return []


class Evaluator(Module):
    """Adds scores to every evaluation."""

    @abc.abstractmethod
    def evaluate(self, steps: Batch) -> Mapping[str, float]:
        """Scores of all its env steps, as this level sees them. It must not change any state.

        `extras["episode"]` numbers the episodes. Above a link, `action` is the command in force
        and `extras["age"]` its age, from 1.
        """

"""The roles that choose actions, goals and tasks, and that judge the result."""

import abc
from collections.abc import Mapping
from typing import ClassVar

from hrl.core.acting import Decision, PhaseSettings, PolicyInput
from hrl.core.batch import Batch, Observation
from hrl.core.module import Module
from hrl.core.spaces import Array


class Policy(Module):
    """Chooses actions."""

    reads_replay: ClassVar[bool] = False
    """Whether its level keeps a replay even if nothing there learns."""

    @abc.abstractmethod
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        """Choose an action for each of N lanes.

        `carry` holds the policy's state for these lanes. Arrays with N rows that are put in it come
        back at the next decision, and are zeros in a new episode.
        """

    def route(self, observation: Observation, goal: Array) -> Array | None:
        """For videos: the goals [steps, goal] that one lane plans to pass, or None."""
        return None


class Explorer(Module):
    """Changes actions, in training only."""

    @abc.abstractmethod
    def explore(self, action: Array, moment: PolicyInput, carry: dict[str, Array]) -> Array:
        """The actions to take, in the shape of `action`. `carry` is as in `Policy.act`."""


class GoalSelector(Module):
    """Chooses the goal to pursue in each training episode. It sits at the top level."""

    @abc.abstractmethod
    def choose(self, observation: Observation, task_goal: Array) -> Array:
        """A goal [N, goal] for each episode's first observation. It may be `task_goal`."""

    def finished(self, start: Observation, goal: Array, reached: Array) -> None:
        """Called when episodes with a chosen goal end. `reached` [N] says if it was ever met."""


class Density(Module):
    """Estimates how common achieved goals are, for other modules to ask."""

    @abc.abstractmethod
    def log_density(self, goals: Array) -> Array:
        """The log-density of goals [N, goal], as finite numbers [N]."""


class Phase(Module):
    """Divides training into phases, each with its task and its learning levels.

    It sits at the top level.
    """

    @abc.abstractmethod
    def at(self, step: int) -> PhaseSettings:
        """The phase after so many env steps. It must depend on nothing else."""

    def trials(self) -> list[tuple[PhaseSettings, int]]:
        """Pairs of a phase and a count of episodes. Evaluation adapts a copy in each first."""
        return []


class Evaluator(Module):
    """Adds scores to every evaluation."""

    @abc.abstractmethod
    def evaluate(self, steps: Batch) -> Mapping[str, float]:
        """Scores from all env steps of an evaluation, as this level sees them.

        It must not change any state. `extras["episode"]` numbers the episodes. Above a link,
        `action` is the command in force and `extras["age"]` its age, from 1.
        """

"""What joins two levels of a hierarchy."""

import abc

import numpy as np
from torch import Tensor

from hrl.core.batch import Batch, Observation
from hrl.core.module import Module
from hrl.core.roles.task import Task
from hrl.core.spaces import Actions, Array, Layout, Spec


class Link(Module, Task):
    """What a level's action means to the level below, when it ends, and what it pays there.

    An action becomes a command, which is stored, and which is the goal of the level below.
    """

    actions: Actions
    """What the level above chooses from. Set it in `setup`."""
    goal_layout: Layout
    """The goals of the level below. Set it in `setup`."""
    in_goal_space: bool = False
    """Whether commands are points in this level's own goal space."""
    names_behaviour: bool = False
    """Whether commands are options or skills, which the networks below see just as they are."""
    separates: bool = False
    """Whether the level below has networks of its own for each command."""

    @property
    def asks_terminator(self) -> bool:
        """Whether the level below may end a command."""
        return False

    @property
    def test_rate(self) -> float:
        """The share of commands that are carried out with no exploration below."""
        return 0.0

    @property
    def sums_rewards(self) -> bool:
        """Whether the level above earns every reward during a command, or only the last."""
        return True

    @abc.abstractmethod
    def command(self, observation: Observation, action: Array) -> Array:
        """What `action` asks for, in a form whose meaning never changes."""

    @abc.abstractmethod
    def action(self, observation: Observation, command: Array) -> Array:
        """The action that would ask for `command` now."""

    @abc.abstractmethod
    def is_over(self, observation: Observation, command: Array, age: Array) -> Array:
        """Whether each command has ended, `age` env steps after it was given."""

    def in_hindsight(self, steps: Batch, ends: Array) -> tuple[Array, Array]:
        """For a dataset's steps, in order: a command that explains each, and whether it is over.

        No command may outlast a step marked in `ends`.
        """
        raise self.refuse("cannot tell its commands from a dataset. Use `link: subgoal`.")

    def lower_spec(self) -> Spec:
        """The spaces of the level below."""
        return Spec(**{**dict(self.spec), "goal": self.goal_layout})

    def view(self, observation: Observation, goal: Array) -> Observation:
        """The observation as the level below stores it."""
        return observation

    def conceal(self, state: Array) -> Array:
        """The state as the networks below see it."""
        return state

    def repertoire(self) -> Array:
        """One action for each behaviour, to show them all."""
        return np.empty(0)


class Terminator(Module):
    """Knows when an option should end. It sits at the level below the option link."""

    @abc.abstractmethod
    def termination(self, inputs: Tensor) -> Tensor:
        """The chance of ending here, (rows,)."""

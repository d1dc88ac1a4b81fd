"""What joins two levels of a hierarchy."""

import abc
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from hrl.core.arrays import takes_tensors
from hrl.core.batch import Batch, Observation
from hrl.core.module import Module
from hrl.core.spaces import Actions, Array, Layout, Spec
from hrl.roles.task import Task


@dataclass
class Commands:
    """The latest command of each of N lanes. Every array has one row for each lane."""

    lanes: Array
    """Which lanes these are."""
    command: Array
    """The goal of the level below."""
    goal: Array
    """The goal that the level above had when it gave the command."""
    age: Array
    """Env steps taken under the command."""
    reward: Array
    """What the level above has earned during it. Only training counts this."""
    open: Array
    """Whether it is still in force."""
    notes: dict[str, Array]
    """What hooks keep with a command. It is saved, and evaluation has a copy of its own."""


class CommandHooks:
    """The moments in a command's life. A hook keeps its state in `commands.notes`."""

    def on_open(self, commands: Commands, explore: Array, rng: np.random.Generator | None) -> None:
        """These commands have just been given.

        For lanes marked in `explore`, draw from the module's own stream. For the others draw from
        `rng`, or draw nothing if it is None.
        """

    def explores(self, commands: Commands) -> Array | bool:
        """Whether the levels below may explore under each command."""
        return True

    def on_step(self, commands: Commands, observation: Observation, goal: Array) -> Array | bool:
        """An env step has led to `observation`. Returns whether this hook ends each command."""
        return False

    def on_record(self, commands: Commands) -> None:
        """In training: the level below is about to take in that step."""

    def extras(self, commands: Commands) -> dict[str, Array]:
        """Arrays to store in `Batch.extras`, for those of these commands that have ended."""
        return {}

    def dataset_extras(self, below: Batch, over: Array) -> dict[str, Array]:
        """The same for a dataset's steps, `below`: one row for each step that is marked `over`."""
        return {}


class Link(Module, Task, CommandHooks):
    """Says what a level's action means to the level below, when it ends, and what it pays there.

    An action becomes a *command*. The command is stored as the upper level's action, and is the
    goal of the level below. Set `actions` and `goal_layout` in `setup`, and write `command`,
    `action` and `is_over`. By default the level below is paid what the upper level is paid.
    """

    actions: Actions
    """What the level above chooses from. Set it in `setup`."""
    goal_layout: Layout
    """The goals of the level below. Set it in `setup`."""
    in_goal_space: bool = False
    """Whether commands are goals of the same kind as this level's own."""
    names_behaviour: bool = False
    """Whether commands are options or skills, which the networks below see just as they are."""
    separates: bool = False
    """Whether the level below has networks of its own for each command."""

    @property
    def asks_terminator(self) -> bool:
        """Whether a `Terminator` at the level below may end a command."""
        return False

    @property
    def test_rate(self) -> float:
        """The share of commands that are carried out with no exploration below."""
        return 0.0

    @property
    def sums_rewards(self) -> bool:
        """Whether the level above earns every reward during a command, or only the last."""
        return True

    @property
    def cuts(self) -> int:
        """In how many ways the top level cuts a dataset into commands, each from a step later on.

        It may be at most the length of a command that nothing ends early.
        """
        return 1

    @property
    def sets_places(self) -> bool:
        """Whether commands are comparable with the achieved goals below, so videos mark them."""
        seen = Observation.zeros(self.spec, 1)
        width = self.view(seen, seen.achieved_goal).achieved_goal.shape[1]
        return not self.names_behaviour and width == self.goal_layout.size

    @property
    def radius(self) -> float | None:
        return None

    @abc.abstractmethod
    def command(self, observation: Observation, action: Array) -> Array:
        """What `action` asks for, [N, goal_layout.size], in a form whose meaning never changes."""

    @abc.abstractmethod
    def action(self, observation: Observation, command: Array) -> Array:
        """The action that would ask for `command` now. Learners get it in place of the command."""

    @abc.abstractmethod
    def is_over(self, observation: Observation, command: Array, age: Array) -> Array:
        """Whether each command has ended, `age` env steps after it was given, [N]."""

    def command_towards(self, observation: Observation, goal: Array, action: Array) -> Array:
        """As `command`, for a link that needs this level's goal too."""
        return self.command(observation, action)

    @takes_tensors
    def reward(self, batch: Batch) -> Array:
        return batch.reward

    @takes_tensors
    def ends(self, batch: Batch) -> Array:
        return batch.failed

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

    @takes_tensors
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
        """The chance of ending here, [N]."""

"""The role that joins two levels of a hierarchy."""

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
    """The latest command in each of N envs. Every array has one row for each env."""

    lanes: Array
    """The indices of these envs."""
    command: Array
    """The goal of the level below."""
    goal: Array
    """The goal that the level above had when it gave the command."""
    age: Array
    """The number of env steps taken under the command."""
    reward: Array
    """The reward of the level above during the command. It is counted only in training."""
    open: Array
    """Whether the command is still active."""
    notes: dict[str, Array]
    """The hooks' state for each command. It is saved, and evaluation has its own copy."""


class CommandHooks:
    """Hooks that are called during a command. They keep their state in `commands.notes`."""

    def on_open(self, commands: Commands, explore: Array, rng: np.random.Generator | None) -> None:
        """Called when these commands have just been given.

        For envs marked in `explore`, draw random numbers from the module's own stream. For the
        others, draw from `rng`, or act deterministically if it is None.
        """

    def explores(self, commands: Commands) -> Array | bool:
        """Whether the levels below may explore under each command."""
        return True

    def on_step(self, commands: Commands, observation: Observation, goal: Array) -> Array | bool:
        """Called after each env step. Returns whether to end each command."""
        return False

    def on_record(self, commands: Commands) -> None:
        """Called in training, just before the level below stores an env step."""

    def extras(self, commands: Commands) -> dict[str, Array]:
        """Arrays to store in `Batch.extras` for the commands that have ended."""
        return {}

    def dataset_extras(self, below: Batch, over: Array) -> dict[str, Array]:
        """Arrays for `Batch.extras` from a dataset's steps, one row for each marked `over`."""
        return {}


class Link(Module, Task, CommandHooks):
    """Defines a level's action as a task for the level below: its goal, reward and end.

    An action becomes a *command*. The command is stored as the upper level's action, and is the
    goal of the level below. Set `actions` and `goal_layout` in `setup`, and write `command`,
    `action` and `is_over`. By default the level below gets the same reward as the upper level.
    """

    actions: Actions
    """The action space of the upper level. Set it in `setup`."""
    goal_layout: Layout
    """The layout of the lower level's goals. Set it in `setup`."""
    in_goal_space: bool = False
    """Whether commands are goals of the same kind as this level's own."""
    names_behaviour: bool = False
    """Whether commands are options or skills. The networks below then see them unnormalised."""
    separates: bool = False
    """Whether the level below has separate networks for each command."""
    feature_size: int = 0
    """If it is above 0, the networks below see `features` in place of their `goal_inputs`."""

    @property
    def asks_terminator(self) -> bool:
        """Whether a `Terminator` at the level below may end a command."""
        return False

    @property
    def test_rate(self) -> float:
        """The share of commands that run with no exploration in the levels below."""
        return 0.0

    @property
    def sums_rewards(self) -> bool:
        """Whether the upper level's reward is the sum over a command, or the last step's."""
        return True

    @property
    def cuts(self) -> int:
        """The number of start offsets used to split a dataset's trajectories into commands.

        It must not exceed the full length of a command. Only the top level's link is asked.
        """
        return 1

    @property
    def sets_places(self) -> bool:
        """Whether commands are comparable with achieved goals below. Videos then mark them."""
        seen = Observation.zeros(self.spec, 1)
        width = self.view(seen, seen.achieved_goal).achieved_goal.shape[1]
        return not self.names_behaviour and width == self.goal_layout.size

    @property
    def radius(self) -> float | None:
        return None

    @abc.abstractmethod
    def command(self, observation: Observation, action: Array) -> Array:
        """Map actions to commands, [N, goal_layout.size].

        Commands are stored in replay, so their meaning must not change during training.
        """

    @abc.abstractmethod
    def action(self, observation: Observation, command: Array) -> Array:
        """Map commands back to the actions that would give them now. Learners train on these."""

    @abc.abstractmethod
    def is_over(self, observation: Observation, command: Array, age: Array) -> Array:
        """Whether each command has ended, `age` env steps after it was given, [N]."""

    @takes_tensors
    def command_towards(self, observation: Observation, goal: Array, action: Array) -> Array:
        """Map actions to commands, given this level's goal. By default it calls `command`."""
        return self.command(observation, action)

    @takes_tensors
    def reward(self, batch: Batch) -> Array:
        return batch.reward

    @takes_tensors
    def ends(self, batch: Batch) -> Array:
        return batch.failed

    def in_hindsight(self, steps: Batch, ends: Array) -> tuple[Array, Array]:
        """Infer a command for each of a dataset's ordered steps, and whether it ends there.

        Every command must end at a step that is marked in `ends`, if not before.
        """
        raise self.refuse("cannot infer its commands from a dataset. Use `link: subgoal`.")

    def lower_spec(self) -> Spec:
        """The spaces of the level below."""
        return Spec(**{**dict(self.spec), "goal": self.goal_layout})

    @takes_tensors
    def view(self, observation: Observation, goal: Array) -> Observation:
        """The observation as the level below stores it."""
        return observation

    @takes_tensors
    def conceal(self, state: Array) -> Array:
        """The state as the networks below see it, for example with some entries set to zero."""
        return state

    def features(self, observation: Observation, command: Array) -> Array:
        """Commands as inputs of the networks below, [N, feature_size], given what `view` gave."""
        raise NotImplementedError

    def caption(self, command: Array) -> str:
        """Words for one command, [goal_layout.size], which videos show."""
        return ""

    def repertoire(self) -> Array:
        """One action for each option or skill, so that videos and pictures can show them all."""
        return np.empty(0)


class Terminator(Module):
    """Decides when an option ends. It belongs to the level below the option link."""

    @abc.abstractmethod
    def termination(self, inputs: Tensor) -> Tensor:
        """The probability that the option ends at each of these inputs, [N]."""

"""The roles that modules fill. A module may fill several."""

import abc
from collections.abc import Callable, Hashable, Mapping

import numpy as np
from torch import Tensor

from hrl.core.batch import Batch, Decision, Moment, Observation, Request, Stint, TrainBatch
from hrl.core.module import Module
from hrl.core.spaces import Actions, Array, Layout, Spec
from hrl.core.state import Service

Update = Callable[[TrainBatch], Mapping[str, Tensor]]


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


class Prioritizer(Module):
    """Draws the rows that the level's learner gets, in place of uniform draws."""

    @abc.abstractmethod
    def draw(self, count: int) -> Array:
        """Rows of replay."""

    @abc.abstractmethod
    def weights(self, rows: Array) -> Array:
        """The weight of each in the critic's loss."""

    @abc.abstractmethod
    def reprioritize(self, rows: Array, errors: Array) -> None:
        """Hear the absolute TD errors of rows that were drawn."""


class Source(Module):
    """Supplies a share of every sample of the level's learner, beside its experience."""

    @property
    @abc.abstractmethod
    def share(self) -> float:
        """From 0 to 1. It is 0 while there is nothing to supply."""

    @abc.abstractmethod
    def sample(self, count: int, request: Request) -> Batch:
        """Transitions with their discounts, as the stages get them."""


class Policy(Module):
    """Chooses actions."""

    @abc.abstractmethod
    def act(self, moment: Moment, carry: dict[str, Array]) -> Decision:
        """Arrays put in `carry` come back at the next decision, and are zero in a new episode."""

    def route(self, observation: Observation, goal: Array) -> Array | None:
        """For videos: the points in goal space that one lane means to pass, if it plans any."""
        return None


class Valuer(Module):
    """Knows what a situation is worth."""

    @abc.abstractmethod
    def value(self, inputs: Tensor) -> Tensor:
        """The value of acting as well as it can from here on, (rows,)."""


class Terminator(Module):
    """Knows when an option should end. It sits at the level below the option link."""

    @abc.abstractmethod
    def termination(self, inputs: Tensor) -> Tensor:
        """The chance of ending here, (rows,)."""


class Explorer(Module):
    """Changes actions, in training only."""

    @abc.abstractmethod
    def explore(self, action: Array, moment: Moment, carry: dict[str, Array]) -> Array:
        """The actions to take instead. `carry` is as for a policy."""


class Observer(Module):
    """Sees new experience."""

    @abc.abstractmethod
    def observe(self, batch: Batch) -> None:
        """Look at transitions as they are stored, without changing them."""


class Transform(Module):
    """Changes transitions before they are stored."""

    @abc.abstractmethod
    def transform(self, batch: Batch) -> Batch:
        """The same rows, changed. What it adds to a reward survives relabelling."""


class Normalizer(Module):
    """Rescales what the networks see."""

    @abc.abstractmethod
    def normalize(self, features: Array) -> Array:
        """Rescaled features, (rows, `Features.numbers`). It must not change any state."""

    def as_affine(self) -> tuple[Array, Array, float] | None:
        """For `device_replay`: the mean, factor and clip that `normalize` comes to, if any do."""
        return None


class Relabeler(Module):
    """Chooses the goals that sampled rows are learned for."""

    @abc.abstractmethod
    def goals(self, rows: Array) -> Array:
        """A goal for each of these rows of replay."""

    def pairs(self, draw: Callable[[int], Array], count: int) -> tuple[Array, Array]:
        """`count` rows and their goals. Override this to favour some pairs over others."""
        rows = draw(count)
        return rows, self.goals(rows)

    def goal_set(self, name: str, rows: Array) -> tuple[Array, Array]:
        """The goals of a named set, and after how many steps each was achieved, or else 0."""
        return self.goals(rows), np.zeros(len(rows), np.int64)


class Stage(Module):
    """Changes a sample after relabelling and before normalising."""

    reads_observations: bool = True
    """Whether it may need more of an observation than its achieved goal."""

    @abc.abstractmethod
    def process(self, batch: Batch) -> Batch:
        """The changed sample. It holds the rows of several updates, and may be edited in place."""

    def usable(self, rows: Array) -> Array:
        """Which of these rows of replay it can process. No others are sampled."""
        return np.ones(len(rows), bool)


class Learner(Module):
    """Learns from samples. A module in any slot may fill this role too."""

    @property
    @abc.abstractmethod
    def request(self) -> Request:
        """The batches to be given, and how often."""

    @abc.abstractmethod
    def update(self, batch: TrainBatch) -> Mapping[str, Tensor]:
        """Make one update, and return scalars to log."""

    def next_update(self) -> Hashable | None:
        """For `graphs`: equal for updates that run the same operations. None is never captured."""
        return None

    def capture_steps(self, captured: Callable[[Update], Update]) -> None:
        """For `graphs`: an update that repeats one step may wrap that step in `captured`."""

    def replayed(self) -> None:
        """Do what `update` does besides its work on tensors, such as counting."""


class LossTerm(Module):
    """Adds to the actor's loss."""

    @abc.abstractmethod
    def loss(self, action: Tensor, batch: TrainBatch) -> Tensor:
        """A scalar, given the actor's actions for the batch, (proposals, rows, size)."""


class Phase(Module):
    """Divides training into stints. It sits at the top level."""

    @abc.abstractmethod
    def at(self, step: int) -> Stint:
        """The stint after so many env steps. It must depend on nothing else."""

    def trials(self) -> list[tuple[Stint, int]]:
        """If any, evaluation scores a copy of the agent after each: a stint, and its episodes."""
        return []


class Evaluator(Module):
    """Adds scores to every evaluation."""

    @abc.abstractmethod
    def evaluate(self, steps: Batch) -> Mapping[str, float]:
        """Scores of all its env steps, as this level sees them. It must not change any state.

        `extras["episode"]` numbers the episodes. Above a link, `action` is the command in force
        and `extras["age"]` its age, from 1.
        """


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


ROLES = (
    Policy, Learner, Explorer, Normalizer, Relabeler, Stage, LossTerm, Link, Observer, Valuer,
    Terminator, Phase, Evaluator, GoalSelector, Density, Prioritizer, Transform, Source,
)  # fmt: skip

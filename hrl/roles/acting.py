"""The roles that choose actions, goals and tasks, and that add evaluation scores."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from hrl.core.acting import Decision, PhaseSettings, PolicyInput
from hrl.core.batch import Batch, Observation
from hrl.core.module import Module
from hrl.core.spaces import Array


class Policy(Module):
    """Chooses actions."""

    reads_replay: ClassVar[bool] = False
    """Whether its level needs a replay buffer even if no module there learns."""

    @abc.abstractmethod
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        """Choose an action for each of N envs.

        `carry` holds the policy's acting state. An array with N rows that you put in it comes back
        at the next decision. An env's rows are reset to zeros when its episode ends.
        """

    def explain(self, moment: PolicyInput, carry: dict[str, Array]) -> dict[str, Any]:
        """Return what lies behind `act`, for a loaded policy's probabilities and values.

        The keys are any of `logits` and `action_values`, each a tensor [N, options] after the mask,
        `value`, [N], and `density`, a `torch.distributions.Distribution` of each continuous entry.
        """
        return {}

    def route(self, observation: Observation, goal: Array) -> Array | None:
        """The goals [steps, goal] on one env's planned path, which videos draw, or None."""
        return None

    def plan_steps(
        self, carry: dict[str, Array], entry_names: Sequence[str] | None
    ) -> tuple[list[str], int] | None:
        """The names of the steps of the first env's plan, and the index of the current one.

        Videos list them. `entry_names` has a name for each entry of a goal, if the env gives any. A
        policy that does not plan in steps returns None.
        """
        return None


class Explorer(Module):
    """Changes the policy's actions during training. It is not used in evaluation."""

    @abc.abstractmethod
    def explore(self, action: Array, moment: PolicyInput, carry: dict[str, Array]) -> Array:
        """Return the actions to take, in the shape of `action`.

        `carry` holds arrays with one row for each env, which last until that env's episode ends.
        """


class GoalSelector(Module):
    """Chooses the goal to pursue in each training episode. It belongs to the top level."""

    @abc.abstractmethod
    def choose(self, observation: Observation, task_goal: Array) -> Array:
        """Return a goal [N, goal] for each episode's first observation. It may be `task_goal`."""

    def finished(self, start: Observation, goal: Array, reached: Array) -> None:
        """Called when episodes with a chosen goal end. `reached` [N] says which ever met it."""


class Density(Module):
    """Estimates the density of achieved goals, for use by other modules."""

    @abc.abstractmethod
    def log_density(self, goals: Array) -> Array:
        """The log-density of goals [N, goal], as finite numbers [N]."""


class Phase(Module):
    """Divides training into phases, each with its own task and set of learning levels.

    It belongs to the top level.
    """

    @abc.abstractmethod
    def at(self, step: int) -> PhaseSettings:
        """The phase after `step` env steps. It must depend only on `step`."""

    def trials(self) -> list[tuple[PhaseSettings, int]]:
        """Test tasks, each with the number of episodes for which a copy adapts before scoring."""
        return []


class Evaluator(Module):
    """Adds scores to every evaluation."""

    @abc.abstractmethod
    def evaluate(self, steps: Batch) -> Mapping[str, float]:
        """Compute scores from all env steps of an evaluation, as this level sees them.

        It must not change any state. `extras["episode"]` numbers the episodes. Above a link,
        `action` is the active command and `extras["age"]` is its age in env steps, starting at 1.
        """

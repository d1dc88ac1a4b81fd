"""Explorers. Continuous actions are in [-1, 1] here, whatever the env's bounds."""

import numpy as np
import pydantic

from hrl.core.acting import PolicyInput
from hrl.core.config import ModuleConfig
from hrl.core.registry import register
from hrl.core.roles import Explorer, GoalSpace, Link, Task
from hrl.core.schedule import Probability, Scheduled, ScheduledProbability, value_at
from hrl.core.spaces import Array


def _random(explorer: Explorer, moment: PolicyInput, chosen: Array) -> Array:
    """Allowed actions for the lanes marked in `chosen`."""
    mask = None if moment.mask is None else moment.mask[chosen]
    return explorer.spec.actions.random(int(chosen.sum()), explorer.rng, mask)


@register("warmup")
class Warmup(Explorer):
    """Acts uniformly at random at the start of training."""

    class Config(ModuleConfig):
        steps: pydantic.NonNegativeInt = 1000
        """How many of this level's decisions are random."""

    config: Config

    def explore(self, action: Array, moment: PolicyInput, carry: dict[str, Array]) -> Array:
        if (left := self.config.steps - moment.step) > 0:
            action[:left] = _random(self, moment, np.arange(len(action)) < left)
        return action


class _Noise(Explorer):
    def setup(self) -> None:
        if self.spec.actions.discrete:
            raise self.refuse(
                "adds noise to continuous actions, but these are discrete. Use `epsilon`."
            )


@register("gaussian")
class GaussianNoise(_Noise):
    """Adds independent Gaussian noise."""

    class Config(ModuleConfig):
        std: Scheduled = 0.1
        """The noise's deviation."""

    config: Config

    def explore(self, action: Array, moment: PolicyInput, carry: dict[str, Array]) -> Array:
        return action + self.rng.normal(0, value_at(self.config.std, moment.step), action.shape)


@register("ou")
class OrnsteinUhlenbeckNoise(_Noise):
    """Adds noise that is correlated in time: x becomes (1 - theta) x + std N(0, 1)."""

    class Config(ModuleConfig):
        std: Scheduled = 0.2
        """The deviation of each step's new noise."""
        theta: float = pydantic.Field(0.15, gt=0, le=1)
        """The share of the noise that fades in a step."""

    config: Config

    def explore(self, action: Array, moment: PolicyInput, carry: dict[str, Array]) -> Array:
        fresh = self.rng.normal(0, value_at(self.config.std, moment.step), action.shape)
        carry["noise"] = (1 - self.config.theta) * carry.get("noise", 0.0) + fresh
        return action + carry["noise"]


@register("epsilon")
class EpsilonRandom(Explorer):
    """Now and then takes a uniformly random action, and may hold it for some steps."""

    class Config(ModuleConfig):
        p: ScheduledProbability = 0.1
        """The chance of starting a random action."""
        hold: pydantic.PositiveInt = 1
        """For how many decisions it is repeated."""

    config: Config

    def explore(self, action: Array, moment: PolicyInput, carry: dict[str, Array]) -> Array:
        left = carry.setdefault("left", np.zeros(len(action), np.int64))
        held = carry.setdefault("held", np.zeros_like(action))
        start = (left == 0) & (self.rng.random(len(action)) < value_at(self.config.p, moment.step))
        if moment.mask is not None:  # an action that is no longer allowed is let go
            left *= self.spec.actions.allows(held, moment.mask)
        held[start] = _random(self, moment, start)
        left[start] = self.config.hold
        holding = np.flatnonzero(left)
        action[holding] = held[holding]
        left[holding] -= 1
        return action


@register("go-explore")
class GoExplore(Explorer):
    """Once the goal is reached, acts more and more randomly (as in arXiv 2007.02832)."""

    class Config(ModuleConfig):
        growth: Probability = 0.1
        """What each decision at the goal adds to the chance of a random action in its episode."""

    config: Config

    def setup(self) -> None:
        self.task: Task = self.need(Task)
        self.space: GoalSpace = self.need(GoalSpace)
        if not self.spec.goal.size or (isinstance(self.task, Link) and self.task.names_behaviour):
            raise self.refuse("needs goals that are places, and its level has none. Use `epsilon`.")

    def explore(self, action: Array, moment: PolicyInput, carry: dict[str, Array]) -> Array:
        pair, space = (moment.observation.achieved_goal, moment.goal), self.space
        there = self.task.near(*pair) if space.is_plain else space.near(*pair, self.task)
        carry["visits"] = carry.get("visits", 0) + there.astype(np.int64)
        random = self.rng.random(len(action)) < self.config.growth * carry["visits"]
        action[random] = _random(self, moment, random)
        return action

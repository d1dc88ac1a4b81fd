"""Explorers. Continuous actions are in [-1, 1] here, whatever the env's bounds are."""

import math

import numpy as np
import pydantic

from hrl.core.acting import PolicyInput
from hrl.core.arrays import blend, fresh, is_traced, takes_tensors, zeros
from hrl.core.config import ModuleConfig
from hrl.core.registry import register
from hrl.core.schedule import Probability, Scheduled, ScheduledProbability, value_at
from hrl.core.spaces import Array
from hrl.roles import Explorer, GoalSpace, Link, Task


class RandomActions(Explorer):
    """The base of explorers that replace whole actions, and so suit any action space."""

    takes_mixed_actions = True

    def _random(self, action: Array, moment: PolicyInput) -> Array:
        """Draw an allowed action for each env."""
        shape = (action.shape[0], self.spec.actions.size)
        uniform = fresh(lambda: self.rng.random(shape, "float32"), action)
        return self.spec.actions.from_uniform(uniform, moment.mask)

    def _hold(
        self, chosen: Array, hold: int, action: Array, moment: PolicyInput, carry: dict[str, Array]
    ) -> Array:
        """Start a random action in the envs marked in `chosen`, and take it `hold` times."""
        if hold == 1:
            return blend(chosen, self._random(action, moment), action)
        left, held = carry.get("left", zeros(action, dtype="int64")), carry.get("held", action)
        start = (left == 0) & chosen
        if moment.mask is not None:  # an action that is no longer allowed is not repeated
            left = left * self.spec.actions.allows(held, moment.mask)
        carry["held"], left = blend(start, self._random(action, moment), held), left + start * hold
        carry["left"] = left - (holding := left > 0) * 1
        return blend(holding, carry["held"], action)


@register("warmup")
class Warmup(RandomActions):
    """Acts uniformly at random at the start of training."""

    class Config(ModuleConfig):
        steps: pydantic.NonNegativeInt = 1000
        """The number of this level's decisions that are random."""

    config: Config

    @takes_tensors
    def explore(self, action: Array, moment: PolicyInput, carry: dict[str, Array]) -> Array:
        if moment.step >= self.config.steps and not is_traced():
            return action
        order, steps = np.arange(action.shape[0]), self.config.steps
        return blend(
            fresh(lambda: order < steps - moment.step, action), self._random(action, moment), action
        )


class ActionNoise(Explorer):
    """The base of explorers that add noise to continuous actions."""

    def setup(self) -> None:
        if (actions := self.spec.actions).options:
            kind = "discrete" if actions.discrete else "mixed"
            raise self.refuse(
                f"adds noise to continuous actions, but these are {kind}. Use `epsilon`."
            )


@register("gaussian")
class GaussianNoise(ActionNoise):
    """Adds independent Gaussian noise."""

    class Config(ModuleConfig):
        std: Scheduled = 0.1
        """The standard deviation of the noise."""

    config: Config

    @takes_tensors
    def explore(self, action: Array, moment: PolicyInput, carry: dict[str, Array]) -> Array:
        std, shape = self.config.std, tuple(action.shape)
        return action + fresh(lambda: self.rng.normal(0, value_at(std, moment.step), shape), action)


@register("ou")
class OrnsteinUhlenbeckNoise(ActionNoise):
    """Adds noise that is correlated in time: x becomes (1 - theta) x + std N(0, 1)."""

    class Config(ModuleConfig):
        std: Scheduled = 0.2
        """The standard deviation of each step's new noise."""
        theta: float = pydantic.Field(0.15, gt=0, le=1)
        """The share of the noise that decays in a step."""
        entries: pydantic.PositiveInt | None = None
        """For actions with more entries than this, scale the noise down to keep the same norm."""

    config: Config

    @takes_tensors
    def explore(self, action: Array, moment: PolicyInput, carry: dict[str, Array]) -> Array:
        c, shape = self.config, tuple(action.shape)
        scale = math.sqrt(min((c.entries or shape[1]) / shape[1], 1))
        new = fresh(lambda: self.rng.normal(0, scale * value_at(c.std, moment.step), shape), action)
        carry["noise"] = (1 - c.theta) * carry.get("noise", 0.0) + new
        return action + carry["noise"]


@register("epsilon")
class EpsilonRandom(RandomActions):
    """Takes a uniformly random action with probability `p`, and may repeat it for some steps."""

    class Config(ModuleConfig):
        p: ScheduledProbability = 0.1
        """The probability of starting a random action."""
        hold: pydantic.PositiveInt = 1
        """The number of decisions for which a random action is repeated."""

    config: Config

    @takes_tensors
    def explore(self, action: Array, moment: PolicyInput, carry: dict[str, Array]) -> Array:
        p, count = self.config.p, action.shape[0]
        chosen = fresh(lambda: self.rng.random(count) < value_at(p, moment.step), action)
        return self._hold(chosen, self.config.hold, action, moment, carry)


@register("roam")
class Roam(RandomActions):
    """Takes repeated random actions while the level above sets `roam` in its decision's extras."""

    class Config(ModuleConfig):
        hold: pydantic.PositiveInt = 4
        """The number of decisions for which a random action is repeated."""

    config: Config

    def setup(self) -> None:
        if not isinstance(self.need(Task), Link):
            raise self.refuse("works only below a level such as `latent-planner`. Use `epsilon`.")

    @takes_tensors
    def explore(self, action: Array, moment: PolicyInput, carry: dict[str, Array]) -> Array:
        if "roam" not in moment.above:
            raise self.refuse(
                "needs a level above that says when to roam, such as `latent-planner`. "
                "Put one above it, or remove it."
            )
        return self._hold(moment.above["roam"], self.config.hold, action, moment, carry)


@register("go-explore")
class GoExplore(RandomActions):
    """Acts more and more randomly once the goal is reached, as MEGA does (arXiv 2007.02832)."""

    class Config(ModuleConfig):
        growth: Probability = 0.1
        """Each decision at the goal adds this to the episode's probability of a random action."""
        hold: pydantic.PositiveInt = 1
        """The number of decisions for which a random action is repeated, to get further."""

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
        return self._hold(random, self.config.hold, action, moment, carry)

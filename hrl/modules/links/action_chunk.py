"""Action chunking (arXiv 2507.07969)."""

from typing import Literal

import numpy as np

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import at_most, pick, takes_tensors, zeros
from hrl.core.batch import Batch, Observation, last_in_runs, places_in_runs
from hrl.core.config import ModuleConfig
from hrl.core.limits import Count
from hrl.core.registry import register
from hrl.core.spaces import Actions, Array, Layout, Leaf
from hrl.roles import Link, Policy, Task


@register("action-chunk")
class ActionChunk(Link):
    """The level's action is a chunk of `period` env actions, run open loop (arXiv 2507.07969).

    Any learner for continuous actions then learns the value of whole chunks, which gives n-step
    returns with no off-policy bias. Its gamma applies once for each chunk. Put `policy:
    chunk-player` in the level below. Unlike in the paper, chunks that are collected online never
    overlap.
    """

    class Config(ModuleConfig):
        period: Count = 5
        """The number of env steps in a chunk."""
        upper_reward: Literal["sum", "last"] = "sum"
        """Whether a chunk's reward is the sum or the last step's. Hindsight needs `last`."""
        overlap: bool = False
        """At the top level, begin a chunk at every step of a dataset, as the paper does."""

    config: Config

    def setup(self) -> None:
        if self.spec.actions.discrete:
            raise self.refuse("needs continuous actions, and these are discrete. Remove it.")
        size = self.config.period * self.spec.actions.size
        self.actions, self.goal_layout = Actions(size=size), Layout(leaves=(Leaf(shape=(size,)),))

    @property
    def sums_rewards(self) -> bool:
        return self.config.upper_reward == "sum"

    @property
    def cuts(self) -> int:
        return self.config.period if self.config.overlap else 1

    @property
    def sets_places(self) -> bool:
        return False

    @takes_tensors
    def view(self, observation: Observation, goal: Array) -> Observation:
        """The lower level's goal is the chunk, so its achieved goal is all zeros."""
        return observation.replace(achieved_goal=zeros(goal, self.goal_layout.size))

    @takes_tensors
    def command(self, observation: Observation, action: Array) -> Array:
        return action

    @takes_tensors
    def action(self, observation: Observation, command: Array) -> Array:
        return command

    @takes_tensors
    def is_over(self, observation: Observation, command: Array, age: Array) -> Array:
        return age >= self.config.period

    def in_hindsight(self, steps: Batch, ends: Array) -> tuple[Array, Array]:
        """A chunk that is cut short repeats its last action."""
        period, index = self.config.period, np.arange(len(steps))
        age, last = places_in_runs(ends) % period, last_in_runs(ends)
        taken = np.minimum((index - age)[:, None] + np.arange(period), last[:, None])
        return steps.action[taken].reshape(len(steps), -1), ends | (age == period - 1)


@register("chunk-player")
class ChunkPlayer(Policy):
    """Takes the next action of the chunk that an `action-chunk` link has passed down."""

    def setup(self) -> None:
        if not isinstance(self.need(Task), ActionChunk):
            raise self.refuse("works only at the level below `link: action-chunk`. Move it there.")

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        chunks = moment.goal.reshape(moment.goal.shape[0], -1, self.spec.actions.size)
        age = at_most(moment.command_age, chunks.shape[1] - 1)  # an idle env's chunk may be over
        return Decision(pick(chunks, age))

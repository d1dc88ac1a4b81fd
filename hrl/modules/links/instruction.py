"""A link whose commands are sentences."""

from typing import Literal

import pydantic

from hrl.core.arrays import cast, like, takes_tensors
from hrl.core.batch import Batch, Observation
from hrl.core.config import ModuleConfig
from hrl.core.registry import register
from hrl.core.spaces import Actions, Array
from hrl.nets import frozen
from hrl.roles import Link
from hrl.roles.task import euclidean


@register("instruction")
class Instruction(Link):
    """The action picks a sentence, which is the goal of the level below (arXiv 1906.07343).

    A command ends when a step achieves that sentence, or after `period`. The level below gets 0
    for that step and -1 for any other, and may relabel with `her-words`.
    """

    class Config(ModuleConfig):
        sentences: tuple[str, ...] = pydantic.Field(min_length=2)
        """The instructions to choose from, in the words that `task.achieved_goal` uses."""
        period: pydantic.PositiveInt = 16
        """The most env steps that a command lasts."""
        upper_reward: Literal["sum", "last"] = "last"
        """Whether this level's reward is the sum over a command, or the last step's. A sum of costs
        would favour commands that are already fulfilled, since those end at once."""

    config: Config
    unsaved = ("_commands",)

    def setup(self) -> None:
        if not self.spec.goal.is_text:
            raise self.refuse("needs goals that are sentences. Set task.desired_goal=text.")
        sentences = self.config.sentences
        if len({*sentences} - {""}) < len(sentences):
            raise self.refuse("has an empty or a repeated sentence. Remove it.")
        self.actions = Actions(size=len(sentences), discrete=True)
        self.goal_layout = self.spec.goal
        self._commands = frozen.encode(self.spec.goal.leaves[0], sentences)

    @property
    def sums_rewards(self) -> bool:
        return self.config.upper_reward == "sum"

    @property
    def radius(self) -> float:
        return frozen.SAME_FEATURES

    @property
    def sets_places(self) -> bool:
        return False

    @takes_tensors
    def command(self, observation: Observation, action: Array) -> Array:
        return like(self._commands, action)[action]

    @takes_tensors
    def action(self, observation: Observation, command: Array) -> Array:
        return euclidean(command[:, None], like(self._commands, command)).argmin(1)

    @takes_tensors
    def is_over(self, observation: Observation, command: Array, age: Array) -> Array:
        return self.near(observation.achieved_goal, command) | (age >= self.config.period)

    @takes_tensors
    def reward(self, batch: Batch) -> Array:
        return cast(self.reached(batch), "float32") - 1

    @takes_tensors
    def ends(self, batch: Batch) -> Array:
        return self.reached(batch)

    def failure_value(self, least_reward: float, gamma: float) -> float:
        return -1 / (1 - gamma) if gamma < 1 else -float(self.config.period)

    def caption(self, command: Array) -> str:
        return self.config.sentences[int(self.action(None, command[None])[0])]  # type: ignore[arg-type]

"""Extra terms of the actor's loss."""

from typing import Literal

import pydantic
from torch import Tensor

from hrl.core.arrays import at_most, cast, takes_tensors
from hrl.core.batch import Batch
from hrl.core.config import ModuleConfig, OptionalConfig
from hrl.core.limits import Span
from hrl.core.registry import register
from hrl.core.train_batch import TrainBatch
from hrl.data.replay import Replay
from hrl.modules.learners.ddpg import DDPG
from hrl.modules.learners.sac import SAC
from hrl.roles import GoalSpace, Learner, LossTerm, Stage, Task

NO_FILTER = "needs ddpg, td3 or sac, whose critic filters the actions."


def _require_continuous(term: LossTerm) -> None:
    if term.spec.actions.discrete:
        raise term.refuse("works on continuous actions, and these are discrete. Remove it.")


@register("action-penalty")
class ActionPenalty(LossTerm):
    """The mean squared action, which keeps a tanh actor from saturating."""

    class Config(ModuleConfig):
        weight: pydantic.NonNegativeFloat = 0.1
        """The term's weight beside the value."""

    config: Config

    def setup(self) -> None:
        _require_continuous(self)

    def loss(self, action: Tensor, batch: TrainBatch) -> Tensor:
        return self.config.weight * action.square().mean()


@register("cloning")
class Cloning(LossTerm):
    """The mean squared distance from the stored actions, as in Nair et al. 2018 (arXiv 1709.10089).

    Unlike in the paper, where it is half a sum over demonstrations, it is a mean over action
    entries and over the whole batch, in which other rows count as 0.
    """

    class Config(OptionalConfig):
        weight: pydantic.NonNegativeFloat = 1.0
        """The term's weight beside the value."""
        rows: Literal["dataset", "all"] = "dataset"
        """Clone the dataset's actions, or the agent's own past ones too."""
        only_better: bool = False
        """Clone an action only where the critic values it above the actor's."""
        gaussian: bool = False
        """Take half the sum over action entries: -log pi under a Gaussian of deviation 1."""

    config: Config
    unsaved = ("needs_dataset",)

    def setup(self) -> None:
        _require_continuous(self)
        self.needs_dataset = self.config.rows == "dataset"

    def loss(self, action: Tensor, batch: TrainBatch) -> Tensor:
        gaps = (action - batch.action).square().mean(-1)
        if self.config.gaussian:
            gaps = gaps * (action.shape[-1] / 2)
        if self.config.rows == "dataset":
            gaps = gaps * (0 if batch.from_dataset is None else batch.from_dataset)
        if self.config.only_better:
            if batch.advantage is None:
                if self.config.optional:
                    return 0 * gaps.mean()
                raise self.refuse("needs ddpg, td3 or sac for `only_better`. Set it to false.")
            gaps = gaps * (batch.advantage > 0)
        return self.config.weight * gaps.mean()


@register("self-imitation")
class SelfImitation(Stage, LossTerm):
    """Clones the agent's own actions where they led nearer to the goal and beat the actor's.

    As a stage it marks the rows after which the achieved goal came nearer to the row's goal. As a
    loss term it adds the mean squared distance from the stored action on those of them whose action
    the critic values above the actor's. The filter by value is that of arXiv 1709.10089.
    """

    reads_observations = False

    class Config(OptionalConfig):
        weight: pydantic.NonNegativeFloat = 1.0
        """The term's weight beside the value."""
        ahead: Span = 10
        """How many decisions later the distance is measured again."""
        least_gain: pydantic.NonNegativeFloat = 0.4
        """Nearer means by more than this share of the task's radius."""

    config: Config

    def setup(self) -> None:
        _require_continuous(self)
        if ".stages." not in self.path or not self.spec.goal.size:
            raise self.refuse(
                "marks rows by their goals. Put it in `stages`, at a level with goals."
            )
        if self.config.optional and not isinstance(self.need(Learner), DDPG | SAC):
            raise self.refuse(NO_FILTER)
        self.replay: Replay = self.need(Replay)
        self.task: Task = self.need(Task)
        self.space: GoalSpace = self.need(GoalSpace)

    @takes_tensors
    def process(self, batch: Batch) -> Batch:
        replay, gap, c = self.replay, self.space.gap, self.config
        later = replay.shift(batch.rows, at_most(replay.steps_left(batch.rows), c.ahead))
        gain = gap(batch.observation.achieved_goal, batch.goal)
        gain = gain - gap(replay.read("achieved_goal", later), batch.goal)
        least = c.least_gain * (self.space.radius or self.task.radius or 0.0)
        batch.extras["led_nearer"] = cast((gain > least) & (batch.rows >= 0), "float32")
        return batch

    def loss(self, action: Tensor, batch: TrainBatch) -> Tensor:
        if batch.advantage is None:
            if self.config.optional:  # under a subclass with an actor's loss of its own
                return 0 * action.sum()
            raise self.refuse(NO_FILTER)
        chosen = batch.extras["led_nearer"] * (batch.advantage > 0)
        return self.config.weight * ((action - batch.action).square().mean(-1) * chosen).mean()

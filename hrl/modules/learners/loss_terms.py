"""Terms that are added to the actor's loss."""

from typing import Literal

import pydantic
import torch
from torch import Tensor

from hrl.core.arrays import at_most, cast, takes_tensors
from hrl.core.batch import Batch
from hrl.core.config import ModuleConfig, OptionalConfig
from hrl.core.limits import Span
from hrl.core.registry import register
from hrl.core.train_batch import TrainBatch
from hrl.data.replay import Replay
from hrl.learn.modes import eval_mode
from hrl.modules.learners.ddpg import DDPG
from hrl.modules.learners.sac import SAC
from hrl.roles import GoalSpace, Learner, LossTerm, Stage, Task

NO_Q_FILTER = "needs the critic of ddpg, td3 or sac to filter the actions that it clones."


@register("action-penalty")
class ActionPenalty(LossTerm):
    """Penalises the mean squared action, which keeps a tanh actor from saturating."""

    class Config(ModuleConfig):
        weight: pydantic.NonNegativeFloat = 0.1
        """The term's weight in the actor's loss."""

    config: Config

    def loss(self, action: Tensor, batch: TrainBatch) -> Tensor:
        return self.config.weight * action.square().mean()

    def setup(self) -> None:
        _require_continuous(self)


@register("cloning")
class Cloning(LossTerm):
    """Behavioural cloning: the squared error to the stored actions (arXiv 1709.10089).

    The paper takes half the sum over demonstrations. This is the mean over action entries and over
    the whole batch, in which transitions that are not cloned count as 0.
    """

    class Config(OptionalConfig):
        weight: pydantic.NonNegativeFloat = 1.0
        """The term's weight in the actor's loss."""
        rows: Literal["dataset", "all"] = "dataset"
        """Clone only the dataset's actions, or the agent's own past actions too."""
        only_better: bool = False
        """The Q-filter: clone an action only if the critic prefers it to the actor's."""
        gaussian: bool = False
        """Take half the sum over action entries, which is -log pi under a Gaussian with std 1."""

    config: Config
    unsaved = ("needs_dataset",)

    def loss(self, action: Tensor, batch: TrainBatch) -> Tensor:
        c, errors = self.config, (action - batch.action).square().mean(-1)
        if c.gaussian:
            errors = errors * (action.shape[-1] / 2)
        if c.rows == "dataset":
            errors = errors * (0 if batch.from_dataset is None else batch.from_dataset)
        if c.only_better:
            errors = errors * _q_filter(self, action, batch)
        return c.weight * errors.mean()

    def setup(self) -> None:
        _require_continuous(self)
        self.needs_dataset = self.config.rows == "dataset"
        if self.config.only_better:
            self.learner = _learner_with_q_filter(self)


@register("self-imitation")
class SelfImitation(Stage, LossTerm):
    """Clones the agent's own past actions that led towards the goal and that the critic prefers.

    As a stage, it marks the transitions after which the achieved goal came nearer to the goal. As a
    loss term, it adds the squared error to the stored action for those that also pass the Q-filter
    (arXiv 1709.10089).
    """

    class Config(OptionalConfig):
        weight: pydantic.NonNegativeFloat = 1.0
        """The term's weight in the actor's loss."""
        ahead: Span = 10
        """The number of decisions after which the distance to the goal is measured again."""
        least_gain: pydantic.NonNegativeFloat = 0.4
        """The distance must fall by more than this share of the task's success radius."""

    config: Config
    reads_observations = False

    def loss(self, action: Tensor, batch: TrainBatch) -> Tensor:
        cloned = batch.extras["led_nearer"] * _q_filter(self, action, batch)
        return self.config.weight * ((action - batch.action).square().mean(-1) * cloned).mean()

    @takes_tensors
    def process(self, batch: Batch) -> Batch:
        replay, distance, c = self.replay, self.space.gap, self.config
        later = replay.shift(batch.rows, at_most(replay.steps_left(batch.rows), c.ahead))
        gain = distance(batch.observation.achieved_goal, batch.goal)
        gain = gain - distance(replay.read("achieved_goal", later), batch.goal)
        threshold = c.least_gain * (self.space.radius or self.task.radius or 0.0)
        batch.extras["led_nearer"] = cast((gain > threshold) & (batch.rows >= 0), "float32")
        return batch

    def setup(self) -> None:
        _require_continuous(self)
        if ".stages." not in self.path or not self.spec.goal.size:
            raise self.refuse("needs goals. Put it in `stages`, at a level that has them.")
        self.learner = _learner_with_q_filter(self)
        self.replay: Replay = self.need(Replay)
        self.task: Task = self.need(Task)
        self.space: GoalSpace = self.need(GoalSpace)


def _q_filter(term: Cloning | SelfImitation, action: Tensor, batch: TrainBatch) -> Tensor:
    """Return whether Q(s, stored action) > Q(s, the actor's action), [B]."""
    if batch.advantage is not None:
        return batch.advantage > 0
    if not isinstance(term.learner, DDPG | SAC):
        raise term.refuse(f"{NO_Q_FILTER} Or set `batch.advantage` in your learner's actor loss.")
    critics = term.learner.critics  # a subclass has replaced the loss that computes the advantage
    with torch.no_grad(), eval_mode(critics):
        q = critics(batch.inputs, torch.stack([batch.action, action[0]])).amin(0)
    return q[0] > q[1]


def _learner_with_q_filter(term: Cloning | SelfImitation) -> Learner:
    """An optional term drops out now. Any other may yet get `batch.advantage` from the learner."""
    learner: Learner = term.need(Learner)
    if term.config.optional and not isinstance(learner, DDPG | SAC):
        raise term.refuse(NO_Q_FILTER)
    return learner


def _require_continuous(term: LossTerm) -> None:
    if term.spec.actions.discrete:
        raise term.refuse("works on continuous actions, and these are discrete. Remove it.")

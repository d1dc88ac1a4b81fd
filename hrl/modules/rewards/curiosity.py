"""Intrinsic rewards for novelty, which are added to the task's reward.

By default they see the whole observation and the achieved goal. They are recomputed for every
sample. In an n-step return, only the first step gets a bonus.
"""

import abc

import numpy as np
import pydantic
import torch
from torch import Tensor

from hrl.core.arrays import like, move, takes_tensors
from hrl.core.batch import Batch, Observation
from hrl.core.config import ModuleConfig
from hrl.core.input_spec import InputSpec
from hrl.core.registry import register
from hrl.core.schedule import Probability, Scheduled, value_at
from hrl.core.spaces import Array
from hrl.core.train_batch import TrainBatch
from hrl.data.replay import Replay
from hrl.learn.loss import LossValue, loss
from hrl.modules.learners.side_learners import LearnedReward
from hrl.nets.build import NetworkSlot, NetworkSpec
from hrl.nets.mlp import MLP
from hrl.nets.novelty import EMBEDDING, Distillation
from hrl.ops.distributions import categorical
from hrl.ops.moments import Moments, Recent
from hrl.roles import Link, Source, Stage
from hrl.roles.inputs import Features

MAX_NOVELTY = 5.0
NOVELTY_WINDOW = 20_000


class NoveltyBonus(LearnedReward):
    """Adds a model's prediction error to the reward, divided by its recent root mean square."""

    class Config(LearnedReward.Config):
        weight: Scheduled = 0.5
        """The bonus for a step of typical novelty. No bonus exceeds five times this."""

    config: Config

    def setup(self) -> None:
        self.replay: Replay = self.need(Replay)
        if self.find(Source):
            raise self.refuse("needs stored transitions, and `sources` add others. Remove one.")
        self.squares = Recent(1, NOVELTY_WINDOW)

    def default_inputs(self, observation: Observation) -> Array:
        layouts = (self.spec.state, self.spec.pixels, self.spec.goal)
        parts = zip(layouts, vars(observation).values(), strict=False)
        return np.concatenate([layout.encode(rows) for layout, rows in parts], 1)

    @abc.abstractmethod
    def error(self, steps: Batch) -> Tensor:
        """The prediction error of each one-step transition, [N]."""

    def process(self, batch: Batch) -> Batch:
        with torch.no_grad():
            error = self.error(self.replay.gather(batch.rows)).cpu().numpy()
        self.squares.add(np.square(error, dtype=np.float64)[:, None])
        novelty = np.minimum(error / (np.sqrt(self.squares.mean[0]) or 1.0), MAX_NOVELTY)
        bonus = value_at(self.config.weight, self.moments.count) * novelty
        return batch.replace(reward=(batch.reward + bonus).astype(np.float32), bounds=None)


@register("rnd")
class RND(NoveltyBonus):
    """Random network distillation: rewards states that are hard to predict (arXiv 1810.12894).

    Unlike in the paper, errors are scaled by their recent root mean square, and the bonus shares
    the task's value function, discount and terminations.
    """

    def setup(self) -> None:
        super().setup()
        self.network = Distillation(self.init_moments(), self.config.hidden).to(self.device)

    def error(self, steps: Batch) -> Tensor:
        return self.network(self.network_inputs(steps.next_observation))

    @loss(trains="network")
    def loss(self, batch: TrainBatch) -> LossValue:
        """The predictor's squared error."""
        assert batch.raw is not None
        return self.error(batch.raw).mean(), {}


@register("icm")
class ICM(NoveltyBonus):
    """The intrinsic curiosity module: rewards a forward model's error (arXiv 1705.05363).

    The model predicts features that are trained to reveal the action. Unlike in the paper, only
    that inverse loss trains the features, and errors are scaled by their recent root mean square.
    """

    class Config(NoveltyBonus.Config):
        forward_share: Probability = 0.2
        """The forward model's share of the loss."""
        encoder: NetworkSlot = None
        """A network to use in place of the MLP that computes the features."""

    config: Config

    def setup(self) -> None:
        super().setup()
        hidden, actions = self.config.hidden, self.spec.actions.size
        self.links: list[Link] = self.find(Link)
        self.encoder = NetworkSpec.of(self, "encoder").build(
            InputSpec(self.init_moments()), EMBEDDING
        )
        self.inverse = MLP(2 * EMBEDDING, hidden, actions, False)
        self.model = MLP(EMBEDDING + actions, hidden, EMBEDDING, False)

    def error(self, steps: Batch) -> Tensor:
        return self._losses(steps)[0]

    @loss(trains=("encoder", "inverse", "model"))
    def loss(self, batch: TrainBatch) -> LossValue:
        """(1 - forward_share) * the inverse loss + forward_share * the forward loss."""
        assert batch.raw is not None
        forward, inverse = (part.mean() for part in self._losses(batch.raw))
        logged = {"forward_loss": forward, "inverse_loss": inverse}
        return inverse.lerp(forward, self.config.forward_share), logged

    def _losses(self, steps: Batch) -> tuple[Tensor, Tensor]:
        taken = (
            self.links[0].action(steps.observation, steps.action) if self.links else steps.action
        )
        action, actions = torch.as_tensor(taken, device=self.device), self.spec.actions
        before, after = (
            self.encoder(self.network_inputs(x))
            for x in (steps.observation, steps.next_observation)
        )
        guess = self.inverse(torch.cat([before, after], 1))
        if actions.discrete:
            inverse = -categorical(guess, action, actions.parts)[0]
            action = torch.as_tensor(actions.encode(taken), device=self.device)
        else:
            inverse = (guess - action).square().mean(1)
        predicted = self.model(torch.cat([before.detach(), action], 1))
        return 0.5 * (predicted - after.detach()).square().sum(1), inverse


@register("outward")
class Outward(Stage):
    """Rewards unusual states, until the task's rewards vary or an episode terminates.

    Until then all advantages are noise, and a policy that follows them may converge without ever
    finding the goal. The bonus is the mean square of the standardised inputs, minus its batch mean.
    """

    class Config(ModuleConfig):
        weight: pydantic.NonNegativeFloat = 1.0
        """The bonus's weight."""

    config: Config

    def setup(self) -> None:
        self.features: Features = self.need(Features)
        self.moments, self.rewards = Moments(self.features.numbers), Moments(1)
        self.searching = self.features.numbers > 0

    @takes_tensors
    def process(self, batch: Batch) -> Batch:
        if self.searching:
            self.rewards.add(move(batch.reward[:, None], None))
            self.searching = not (self.rewards.variance.any() or batch.terminated.any())
        if self.searching:
            seen = move(self.features(batch.next_observation, batch.goal), None)
            self.moments.add(seen)
            rarity = np.square(self.moments.standardize(seen)).mean(1)
            bonus = self.config.weight * (rarity - rarity.mean())
            batch.reward = batch.reward + like(bonus, batch.reward)
        return batch

"""Rewards for novelty, added to the task's.

By default they look at the whole observation and the achieved goal. They are worked out anew for
every sample. Of an n-step return, only the first step earns one.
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
from hrl.nets.build import NetworkSlot, Plan
from hrl.nets.mlp import MLP
from hrl.nets.novelty import EMBEDDING, Distillation
from hrl.ops.distributions import categorical
from hrl.ops.moments import Moments, Recent
from hrl.roles import Link, Source, Stage
from hrl.roles.inputs import Features

MOST = 5.0
RECENT_ROWS = 20_000


class _Bonus(LearnedReward):
    class Config(LearnedReward.Config):
        weight: Scheduled = 0.5
        """What a step of typical novelty earns. None earns over five times that."""

    config: Config

    def setup(self) -> None:
        self.replay: Replay = self.need(Replay)
        if self.find(Source):
            raise self.refuse("looks its rows up in replay, and `sources` add others. Drop one.")
        self.squares = Recent(1, RECENT_ROWS)

    def default_inputs(self, observation: Observation) -> Array:
        layouts = (self.spec.state, self.spec.pixels, self.spec.goal)
        parts = zip(layouts, vars(observation).values(), strict=False)
        return np.concatenate([layout.encode(rows) for layout, rows in parts], 1)

    @abc.abstractmethod
    def error(self, steps: Batch) -> Tensor:
        """How surprising each single step is."""

    def process(self, batch: Batch) -> Batch:
        with torch.no_grad():
            error = self.error(self.replay.gather(batch.rows)).cpu().numpy()
        self.squares.add(np.square(error, dtype=np.float64)[:, None])
        novelty = np.minimum(error / (np.sqrt(self.squares.mean[0]) or 1.0), MOST)
        bonus = value_at(self.config.weight, self.moments.count) * novelty
        return batch.replace(reward=(batch.reward + bonus).astype(np.float32), bounds=None)


@register("rnd")
class RND(_Bonus):
    """Random network distillation: pays for states that are hard to predict (arXiv 1810.12894).

    Unlike in the paper, errors are scaled by their recent root mean square, and the bonus shares
    the task's value, discount and episode ends.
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
class ICM(_Bonus):
    """Intrinsic curiosity: pays for a forward model's error (arXiv 1705.05363).

    The model predicts features that are trained to reveal the action. Unlike in the paper, only
    that inverse loss shapes the features, and errors are scaled by their recent root mean square.
    """

    class Config(_Bonus.Config):
        forward_share: Probability = 0.2
        """The forward model's share of the loss."""
        encoder: NetworkSlot = None
        """A network in place of the MLP that makes the features."""

    config: Config

    def setup(self) -> None:
        super().setup()
        hidden, actions = self.config.hidden, self.spec.actions.size
        self.links: list[Link] = self.find(Link)
        self.encoder = Plan.of(self, "encoder").build(InputSpec(self.init_moments()), EMBEDDING)
        self.inverse = MLP(2 * EMBEDDING, hidden, actions, False)
        self.model = MLP(EMBEDDING + actions, hidden, EMBEDDING, False)

    def error(self, steps: Batch) -> Tensor:
        return self._losses(steps)[0]

    @loss(trains=("encoder", "inverse", "model"))
    def loss(self, batch: TrainBatch) -> LossValue:
        """A mix of the forward model's and the inverse model's."""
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
    """Pays for unusual states, but only until the task shows a second reward or ends an episode.

    Until then all advantages are noise. A policy that follows them may settle down for good, and
    never find the goal. The bonus is the mean square of the standardised inputs, less its mean.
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

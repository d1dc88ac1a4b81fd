"""Advantage actor-critic, and the one-step actor-critic."""

import numpy as np
import pydantic
import torch
from torch import Tensor

from hrl.core.registry import register
from hrl.core.schedule import Probability, value_at
from hrl.core.train_batch import TrainBatch
from hrl.learn.loss import LossValue, Scalars, loss
from hrl.learn.modes import eval_mode, networks_of
from hrl.modules.learners.base import input_spec
from hrl.modules.learners.policy_gradient import PolicyGradient, standardized
from hrl.nets import policies
from hrl.nets.build import NetworkSlot, NetworkSpec
from hrl.nets.heads import PolicyAndValue
from hrl.ops.distributions import mask_actions
from hrl.ops.moments import Moments
from hrl.ops.returns import discounted_sums, td_target
from hrl.roles import Valuer


@register("a2c")
class A2C(PolicyGradient, Valuer):
    """Advantage actor-critic: one gradient step on each short rollout (arXiv 1602.01783).

    Many envs and one learner take the place of the paper's asynchronous workers. It uses Adam, and
    the critic predicts returns that are standardised by their running mean and std.
    """

    class Config(PolicyGradient.Config):
        critic: NetworkSlot = None
        """A network in place of the critic's MLP."""
        gae_lambda: Probability = 1.0
        """GAE's lambda: 0 gives one-step TD errors, and 1 gives Monte Carlo advantages."""
        value_weight: pydantic.NonNegativeFloat = 0.5
        """The weight of the critic's loss."""
        standardize_advantages: bool = True
        """Give each rollout's advantages mean 0 and std 1."""
        level_start: bool = False
        """Start V at the first rollout's mean reward / (1 - gamma), instead of at 0."""
        shared_torso: bool = False
        """Let the actor and the critic share their hidden layers."""

    config: Config
    unsaved = ("entropy_weight",)

    def update(self, batch: TrainBatch) -> Scalars:
        """Compute the rollout's advantages (GAE) and returns, and then `optimize` on it."""
        c = self.config
        self.init_value_level(batch)
        with torch.no_grad(), eval_mode(*networks_of(self)):
            features, next_features = self.memory.unroll(batch)
            v, next_v = self.feature_value(features), self.next_value(batch, next_features)
            delta = td_target(batch.reward, batch.discount, next_v) - v
        decay = batch.discount.cpu().numpy() * c.gae_lambda * np.asarray(batch.continues)
        advantage = discounted_sums(delta.cpu().numpy(), decay)
        returns = (advantage + v.cpu().numpy())[:, None]
        self.returns.add(returns)
        targets = {
            "advantage": standardized(advantage) if c.standardize_advantages else advantage,
            "return": self.returns.standardize(returns)[:, 0],
        }
        extras = batch.extras | {name: v.new_tensor(x) for name, x in targets.items()}
        self.entropy_weight.fill_(value_at(c.entropy, self.steps))
        logged = self.optimize(batch.replace(extras=extras))
        lr, self.steps = torch.tensor(self.learning_rate()), self.steps + len(v)
        return {**logged, "value": v.mean(), "lr": lr}

    def optimize(self, rollout: TrainBatch) -> Scalars:
        return self.descend(rollout)

    @loss(trains=("network", "memory"), parts=("actor", "critic"))
    def loss(self, batch: TrainBatch) -> LossValue:
        """actor_loss + value_weight * (V(s) - return)^2 - entropy_weight * entropy"""
        params, v = self.network(self.memory.unroll(batch)[0])
        masked = mask_actions(params, batch.mask)
        log_prob, entropy = self.log_prob_and_entropy(masked, batch.extras["sample"])
        logged = self.actor_loss(log_prob, batch)
        logged["critic_loss"] = (v - batch.extras["return"]).square().mean()
        logged["entropy"] = entropy.mean()
        bonus = self.entropy_weight * logged["entropy"]
        total = logged["actor_loss"] + self.config.value_weight * logged["critic_loss"] - bonus
        batch.outputs |= {"value": v, "target": batch.extras["return"]}
        self.share_with_terms(params, batch)
        return total, logged

    def actor_loss(self, log_prob: Tensor, batch: TrainBatch) -> dict[str, Tensor]:
        """-log pi(a | s) * A. Any further entries of the result are logged."""
        return {"actor_loss": -(log_prob * batch.extras["advantage"]).mean()}

    def next_value(self, batch: TrainBatch, next_features: Tensor) -> Tensor:
        return self.feature_value(next_features)

    def init_value_level(self, batch: TrainBatch) -> None:
        """Apply `level_start` before the first rollout's advantages are computed.

        While V drifts from 0 to its true level, the network exaggerates the drift in unvisited
        states. With negative rewards those states then look worst, and the policy stops exploring.
        """
        if self.config.level_start and not self.returns.count:
            level = batch.reward.mean() / (1 - batch.discount.mean()).clamp(min=1e-3)
            self.returns.add(np.full((1, 1), level.item()))

    def policy_params(self, features: Tensor) -> Tensor:
        return self.network.policy(features)

    def value(self, inputs: Tensor) -> Tensor:
        return self.feature_value(self.memory(inputs))

    def feature_value(self, features: Tensor) -> Tensor:
        """Return V in the units of the reward, [B], for the memory's output."""
        return self.network.value(features) * self.returns.scale.item() + self.returns.mean.item()

    def setup(self) -> None:
        super().setup()
        c, width = self.config, policies.width(self.spec.actions)
        input_spec(self, no_critic_only="it has a `shared_torso`" if c.shared_torso else None)
        if c.shared_torso and c.critic is not None:
            raise self.refuse("has one network with `shared_torso`. Name it as `actor` alone.")
        critic = None if c.shared_torso else NetworkSpec.of(self, "critic")
        self.network = PolicyAndValue(
            self.memory.outputs, width, NetworkSpec.of(self, "actor"), critic
        )
        self.returns = Moments(1)
        self.entropy_weight = torch.zeros((), device=self.device)  # a tensor keeps the loss pure


@register("actor-critic")
class ActorCritic(A2C):
    """The one-step actor-critic (Sutton and Barto 2018, section 13.5).

    It is `a2c` with the TD error as its advantage, on a few steps of several envs at once.
    """

    class Config(A2C.Config):
        gae_lambda: Probability = 0.0
        """GAE's lambda: 0 gives one-step TD errors, and 1 gives Monte Carlo advantages."""

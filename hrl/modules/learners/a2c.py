"""Actor-critics that learn from their latest rollout."""

from collections.abc import Mapping

import numpy as np
import pydantic
import torch
from torch import Tensor, nn

from hrl.core.input_spec import InputSpec
from hrl.core.registry import register
from hrl.core.schedule import Probability, value_at
from hrl.core.train_batch import TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.modules.learners.base import blueprint
from hrl.modules.learners.stochastic import Stochastic, standardized
from hrl.nets import policies
from hrl.nets.build import NetworkSlot, Plan
from hrl.nets.heads import PolicyAndValue
from hrl.ops.distributions import mask_actions
from hrl.ops.moments import Moments
from hrl.ops.returns import discounted_sums, td_target
from hrl.roles import Valuer


@register("a2c")
class A2C(Stochastic, Valuer):
    """Advantage actor-critic: one gradient step on each short rollout (arXiv 1602.01783).

    Many envs and one learner take the place of the paper's asynchronous workers. It uses Adam, and
    the critic predicts returns standardised by their running mean and deviation.
    """

    class Config(Stochastic.Config):
        critic: NetworkSlot = None
        """A network in place of the critic's MLP."""
        gae_lambda: Probability = 1.0
        """How far advantages trust rewards over values."""
        value_weight: pydantic.NonNegativeFloat = 0.5
        """The weight of the critic's loss."""
        standardize_advantages: bool = True
        """Give each rollout's advantages mean 0 and deviation 1."""
        level_start: bool = False
        """Start values at the first rollout's mean reward, paid for ever, and not at 0."""
        shared_torso: bool = False
        """Let the actor and the critic share their hidden layers."""

    config: Config
    unsaved = ("bonus",)

    def build(self, inputs: InputSpec) -> list[nn.Module]:
        c, width = self.config, policies.width(self.spec.actions)
        blueprint(self, "it has a `shared_torso`" if c.shared_torso else None)
        if c.shared_torso and c.critic is not None:
            raise self.refuse("has one network with `shared_torso`. Name it as `actor` alone.")
        critic = None if c.shared_torso else Plan.of(self, "critic")
        self.network = PolicyAndValue(inputs, width, Plan.of(self, "actor"), critic)
        self.returns = Moments(1)
        self.bonus = torch.zeros((), device=self.device)
        """The entropy's weight, in a tensor so that a captured step sees it change."""
        return [self.network]

    def outputs(self, seen: Tensor) -> Tensor:
        return self.network.policy(seen)

    def value(self, inputs: Tensor) -> Tensor:
        return self.value_of(self.memory(inputs))

    def value_of(self, seen: Tensor) -> Tensor:
        return self.network.value(seen) * self.returns.scale.item() + self.returns.mean.item()

    def next_value(self, batch: TrainBatch, arrival: Tensor) -> Tensor:
        return self.value_of(arrival)

    def begin_values(self, batch: TrainBatch) -> None:
        """With `level_start`, shift all values before the first rollout is judged.

        While values drift from 0 to their level, a network exaggerates the drift in states that it
        has not seen. Where every step costs, those then look worst, and the policy stands still.
        """
        if self.config.level_start and not self.returns.count:
            level = batch.reward.mean() / (1 - batch.discount.mean()).clamp(min=1e-3)
            self.returns.add(np.full((1, 1), level.item()))

    def update(self, batch: TrainBatch) -> dict[str, Tensor]:
        """Work out the rollout's advantages (GAE) and returns, and `learn` from them."""
        c = self.config
        self.begin_values(batch)
        with torch.no_grad():
            seen, arrival = self.memory.unroll(batch)
            value = self.value_of(seen)
            errors = (
                td_target(batch.reward, batch.discount, self.next_value(batch, arrival)) - value
            )
        carried = batch.discount.cpu().numpy() * c.gae_lambda * np.asarray(batch.continues)
        advantage = discounted_sums(errors.cpu().numpy(), carried)
        returns = (advantage + value.cpu().numpy())[:, None]
        self.returns.add(returns)
        targets = {
            "advantage": standardized(advantage) if c.standardize_advantages else advantage,
            "return": self.returns.standardize(returns)[:, 0],
        }
        extras = batch.extras | {name: value.new_tensor(x) for name, x in targets.items()}
        self.bonus.fill_(value_at(c.entropy, self.steps))
        logged = self.learn(batch.replace(extras=extras))
        lr, self.steps = torch.tensor(self.learning_rate()), self.steps + len(value)
        return logged | {"value": value.mean(), "lr": lr}

    def learn(self, rollout: TrainBatch) -> dict[str, Tensor]:
        return dict(self.descend(rollout))

    def step(self, batch: TrainBatch) -> Mapping[str, Tensor]:
        """Another name for `descend`."""
        return self.descend(batch)

    @loss(trains="trained", parts=("actor", "critic"))
    def loss(self, batch: TrainBatch) -> LossValue:
        """actor_loss + value_weight * (V(s) - return)^2 - bonus * entropy"""
        c = self.config
        outputs, value = self.network(self.memory.unroll(batch)[0])
        log_prob, entropy = self.log_prob_and_entropy(
            mask_actions(outputs, batch.mask), batch.extras["sample"]
        )
        logged = self.actor_loss(log_prob, batch)
        logged["critic_loss"] = (value - batch.extras["return"]).square().mean()
        logged["entropy"] = entropy.mean()
        bonus = self.bonus * logged["entropy"]
        batch.outputs |= {"value": value, "target": batch.extras["return"]}
        total = logged["actor_loss"] + c.value_weight * logged["critic_loss"] - bonus
        return self.for_policy(total, outputs, batch, logged)

    def actor_loss(self, log_prob: Tensor, batch: TrainBatch) -> dict[str, Tensor]:
        """-log pi(a | s) * advantage, as `actor_loss`, and anything else to log."""
        return {"actor_loss": -(log_prob * batch.extras["advantage"]).mean()}


@register("actor-critic")
class ActorCritic(A2C):
    """The one-step actor-critic (Sutton and Barto 2018, section 13.5).

    It is `a2c` with the TD error as its advantage, on a few steps of several envs at once.
    """

    class Config(A2C.Config):
        gae_lambda: Probability = 0.0
        """How far advantages trust rewards over values."""

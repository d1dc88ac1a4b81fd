"""The plain policy gradient."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor, nn

from hrl.core.input_spec import InputSpec
from hrl.core.registry import register
from hrl.core.schedule import value_at
from hrl.core.train_batch import Request, TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.modules.learners.base import blueprint
from hrl.modules.learners.stochastic import Stochastic, standardized
from hrl.nets import heads, policies
from hrl.nets.build import Plan
from hrl.ops.distributions import mask_actions
from hrl.ops.returns import discounted_sums


@register("pg")
class Reinforce(Stochastic):
    """REINFORCE: the policy gradient on whole episodes, with no critic (Williams 1992).

    Each action is weighted by the discounted return that followed it, and not by gamma to its own
    step. A time limit ends that return. With several envs, an episode that is under way at an
    update joins the next, and its early steps are then slightly off-policy.
    """

    class Config(Stochastic.Config):
        standardize_returns: bool = True
        """Give each rollout's returns mean 0 and deviation 1, which serves as a baseline."""

    config: Config
    pure = False  # no two rollouts are of one length

    def build(self, inputs: InputSpec) -> list[nn.Module]:
        blueprint(self, "it has no critic")
        self.actor = heads.actor(inputs, policies.width(self.spec.actions), Plan.of(self, "actor"))
        return [self.actor]

    @property
    def request(self) -> Request:
        return Request(gamma=self.config.gamma, rollout=self.config.rollout, whole_episodes=True)

    def outputs(self, seen: Tensor) -> Tensor:
        return self.actor(seen)

    def update(self, batch: TrainBatch) -> Mapping[str, Tensor]:
        logged = self.descend(batch)
        self.steps += len(batch.reward)
        return logged

    @loss(trains="trained", parts=("actor",))
    def loss(self, batch: TrainBatch) -> LossValue:
        """-log pi(a | s) * return - the entropy bonus"""
        c, carried = self.config, batch.discount.cpu().numpy() * np.asarray(batch.continues)
        returns = discounted_sums(batch.reward.cpu().numpy(), carried)
        weight = batch.reward.new_tensor(
            standardized(returns) if c.standardize_returns else returns
        )
        outputs = mask_actions(self.actor(self.memory.unroll(batch)[0]), batch.mask)
        log_prob, entropy = self.log_prob_and_entropy(outputs, batch.extras["sample"])
        logged = {"actor_loss": -(log_prob * weight).mean(), "entropy": entropy.mean()}
        total = logged["actor_loss"] - value_at(c.entropy, self.steps) * logged["entropy"]
        return self.for_policy(total, outputs, batch, logged)

"""REINFORCE."""

import numpy as np
from torch import Tensor

from hrl.core.registry import register
from hrl.core.schedule import value_at
from hrl.core.train_batch import Request, TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.modules.learners.base import input_spec
from hrl.modules.learners.policy_gradient import PolicyGradient, standardized
from hrl.nets import heads, policies
from hrl.nets.build import NetworkSpec
from hrl.ops.distributions import mask_actions
from hrl.ops.returns import discounted_sums


@register("pg")
class Reinforce(PolicyGradient):
    """REINFORCE: the policy gradient on whole episodes, with no critic (Williams 1992).

    Each action is weighted by the discounted return G that followed it, without the factor gamma^t.
    A time limit ends that return. With several envs, an episode that is still running at an update
    joins the next one, and its early steps are then slightly off-policy.
    """

    class Config(PolicyGradient.Config):
        standardize_returns: bool = True
        """Give each rollout's returns mean 0 and std 1, which serves as a baseline."""

    config: Config
    pure = False  # rollouts differ in length, and returns are summed in NumPy

    @loss(trains=("actor", "memory"), parts=("actor",))
    def loss(self, batch: TrainBatch) -> LossValue:
        """-log pi(a | s) * G - entropy_weight * entropy"""
        c, decay = self.config, batch.discount.cpu().numpy() * np.asarray(batch.continues)
        returns = discounted_sums(batch.reward.cpu().numpy(), decay)
        g = batch.reward.new_tensor(standardized(returns) if c.standardize_returns else returns)
        params = mask_actions(self.actor(self.memory.unroll(batch)[0]), batch.mask)
        log_prob, entropy = self.log_prob_and_entropy(params, batch.extras["sample"])
        self.share_with_terms(params, batch)
        logged = {"actor_loss": -(log_prob * g).mean(), "entropy": entropy.mean()}
        return logged["actor_loss"] - value_at(c.entropy, self.steps) * logged["entropy"], logged

    def policy_params(self, features: Tensor) -> Tensor:
        return self.actor(features)

    def setup(self) -> None:
        super().setup()
        input_spec(self, no_critic_only="it has no critic")
        width = policies.width(self.spec.actions)
        self.actor = heads.actor(self.memory.outputs, width, NetworkSpec.of(self, "actor"))

    @property
    def request(self) -> Request:
        return Request(gamma=self.config.gamma, rollout=self.config.rollout, whole_episodes=True)

"""Path consistency learning."""

import numpy as np
import torch
from torch import Tensor

from hrl.core.limits import Span
from hrl.core.registry import register
from hrl.core.schedule import Scheduled, value_at
from hrl.core.train_batch import Request, TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.modules.learners.policy_gradient import PolicyGradient, SequenceReplayConfig
from hrl.nets import policies
from hrl.nets.build import NetworkSpec
from hrl.nets.heads import PolicyAndValue
from hrl.ops.distributions import mask_actions
from hrl.ops.returns import n_step_sums
from hrl.roles import Valuer


@register("pcl")
class PCL(PolicyGradient, Valuer):
    """Path consistency learning (arXiv 1702.08892).

    It drives the soft consistency of every path of d steps to zero:
    C = -V(s_0) + sum over k < d of gamma^k (r_k - tau * log pi(a_k | s_k)) + gamma^d V(s_d).
    Unlike in the paper, it uses Adam, episodes are replayed uniformly or by `priorities` and not by
    their return, and a path is cut short at the end of its rollout or window.
    """

    class Config(SequenceReplayConfig):
        entropy: Scheduled = 0.01
        """The temperature tau: the weight of entropy relative to the rewards."""
        path: Span = 10
        """The maximum length d of a path."""

    config: Config
    pure = False  # batches of sequences differ in length

    @loss(trains=("network", "memory"), parts=("actor", "critic"))
    def loss(self, batch: TrainBatch) -> LossValue:
        """C^2 / 2 for the critic, and -C * the discounted sum of log pi for the actor."""
        c, (features, next_features) = self.config, self.memory.unroll(batch)
        params, v = self.network(features)
        masked = mask_actions(params, batch.mask)
        log_prob, entropy = self.log_prob_and_entropy(masked, batch.extras["sample"])
        terms = torch.stack([batch.reward, log_prob])
        last = torch.stack([self.network.value(next_features), torch.zeros_like(v)])
        continues = np.asarray(batch.continues)
        returns, log_probs = n_step_sums(terms, batch.discount, continues, c.path, last)
        consistency = returns - value_at(c.entropy, self.steps) * log_probs.detach() - v
        critic_loss = batch.critic_loss(0.5 * consistency.square(), consistency)
        weights = consistency.detach() * (1 if batch.weights is None else batch.weights)
        actor_loss = -(weights * log_probs).mean()
        batch.outputs |= {"value": v, "target": (v + consistency).detach()}
        self.share_with_terms(params, batch)
        logged = {"actor_loss": actor_loss, "critic_loss": critic_loss, "value": v.mean()}
        return actor_loss + c.value_weight * critic_loss, logged | {"entropy": entropy.mean()}

    def policy_params(self, features: Tensor) -> Tensor:
        return self.network.policy(features)

    def value(self, inputs: Tensor) -> Tensor:
        return self.feature_value(self.memory(inputs))

    def feature_value(self, features: Tensor) -> Tensor:
        return self.network.value(features)

    def setup(self) -> None:
        super().setup()
        inputs, width = self.memory.outputs, policies.width(self.spec.actions)
        self.network = PolicyAndValue(
            inputs, width, NetworkSpec.of(self, "actor"), NetworkSpec.of(self, "critic")
        )

    @property
    def request(self) -> Request:
        return self.config.request()

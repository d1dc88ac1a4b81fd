"""Path consistency learning."""

import numpy as np
import torch
from torch import Tensor, nn

from hrl.core.input_spec import InputSpec
from hrl.core.limits import Span
from hrl.core.registry import register
from hrl.core.schedule import Scheduled, value_at
from hrl.core.train_batch import TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.modules.learners.stochastic import Replaying
from hrl.nets import policies
from hrl.nets.build import Plan
from hrl.nets.heads import PolicyAndValue
from hrl.ops.distributions import mask_actions
from hrl.ops.returns import n_step_sums
from hrl.roles import Valuer


@register("pcl")
class PCL(Replaying, Valuer):
    """Path consistency learning (arXiv 1702.08892).

    Along every sub-path, soft returns and values should agree:
    C = -V(first) + sum of gamma^k (reward - entropy * log pi) + gamma^d V(last) = 0.
    Many envs and one learner collect, and it uses Adam. Unlike in the paper, episodes are replayed
    uniformly or by `priorities` and not by their return, and paths that meet the end of their
    rollout or window are shorter.
    """

    class Config(Replaying.Config):
        entropy: Scheduled = 0.01
        """The temperature: what a nat of entropy is worth beside the rewards."""
        path: Span = 10
        """The most rows in a sub-path."""

    config: Config

    def build(self, inputs: InputSpec) -> list[nn.Module]:
        plans = Plan.of(self, "actor"), Plan.of(self, "critic")
        self.network = PolicyAndValue(inputs, policies.width(self.spec.actions), *plans)
        return [self.network]

    def outputs(self, seen: Tensor) -> Tensor:
        return self.network.policy(seen)

    def value(self, inputs: Tensor) -> Tensor:
        return self.network.value(self.memory(inputs))

    @loss(trains="trained", parts=("actor", "critic"))
    def loss(self, batch: TrainBatch) -> LossValue:
        """C^2 / 2 for the value, and -C * the sum of log pi along the path for the actor."""
        c, (seen, arrival) = self.config, self.memory.unroll(batch)
        outputs, value = self.network(seen)
        log_prob, entropy = self.log_prob_and_entropy(
            mask_actions(outputs, batch.mask), batch.extras["sample"]
        )
        terms = torch.stack([batch.reward, log_prob])
        last = torch.stack([self.network.value(arrival), torch.zeros_like(value)])
        continues = np.asarray(batch.continues)
        returns, log_probs = n_step_sums(terms, batch.discount, continues, c.path, last)
        consistency = returns - value_at(c.entropy, self.steps) * log_probs.detach() - value
        critic_loss = batch.critic_loss(0.5 * consistency.square(), consistency)
        weights = consistency.detach() * (1 if batch.weights is None else batch.weights)
        actor_loss = -(weights * log_probs).mean()
        logged = {"actor_loss": actor_loss, "critic_loss": critic_loss, "value": value.mean()}
        batch.outputs |= {"value": value, "target": (value + consistency).detach()}
        total = actor_loss + c.value_weight * critic_loss
        return self.for_policy(total, outputs, batch, logged | {"entropy": entropy.mean()})

"""Actor-critic with experience replay."""

import numpy as np
import pydantic
import torch
from torch import Tensor, nn

from hrl.core.arrays import like, takes_tensors
from hrl.core.input_spec import InputSpec
from hrl.core.limits import Count
from hrl.core.registry import register
from hrl.core.schedule import value_at
from hrl.core.spaces import Array
from hrl.core.train_batch import TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.modules.learners.base import require_actions
from hrl.modules.learners.stochastic import Replaying
from hrl.nets import heads, policies
from hrl.nets.build import Plan
from hrl.nets.memory import Memory
from hrl.ops.distributions import mask_actions
from hrl.ops.objectives import trust_region_projection
from hrl.ops.returns import retrace, td_target
from hrl.roles.learning import Followers

MAX_LOG_RATIO = 20.0


@register("acer")
class ACER(Replaying):
    """Actor-critic with experience replay (arXiv 1611.01224).

    It has Retrace targets, truncated importance weights with their bias correction, a trust region
    around the average policy and, for continuous actions, the stochastic dueling critic. Many envs
    and one learner take the place of the paper's asynchronous workers. Unlike there, it uses Adam
    and a fixed number of replays, the trust region acts on logits and not on probabilities, the
    deviation of continuous actions is learned, and V learns only through Q.
    """

    class Config(Replaying.Config):
        truncation: pydantic.PositiveFloat = 10.0
        """The largest importance weight."""
        trust: pydantic.PositiveFloat | None = 0.1
        """How fast a row's gradient may lead away from the average policy. With null, freely."""
        tau: float = pydantic.Field(0.01, gt=0, le=1)
        """How far the average policy moves towards the policy in an update."""
        samples: Count = 5
        """For continuous actions: the draws that centre the critic's advantage."""

    config: Config
    average: nn.Module
    average_memory: Memory

    def build(self, inputs: InputSpec) -> list[nn.Module]:
        require_actions(self, "discrete", "continuous")
        actions = self.spec.actions
        self.actor = heads.actor(inputs, policies.width(actions), Plan.of(self, "actor"))
        self.critic = Plan.of(self, "critic").build(inputs, actions.size if actions.discrete else 1)
        if actions.discrete:
            return [self.actor, self.critic]
        self.advantage = heads.Critics(1, inputs, Plan.of(self, "advantage", action=actions.size))
        return [self.actor, self.critic, self.advantage]

    def followers(self) -> Followers:
        return {"averaging": (self.config.tau, {"average": "actor", "average_memory": "memory"})}

    @property
    def training_only(self) -> tuple[str, ...]:
        return ("optimizer", "critic", "advantage", "average", "average_memory")

    def outputs(self, seen: Tensor) -> Tensor:
        return self.actor(seen)

    @takes_tensors
    def behaviour(self, outputs: Tensor, sample: Array) -> dict[str, Array]:
        return {"behaviour": like(outputs, sample)}

    @loss(trains="trained", parts=("actor", "critic"))
    def loss(self, batch: TrainBatch) -> LossValue:
        """(Q - its Retrace target)^2, and the policy gradient, projected into the trust region."""
        c, actions, sample = self.config, self.spec.actions, batch.extras["sample"]
        seen, arrival = self.memory.unroll(batch)
        outputs = mask_actions(self.actor(seen), batch.mask)
        policy = outputs.detach().requires_grad_()  # the trust region acts on its gradient
        log_prob, entropy = self.log_prob_and_entropy(policy, sample)
        ratio = self.ratio(policy, batch, sample)
        critique = self.critique_discrete if actions.discrete else self.critique_continuous
        q, value, next_value, correction = critique(batch, seen, arrival, policy)

        errors = (td_target(batch.reward, batch.discount, next_value) - q).detach()
        traces = ratio if actions.discrete else ratio ** (1 / actions.size)
        target = q.detach() + self.retraced(batch, errors, traces.clamp(max=1))
        judged = target if actions.discrete else q.detach() + self.retraced(batch, errors, 1)
        gain = ratio.clamp(max=c.truncation) * (judged - value) * log_prob + correction
        objective = gain + value_at(c.entropy, self.steps) * entropy

        (gradient,) = torch.autograd.grad(objective.sum(), policy)
        if c.trust is not None:
            average = mask_actions(self.average(self.average_memory.unroll(batch)[0]), batch.mask)
            drift = policies.divergence(actions, average, policy)
            gradient = trust_region_projection(
                gradient, torch.autograd.grad(drift.sum(), policy)[0], c.trust
            )
        critic_loss = batch.critic_loss((q - target).square(), q - target)
        total = c.value_weight * critic_loss - (outputs * gradient).sum(1).mean()
        logged = {"actor_loss": -gain.mean(), "critic_loss": critic_loss, "value": value.mean()}
        batch.outputs |= {"value": q, "target": target}
        return self.for_policy(total, outputs, batch, logged | {"entropy": entropy.mean()})

    def critique_discrete(
        self, batch: TrainBatch, seen: Tensor, arrival: Tensor, policy: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Q of the stored action, V here and next, and the bias correction to the objective."""
        every = self.critic(seen)
        with torch.no_grad():
            chances = policy.softmax(1)
            next_chances = mask_actions(self.actor(arrival), batch.next_mask).softmax(1)
            value, next_value = (
                (chances * every).sum(1),
                (next_chances * self.critic(arrival)).sum(1),
            )
            excess = chances - self.config.truncation * batch.extras["behaviour"].softmax(1)
            weights = excess.clamp(min=0) * (every - value[:, None])  # pi (1 - c / rho) (Q - V)
        q = every.gather(1, batch.extras["sample"][:, None]).squeeze(1)
        return q, value, next_value, (weights * policy.log_softmax(1)).sum(1)

    def critique_continuous(
        self, batch: TrainBatch, seen: Tensor, arrival: Tensor, policy: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The same. The first of the policy's fresh draws is for the correction."""
        c, (mean, log_std) = self.config, policies.gaussian(policy.detach())
        noise = torch.randn(
            c.samples + 1, *mean.shape, generator=self.generator, device=self.device
        )
        draws = mean + log_std.exp() * noise
        tried = torch.cat([batch.extras["sample"][None], draws]).clamp(-1, 1)
        (advantage,) = self.advantage(seen, tried)
        taken, other = advantage[:2] - advantage[2:].mean(0)
        value = self.critic(seen).squeeze(1)
        weight = (1 - c.truncation / self.ratio(policy, batch, draws[0])).clamp(min=0)
        correction = weight * other.detach() * self.log_prob_and_entropy(policy, draws[0])[0]
        return value + taken, value.detach(), self.critic(arrival).squeeze(1), correction

    @torch.no_grad()
    def ratio(self, policy: Tensor, batch: TrainBatch, sample: Tensor) -> Tensor:
        then = self.log_prob_and_entropy(batch.extras["behaviour"], sample)[0]
        return (
            (self.log_prob_and_entropy(policy, sample)[0] - then)
            .clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO)
            .exp()
        )

    def retraced(self, batch: TrainBatch, errors: Tensor, traces: Tensor | int) -> Tensor:
        parts = (errors, batch.discount, traces * torch.ones_like(errors))
        own, discount, kept = (part.cpu().numpy() for part in parts)
        return errors.new_tensor(retrace(own, discount, kept, np.asarray(batch.continues)))

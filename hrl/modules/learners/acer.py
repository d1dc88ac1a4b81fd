"""Actor-critic with experience replay."""

import numpy as np
import pydantic
import torch
from torch import Tensor, nn

from hrl.core.arrays import like
from hrl.core.limits import Count
from hrl.core.registry import register
from hrl.core.schedule import value_at
from hrl.core.spaces import Array
from hrl.core.train_batch import Request, TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.learn.modes import eval_mode
from hrl.modules.learners.base import require_actions
from hrl.modules.learners.policy_gradient import PolicyGradient, SequenceReplayConfig
from hrl.nets import heads, policies
from hrl.nets.build import NetworkSpec
from hrl.nets.memory import Memory
from hrl.ops.distributions import mask_actions
from hrl.ops.objectives import trust_region_projection
from hrl.ops.returns import retrace, td_target
from hrl.roles.learning import TargetGroups

MAX_LOG_RATIO = 20.0


@register("acer")
class ACER(PolicyGradient):
    """Actor-critic with experience replay (arXiv 1611.01224).

    It has Retrace targets, truncated importance weights with bias correction, a trust region around
    the average policy and, for continuous actions, the stochastic dueling critic. Many envs and one
    learner take the place of the paper's asynchronous workers. Unlike in the paper, it uses Adam
    and a fixed number of replays, the trust region acts on logits and not on probabilities, the std
    of continuous actions is learned, and V learns only through Q.
    """

    class Config(SequenceReplayConfig):
        truncation: pydantic.PositiveFloat = 10.0
        """The bound c at which importance weights are truncated."""
        trust: pydantic.PositiveFloat | None = 0.1
        """The trust region's delta: the most that a gradient may raise the KL. null disables it."""
        tau: float = pydantic.Field(0.01, gt=0, le=1)
        """How far the average policy moves towards the policy in an update."""
        samples: Count = 5
        """For continuous actions: the number of samples that center the dueling advantage."""

    config: Config
    pure = False  # batches of sequences differ in length, and Retrace runs in NumPy
    average: nn.Module
    average_memory: Memory

    @loss(trains="trained", parts=("actor", "critic"))
    def loss(self, batch: TrainBatch) -> LossValue:
        """(Q - Q_ret)^2, and the policy gradient g, projected into the trust region."""
        c, actions, sample = self.config, self.spec.actions, batch.extras["sample"]
        features, next_features = self.memory.unroll(batch)
        params = mask_actions(self.actor(features), batch.mask)
        phi = params.detach().requires_grad_()  # the trust region acts on gradients of this
        log_prob, entropy = self.log_prob_and_entropy(phi, sample)
        rho = self._importance_weight(phi, batch, sample)
        critic = self._discrete_critic if actions.discrete else self._continuous_critic
        q, v, correction = critic(batch, features, phi)

        next_v = self._next_value(batch, next_features)
        delta = (td_target(batch.reward, batch.discount, next_v) - q).detach()
        traces = rho if actions.discrete else rho ** (1 / actions.size)
        q_ret = q.detach() + _retrace(batch, delta, traces.clamp(max=1))
        q_opc = q_ret if actions.discrete else q.detach() + _retrace(batch, delta, rho.new_ones(1))
        gain = rho.clamp(max=c.truncation) * (q_opc - v) * log_prob + correction

        (g,) = torch.autograd.grad((gain + value_at(c.entropy, self.steps) * entropy).sum(), phi)
        if c.trust is not None:
            average = mask_actions(self.average(self.average_memory.unroll(batch)[0]), batch.mask)
            (k,) = torch.autograd.grad(policies.divergence(actions, average, phi).sum(), phi)
            g = trust_region_projection(g, k, c.trust)
        critic_loss = batch.critic_loss((q - q_ret).square(), q - q_ret)
        total = c.value_weight * critic_loss - (params * g).sum(1).mean()
        batch.outputs |= {"value": q, "target": q_ret}
        self.share_with_terms(params, batch)
        logged = {"actor_loss": -gain.mean(), "critic_loss": critic_loss, "value": v.mean()}
        return total, logged | {"entropy": entropy.mean()}

    def _discrete_critic(self, batch: TrainBatch, s: Tensor, phi: Tensor) -> tuple[Tensor, ...]:
        """Return Q(s, a), V(s) and the bias correction, each [B], by summing over actions."""
        q = self.critic(s)
        with torch.no_grad():
            pi, mu = phi.softmax(1), batch.extras["behaviour"].softmax(1)
            v = (pi * q).sum(1)
            weights = (pi - self.config.truncation * mu).clamp(min=0) * (q - v[:, None])
        stored_q = q.gather(1, batch.extras["sample"][:, None]).squeeze(1)
        return stored_q, v, (weights * phi.log_softmax(1)).sum(1)

    def _continuous_critic(self, batch: TrainBatch, s: Tensor, phi: Tensor) -> tuple[Tensor, ...]:
        """Return Q(s, a), V(s) and the bias correction, each [B], by sampling actions from pi."""
        c, (mean, log_std) = self.config, policies.gaussian(phi.detach())
        shape = (1 + c.samples, *mean.shape)  # the first sample is for the correction
        noise = torch.randn(shape, generator=self.generator, device=self.device)
        draws = mean + log_std.exp() * noise
        actions = torch.cat([batch.extras["sample"][None], draws]).clamp(-1, 1)
        (advantage,) = self.advantage(s, actions)
        stored, drawn = advantage[:2] - advantage[2:].mean(0)
        v = self.critic(s).squeeze(1)
        weight = (1 - c.truncation / self._importance_weight(phi, batch, draws[0])).clamp(min=0)
        correction = weight * drawn.detach() * self.log_prob_and_entropy(phi, draws[0])[0]
        return v + stored, v.detach(), correction

    def _next_value(self, batch: TrainBatch, next_features: Tensor) -> Tensor:
        with torch.no_grad(), eval_mode(self.actor, self.critic):
            if not self.spec.actions.discrete:
                return self.critic(next_features).squeeze(1)
            pi = mask_actions(self.actor(next_features), batch.next_mask).softmax(1)
            return (pi * self.critic(next_features)).sum(1)

    @torch.no_grad()
    def _importance_weight(self, phi: Tensor, batch: TrainBatch, action: Tensor) -> Tensor:
        """Return rho = pi(a | s) / mu(a | s), [B], where mu is the behaviour policy."""
        log_mu = self.log_prob_and_entropy(batch.extras["behaviour"], action)[0]
        log_pi = self.log_prob_and_entropy(phi, action)[0]
        return (log_pi - log_mu).clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).exp()

    def policy_params(self, features: Tensor) -> Tensor:
        return self.actor(features)

    def behaviour_extras(self, params: Tensor, sample: Array) -> dict[str, Array]:
        return {"behaviour": like(params, sample)}

    def setup(self) -> None:
        super().setup()
        require_actions(self, "discrete", "continuous")
        inputs, actions = self.memory.outputs, self.spec.actions
        self.actor = heads.actor(inputs, policies.width(actions), NetworkSpec.of(self, "actor"))
        self.critic = NetworkSpec.of(self, "critic").build(
            inputs, actions.size if actions.discrete else 1
        )
        if not actions.discrete:
            spec = NetworkSpec.of(self, "advantage", action=actions.size)
            self.advantage = heads.Critics(1, inputs, spec)

    @property
    def trained(self) -> list[nn.Module]:
        dueling = [] if self.spec.actions.discrete else [self.advantage]
        return [self.actor, self.critic, *dueling, self.memory]

    def followers(self) -> TargetGroups:
        return {"averaging": (self.config.tau, {"average": "actor", "average_memory": "memory"})}

    @property
    def request(self) -> Request:
        return self.config.request()

    @property
    def training_only(self) -> tuple[str, ...]:
        return ("optimizer", "critic", "advantage", "average", "average_memory")


def _retrace(batch: TrainBatch, delta: Tensor, traces: Tensor) -> Tensor:
    errors, discount, kept = (x.cpu().numpy() for x in (delta, batch.discount, traces))
    return delta.new_tensor(retrace(errors, discount, kept, np.asarray(batch.continues)))

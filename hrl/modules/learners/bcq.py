"""Batch-constrained Q-learning, which maximises Q only over actions like those in the data."""

import dataclasses
import math

import pydantic
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import fresh, like, takes_tensors
from hrl.core.limits import Count, Width
from hrl.core.registry import register
from hrl.core.schedule import Probability
from hrl.core.spaces import Array
from hrl.core.train_batch import Request, TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.learn.modes import eval_mode
from hrl.modules.learners import base
from hrl.modules.learners.dqn import DQN
from hrl.nets.build import NetworkSlot, NetworkSpec, cat_inputs
from hrl.nets.heads import ActionVAE
from hrl.ops.distributions import mask_actions
from hrl.ops.returns import td_target

LATENT_CLIP = 0.5
KL_WEIGHT = 0.5


@register("bcq")
class BCQ(base.QActorCritic):
    """Batch-constrained deep Q-learning (arXiv 1812.02900).

    A VAE proposes actions, the actor xi perturbs each a little, and the critics pick the best.
    Unlike in the paper, evaluation decodes a fixed set of latents so that it is deterministic,
    acting uses the minimum of the critics, and all networks have the same hidden layers.
    """

    class Config(base.QActorCritic.Config):
        critics: Count = 2
        """The number of critics."""
        proposals: Count = 10
        """The number of candidate actions that the critics choose from, in targets and acting."""
        perturbation: Probability = 0.05
        """Phi: the most that the actor moves each entry of a candidate."""
        pessimism: Probability = 0.75
        """Lambda: the weight of the lowest critic in targets. The highest gets the rest."""
        latent: Width | None = None
        """The VAE's latent size. By default twice the action's size."""

    config: Config

    @loss(trains="vae")
    def vae_loss(self, batch: TrainBatch) -> LossValue:
        """(decode(s, z) - a)^2 + KL(q(z | s, a) || N(0, 1)) / 2"""
        mean, log_std = self.vae.encode(batch.inputs, batch.action)
        decoded = self.vae.decode(batch.inputs, mean + log_std.exp() * self._noise(len(mean)))
        kl = 0.5 * (mean.square() + (2 * log_std).exp() - 1) - log_std
        return F.mse_loss(decoded, batch.action) + KL_WEIGHT * kl.mean(), {}

    @loss(trains="critics")
    def critic_loss(self, batch: TrainBatch) -> LossValue:
        """(Q(s, a) - r - gamma * max over candidates of (lambda min Q' + (1 - lambda) max Q'))^2"""
        c = self.config
        with torch.no_grad(), eval_mode(self.vae):
            noise = self._noise(c.proposals, len(batch.reward))
            candidates = self.propose(self.target_actor, batch.next_inputs, noise)
            next_q = self.target_critics(batch.next_inputs, candidates)
            next_v = next_q.amax(0).lerp(next_q.amin(0), c.pessimism).amax(0)
            target = td_target(batch.reward, batch.discount, next_v, batch.bounds)
        return self.regression_loss(batch, target)

    @loss(trains="actor")
    def actor_loss(self, batch: TrainBatch) -> LossValue:
        """-Q_1(s, a + xi(s, a)), with a from the VAE"""
        noise = self._noise(1, len(batch.reward))
        with eval_mode(self.vae):
            action = batch.outputs["action"] = self.propose(self.actor, batch.inputs, noise)
        return -self.critics(batch.inputs, action, first_only=True).mean(), {}

    def _noise(self, *shape: int) -> Tensor:
        return torch.randn((*shape, self.vae.size), generator=self.generator, device=self.device)

    def propose(self, actor: nn.Module, inputs: Tensor, noise: Tensor) -> Tensor:
        """Turn Gaussian noise, [proposals, B or 1, latent], into actions [proposals, B, action]."""
        with torch.no_grad():
            z = noise.clamp(-LATENT_CLIP, LATENT_CLIP).expand(-1, inputs.shape[0], -1)
            a = self.vae.decode(inputs, z)
        return (a + self.config.perturbation * actor(cat_inputs(inputs, a)).tanh()).clamp(-1, 1)

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        (actor, critics), inputs, noise = self.acting_networks(), moment.inputs, self.fixed_latents
        if (rng := moment.rng) is not None:
            shape = (len(noise), len(inputs), self.vae.size)
            noise = fresh(lambda: rng.standard_normal(shape, "float32"), inputs)
        action = base.best_proposal(critics, inputs, self.propose(actor, inputs, noise))
        return Decision(like(action, moment.goal))

    def value(self, inputs: Tensor) -> Tensor:
        candidates = self.propose(self.actor, inputs, self.fixed_latents)
        return self.critics(inputs, candidates).amin(0).amax(0)

    def setup(self) -> None:
        base.require_actions(self, "continuous")
        c, inputs, size = self.config, base.input_spec(self), self.spec.actions.size
        self.build_networks(actor_outputs=size, actor_action_inputs=size)
        self.vae = ActionVAE(inputs, size, c.latent or 2 * size, NetworkSpec.of(self, "vae"))
        self.fixed_latents = self._noise(c.proposals, 1)

    @property
    def request(self) -> Request:
        return base.replay_request(self, self.config, needs_dataset=True)


@register("discrete-bcq")
class DiscreteBCQ(DQN):
    """DQN over the actions that a cloned behaviour policy G finds likely (arXiv 1910.01708).

    It has the same departures as `dqn`, and G shares no layers with Q.
    """

    class Config(DQN.Config):
        threshold: Probability = 0.3
        """An action is allowed if G(a | s) / max G(. | s) is at least this."""
        logit_penalty: pydantic.NonNegativeFloat = 0.01
        """The weight of G's mean squared logit in its loss."""
        actor: NetworkSlot = None
        """A network in place of the MLP of G."""

    config: Config

    def critic_loss(self, batch: TrainBatch) -> LossValue:
        with eval_mode(self.imitation):  # it masks the next actions of the target
            return super().critic_loss(batch)

    @loss(trains="imitation")
    def imitation_loss(self, batch: TrainBatch) -> LossValue:
        """-log G(a | s) + logit_penalty * logits^2"""
        logits = batch.outputs["logits"] = self.imitation(batch.inputs)
        nll = F.cross_entropy(mask_actions(logits, batch.mask), batch.action)
        return nll + self.config.logit_penalty * logits.square().mean(), {"imitation_loss": nll}

    def action_mask(self, s: Tensor, mask: Tensor | Array | None) -> Tensor:
        logits = mask_actions(self.imitation(s), mask)
        return logits - logits.amax(-1, keepdim=True) >= math.log(self.config.threshold or 1e-300)

    def setup(self) -> None:
        super().setup()
        self.imitation = NetworkSpec.of(self, "actor").build(
            base.input_spec(self), self.spec.actions.size
        )

    @property
    def request(self) -> Request:
        return dataclasses.replace(super().request, needs_dataset=True)

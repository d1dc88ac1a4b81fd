"""Batch-constrained Q-learning: values are asked only about actions like those in the data."""

import dataclasses
import math

import pydantic
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import like, takes_tensors
from hrl.core.limits import Count, Width
from hrl.core.registry import register
from hrl.core.schedule import Probability
from hrl.core.spaces import Array
from hrl.core.train_batch import Request, TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.modules.learners.base import ActorAndCritics, blueprint
from hrl.modules.learners.dqn import DQN
from hrl.nets.build import NetworkSlot, Plan, beside
from hrl.nets.heads import ActionVAE
from hrl.ops.distributions import mask_actions
from hrl.ops.returns import td_target

LATENT_CLIP = 0.5
KL_WEIGHT = 0.5


@register("bcq")
class BCQ(ActorAndCritics):
    """Batch-constrained deep Q-learning (arXiv 1812.02900).

    A VAE proposes actions, the actor perturbs each a little, and the critics pick the best. Unlike
    in the paper, the best action comes from a fixed set of latents, so that it is repeatable, and
    is picked by the lesser critic; all networks have the same hidden layers.
    """

    class Config(ActorAndCritics.Config):
        critics: Count = 2
        """How many critics there are."""
        proposals: Count = 10
        """How many candidates the critics choose from, in targets and in acting."""
        perturbation: Probability = 0.05
        """The most that the actor moves each entry of a candidate."""
        pessimism: Probability = 0.75
        """In targets, the weight of the least critic. The greatest has the rest."""
        latent: Width | None = None
        """The VAE's latent size. By default twice the action's."""

    config: Config

    def setup(self) -> None:
        c, size = self.config, self.spec.actions.size
        self.build(actor_outputs=size, actor_sees=size)
        self.vae = ActionVAE(blueprint(self), size, c.latent or 2 * size, c.hidden, c.layer_norm)
        self.fixed_latents = self.noise(c.proposals, 1)

    @property
    def request(self) -> Request:
        return dataclasses.replace(super().request, needs_dataset=True)

    def noise(self, *shape: int) -> Tensor:
        return torch.randn((*shape, self.vae.size), generator=self.generator, device=self.device)

    def propose(self, actor: nn.Module, inputs: Tensor, noise: Tensor) -> Tensor:
        """Actions, [proposals, B, action], from standard noise, [proposals, B or 1, latent]."""
        with torch.no_grad():
            latents = noise.clamp(-LATENT_CLIP, LATENT_CLIP).expand(-1, len(inputs), -1)
            plain = self.vae.decode(inputs, latents)
        return (plain + self.config.perturbation * actor(beside(inputs, plain)).tanh()).clamp(-1, 1)

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        (actor, critics), inputs, noise = self.acting_networks(), moment.inputs, self.fixed_latents
        if moment.rng is not None:
            noise = inputs.new_tensor(
                moment.rng.normal(size=(len(noise), len(inputs), self.vae.size))
            )
        action = self.choose(critics, inputs, self.propose(actor, inputs, noise))
        return Decision(like(action, moment.goal))

    def value(self, inputs: Tensor) -> Tensor:
        return (
            self.critics(inputs, self.propose(self.actor, inputs, self.fixed_latents))
            .amin(0)
            .amax(0)
        )

    @loss(trains="vae")
    def vae_loss(self, batch: TrainBatch) -> LossValue:
        """The squared error of the decoded action, plus half the latent's KL from N(0, 1)."""
        mean, log_std = self.vae.encode(batch.inputs, batch.action)
        rebuilt = self.vae.decode(batch.inputs, mean + log_std.exp() * self.noise(len(mean)))
        divergence = 0.5 * (mean.square() + (2 * log_std).exp() - 1) - log_std
        return F.mse_loss(rebuilt, batch.action) + KL_WEIGHT * divergence.mean(), {}

    @loss(trains="critics")
    def critic_loss(self, batch: TrainBatch) -> LossValue:
        """The squared TD error, with the best candidate by a mix of least and greatest Q'."""
        c = self.config
        with torch.no_grad():
            noise = self.noise(c.proposals, len(batch.reward))
            candidates = self.propose(self.target_actor, batch.next_inputs, noise)
            values = self.target_critics(batch.next_inputs, candidates)
            next_value = values.amax(0).lerp(values.amin(0), c.pessimism).amax(0)
            target = td_target(batch.reward, batch.discount, next_value, batch.bounds)
        return self.regression(batch, target)

    @loss(trains="actor")
    def actor_loss(self, batch: TrainBatch) -> LossValue:
        """-Q(s, a + perturbation(s, a)), with a from the VAE."""
        action = self.propose(self.actor, batch.inputs, self.noise(1, len(batch.reward)))
        value = self.critics(batch.inputs, action, first_only=True)
        return self.for_action(-value.mean(), action, batch)


@register("discrete-bcq")
class DiscreteBCQ(DQN):
    """DQN among the actions that an imitation of the data finds likely (arXiv 1910.01708).

    It departs from the paper as `dqn` does, and the imitation has a network of its own.
    """

    class Config(DQN.Config):
        threshold: Probability = 0.3
        """An action is allowed if it is at least this likely beside the likeliest."""
        logit_penalty: pydantic.NonNegativeFloat = 0.01
        """The weight of the imitation's mean squared logit."""
        actor: NetworkSlot = None
        """A network in place of the imitation's MLP."""

    config: Config

    def setup(self) -> None:
        super().setup()
        self.imitation = Plan.of(self, "actor").build(blueprint(self), self.spec.actions.size)

    @property
    def request(self) -> Request:
        return dataclasses.replace(super().request, needs_dataset=True)

    def options(self, seen: Tensor, mask: Tensor | Array | None) -> Tensor:
        logits = mask_actions(self.imitation(seen), mask)
        return logits - logits.amax(-1, keepdim=True) >= math.log(self.config.threshold or 1e-300)

    @loss(trains="imitation")
    def imitation_loss(self, batch: TrainBatch) -> LossValue:
        """-log pi(a | s), plus a penalty on squared logits."""
        logits = batch.outputs["logits"] = self.imitation(batch.inputs)
        fit = F.cross_entropy(mask_actions(logits, batch.mask), batch.action)
        return fit + self.config.logit_penalty * logits.square().mean(), {"imitation_loss": fit}

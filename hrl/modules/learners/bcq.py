"""Batch-constrained Q-learning: values are asked only about actions like those in the data."""

import dataclasses
import math

import pydantic
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hrl.core.acting import Decision, PolicyInput
from hrl.core.registry import register
from hrl.core.schedule import Probability
from hrl.core.spaces import Array
from hrl.core.train_batch import Request, TrainBatch
from hrl.modules.learners.base import ActorAndCritics, blueprint
from hrl.modules.learners.dqn import DQN
from hrl.nets.heads import ActionVAE, beside
from hrl.nets.optim import Adam, Polyak
from hrl.nets.torso import network
from hrl.ops.distributions import allowed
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
        critics: pydantic.PositiveInt = 2
        """How many critics there are."""
        proposals: pydantic.PositiveInt = 10
        """How many candidates the critics choose from, in targets and in acting."""
        perturbation: Probability = 0.05
        """The most that the actor moves each entry of a candidate."""
        pessimism: Probability = 0.75
        """In targets, the weight of the least critic. The greatest has the rest."""
        latent: pydantic.PositiveInt | None = None
        """The VAE's latent size. By default twice the action's."""

    config: Config

    def setup(self) -> None:
        c, size = self.config, self.spec.actions.size
        self.build(actor_outputs=size, actor_sees=size)
        pairs = (self.target_actor, self.actor), (self.target_critics, self.critics)
        self.targets = Polyak(c.tau, *pairs)
        self.vae = ActionVAE(blueprint(self), size, c.latent or 2 * size, c.hidden, c.layer_norm)
        self.vae_optimizer = Adam(self.vae.to(self.device).parameters(), c.lr)
        self.fixed_latents = self.noise(c.proposals, 1)

    @property
    def request(self) -> Request:
        return dataclasses.replace(super().request, needs_dataset=True)

    @property
    def training_only(self) -> tuple[str, ...]:
        return (*super().training_only, "vae_optimizer")

    def noise(self, *shape: int) -> Tensor:
        return torch.randn((*shape, self.vae.size), generator=self.generator, device=self.device)

    def propose(self, actor: nn.Module, inputs: Tensor, noise: Tensor) -> Tensor:
        """(proposals, rows, size), from standard noise (proposals, rows or 1, latent)."""
        with torch.no_grad():
            latents = noise.clamp(-LATENT_CLIP, LATENT_CLIP).expand(-1, len(inputs), -1)
            plain = self.vae.decode(inputs, latents)
        return (plain + self.config.perturbation * actor(beside(inputs, plain)).tanh()).clamp(-1, 1)

    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        (actor, critics), inputs, noise = self.acting_networks(), moment.inputs, self.fixed_latents
        if moment.rng is not None:
            noise = inputs.new_tensor(
                moment.rng.normal(size=(len(noise), len(inputs), self.vae.size))
            )
        action = self.choose(critics, inputs, self.propose(actor, inputs, noise))
        return Decision(action.cpu().numpy())

    def value(self, inputs: Tensor) -> Tensor:
        return (
            self.critics(inputs, self.propose(self.actor, inputs, self.fixed_latents))
            .amin(0)
            .amax(0)
        )

    def update(self, batch: TrainBatch) -> dict[str, Tensor]:
        c, noise = self.config, self.noise(self.config.proposals + 2, len(batch.reward))
        mean, log_std = self.vae.encode(batch.inputs, batch.action)
        rebuilt = self.vae.decode(batch.inputs, mean + log_std.exp() * noise[0])
        divergence = 0.5 * (mean.square() + (2 * log_std).exp() - 1) - log_std
        vae_loss = F.mse_loss(rebuilt, batch.action) + KL_WEIGHT * divergence.mean()
        self.vae_optimizer.minimize(vae_loss)

        with torch.no_grad():
            candidates = self.propose(self.target_actor, batch.next_inputs, noise[2:])
            values = self.target_critics(batch.next_inputs, candidates)
            next_value = values.amax(0).lerp(values.amin(0), c.pessimism).amax(0)
            target = td_target(batch.reward, batch.discount, next_value, batch.bounds)
        _, metrics = self.update_critics(batch, target)

        action = self.propose(self.actor, batch.inputs, noise[1:2])
        value = self.critics(batch.inputs, action, first_only=True)
        metrics |= self.update_actor(-value.mean(), action, batch)
        self.targets.step()
        return metrics | {"vae_loss": vae_loss.detach()}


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

    config: Config

    def setup(self) -> None:
        super().setup()
        c = self.config
        self.imitation = network(blueprint(self), c.hidden, self.spec.actions.size, c.layer_norm)
        self.imitation_optimizer = Adam(self.imitation.to(self.device).parameters(), c.lr)

    @property
    def request(self) -> Request:
        return dataclasses.replace(super().request, needs_dataset=True)

    @property
    def training_only(self) -> tuple[str, ...]:
        return (*super().training_only, "imitation_optimizer")

    def options(self, seen: Tensor, mask: Tensor | Array | None) -> Tensor:
        logits = allowed(self.imitation(seen), mask)
        return logits - logits.amax(-1, keepdim=True) >= math.log(self.config.threshold or 1e-300)

    def update(self, batch: TrainBatch) -> dict[str, Tensor]:
        metrics, logits = super().update(batch), self.imitation(batch.inputs)
        loss = F.cross_entropy(allowed(logits, batch.mask), batch.action)
        self.imitation_optimizer.minimize(loss + self.config.logit_penalty * logits.square().mean())
        return metrics | {"imitation_loss": loss.detach()}

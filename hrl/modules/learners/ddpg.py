"""Deterministic policy gradients."""

import pydantic
import torch
from torch import Tensor, nn

from hrl.core.batch import Decision, Moment, TrainBatch
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.modules.learners.base import ActorAndCritics
from hrl.nets.optim import Polyak
from hrl.ops.returns import td_target


@register("ddpg")
class DDPG(ActorAndCritics):
    """Deep deterministic policy gradient (arXiv 1509.02971).

    Unlike in the paper, there is no batch normalisation or weight decay, actions enter the critic
    at its first layer, and both networks have one learning rate. With several proposals the actor
    has that many heads, and each climbs the critic's value.
    """

    class Config(ActorAndCritics.Config):
        target_noise: pydantic.NonNegativeFloat = 0.0
        """The deviation of the noise on the next action in targets."""
        target_noise_clip: pydantic.NonNegativeFloat = 0.5
        """The limit of that noise."""
        actor_every: pydantic.PositiveInt = 1
        """Critic updates for each update of the actor and the target networks."""

    config: Config

    def setup(self) -> None:
        self.build(actor_outputs=self.config.proposals * self.spec.actions.size)
        pairs = (self.target_actor, self.actor), (self.target_critics, self.critics)
        self.targets = Polyak(self.config.tau, *pairs)
        self.updates = 0

    def propose(self, actor: nn.Module, inputs: Tensor) -> Tensor:
        """(proposals, rows, size)"""
        return actor(inputs).tanh().view(len(inputs), self.config.proposals, -1).transpose(0, 1)

    def act(self, moment: Moment, carry: dict[str, Array]) -> Decision:
        actor, critics = self.acting_networks()
        action = self.choose(critics, moment.inputs, self.propose(actor, moment.inputs))
        return Decision(action.cpu().numpy())

    def value(self, inputs: Tensor) -> Tensor:
        return self.critics(inputs, self.propose(self.actor, inputs)).amin(0).amax(0)

    def update(self, batch: TrainBatch) -> dict[str, Tensor]:
        c = self.config
        with torch.no_grad():
            proposals = self.propose(self.target_actor, batch.next_inputs)
            next_action = self.choose(self.target_critics, batch.next_inputs, proposals)
            if c.target_noise:
                noise = torch.randn(next_action.shape, generator=self.generator, device=self.device)
                noise = (c.target_noise * noise).clamp(-c.target_noise_clip, c.target_noise_clip)
                next_action = (next_action + noise).clamp(-1, 1)
            next_value = self.target_critics(batch.next_inputs, next_action).amin(0)
            target = td_target(batch.reward, batch.discount, next_value, batch.bounds)
        metrics = self.update_critics(batch, target)

        self.updates += 1
        if self.updates % c.actor_every == 0:
            action = self.propose(self.actor, batch.inputs)
            value = self.critics(batch.inputs, action, first_only=True)
            metrics |= self.update_actor(-value.mean(), action, batch)
            self.targets.step()
        return metrics


@register("td3")
class TD3(DDPG):
    """Twin delayed DDPG (arXiv 1802.09477): two critics, noisy targets and a slower actor."""

    class Config(DDPG.Config):
        critics: pydantic.PositiveInt = 2
        """How many critics there are. Targets use the least of their values."""
        target_noise: pydantic.NonNegativeFloat = 0.2
        """The deviation of the noise on the next action in targets."""
        actor_every: pydantic.PositiveInt = 2
        """Critic updates for each update of the actor and the target networks."""

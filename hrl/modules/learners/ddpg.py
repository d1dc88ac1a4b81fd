"""Deterministic policy gradients."""

from collections.abc import Hashable
from typing import Any

import pydantic
import torch
from torch import Tensor

from hrl.core.acting import Decision, PolicyInput
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import TrainBatch
from hrl.modules.learners.base import DeterministicActor
from hrl.nets.optim import Polyak, frozen_copy
from hrl.ops.returns import td_target


@register("ddpg")
class DDPG(DeterministicActor):
    """Deep deterministic policy gradient (arXiv 1509.02971).

    Unlike in the paper, there is no batch normalisation or weight decay, actions enter the critic
    at its first layer, and both networks have one learning rate. With several proposals the actor
    has that many heads, and each climbs the critic's value.
    """

    class Config(DeterministicActor.Config):
        target_noise: pydantic.NonNegativeFloat = 0.0
        """The deviation of the noise on the next action in targets."""
        target_noise_clip: pydantic.NonNegativeFloat = 0.5
        """The limit of that noise."""
        actor_every: pydantic.PositiveInt = 1
        """Critic updates for each update of the actor and the target networks."""
        averaged_over: pydantic.PositiveInt | None = None
        """Outside training, act with the actor's mean weights over about this many updates."""

    config: Config

    def setup(self) -> None:
        super().setup()
        self.updates = 0
        if self.config.averaged_over:
            self.mean_actor = frozen_copy(self.actor)
            self.averaging = Polyak(1 / self.config.averaged_over, (self.mean_actor, self.actor))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The run that a level is loaded from may not have averaged, or this one may not."""
        state = dict(state)
        mean = state.pop("mean_actor", state.get("actor"))
        super().load_state_dict(state | ({"mean_actor": mean} if self.config.averaged_over else {}))

    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        if moment.training or not self.config.averaged_over:
            return super().act(moment, carry)
        proposals = self.propose(self.mean_actor, moment.inputs)
        action = self.choose(self.acting_networks()[1], moment.inputs, proposals)
        return Decision(action.cpu().numpy())

    def next_update(self) -> Hashable | None:
        return (self.updates + 1) % self.config.actor_every == 0

    def replayed(self) -> None:
        self.updates += 1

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
        taken, metrics = self.update_critics(batch, target)

        self.updates += 1
        if self.updates % c.actor_every == 0:
            action = self.propose(self.actor, batch.inputs)
            value = self.critics(batch.inputs, action, first_only=True)
            batch.advantage = taken[0] - value.detach()[0]
            metrics |= self.update_actor(-value.mean(), action, batch)
            self.targets.step()
            if c.averaged_over:
                self.averaging.step()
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

"""Deterministic policy gradients."""

import pydantic
import torch
from torch import nn

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import like, takes_tensors
from hrl.core.limits import Count
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.state import State
from hrl.core.train_batch import TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.modules.learners.base import DeterministicActor
from hrl.ops.returns import td_target
from hrl.roles.learning import Followers


@register("ddpg")
class DDPG(DeterministicActor):
    """Deep deterministic policy gradient (arXiv 1509.02971).

    Unlike in the paper, there is no batch normalisation or weight decay, and actions enter the
    critic at its first layer. With several proposals the actor has that many heads, and each climbs
    the critic's value.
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
    optional_state = ("mean_actor",)
    target_every = "actor_every"
    mean_actor: nn.Module

    def followers(self) -> Followers:
        span = self.config.averaged_over
        mean: Followers = {"averaging": (1 / span, {"mean_actor": "actor"})} if span else {}
        return super().followers() | mean

    @property
    def updates(self) -> int:
        """Another name for `gradient_steps`."""
        return self.gradient_steps

    @updates.setter
    def updates(self, count: int) -> None:
        self.gradient_steps = count

    def load_state_dict(self, state: State) -> None:
        """The run that a level is loaded from may not have averaged, or this one may not."""
        state = dict(state)
        mean = state.pop("mean_actor", state.get("actor"))
        super().load_state_dict(state | ({"mean_actor": mean} if self.config.averaged_over else {}))

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        if moment.training or not self.config.averaged_over:
            return super().act(moment, carry)
        proposals = self.propose(self.mean_actor, moment.inputs)
        action = self.choose(self.acting_networks()[1], moment.inputs, proposals)
        return Decision(like(action, moment.goal))

    @loss(trains="critics")
    def critic_loss(self, batch: TrainBatch) -> LossValue:
        """(Q(s, a) - r - discount * min Q'(s', actor'(s') + noise))^2, where ' marks a target."""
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
            if batch.bounds is not None and "ceiling" in batch.extras:  # a bound for each row
                target = torch.minimum(target, batch.extras["ceiling"])
        return self.regression(batch, target)

    @loss(trains="actor", every="actor_every")
    def actor_loss(self, batch: TrainBatch) -> LossValue:
        """-Q(s, actor(s)), by the first critic."""
        action = self.propose(self.actor, batch.inputs)
        value = self.critics(batch.inputs, action, first_only=True)
        if (taken := batch.outputs.get("value")) is not None:
            batch.advantage = (taken[0] - value[0]).detach()
        return self.for_action(-value.mean(), action, batch)


@register("td3")
class TD3(DDPG):
    """Twin delayed DDPG (arXiv 1802.09477): two critics, noisy targets and a slower actor."""

    class Config(DDPG.Config):
        critics: Count = 2
        """How many critics there are. Targets use the least of their values."""
        target_noise: pydantic.NonNegativeFloat = 0.2
        """The deviation of the noise on the next action in targets."""
        actor_every: pydantic.PositiveInt = 2
        """Critic updates for each update of the actor and the target networks."""

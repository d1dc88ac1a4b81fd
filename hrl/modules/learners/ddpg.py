"""DDPG and TD3."""

import pydantic
import torch
from torch import Tensor, nn

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import like, takes_tensors
from hrl.core.limits import Count
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.state import State
from hrl.core.train_batch import TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.modules.learners.base import QActorCritic, best_proposal, require_actions
from hrl.roles.learning import TargetGroups


@register("ddpg")
class DDPG(QActorCritic):
    """Deep deterministic policy gradient (arXiv 1509.02971).

    Unlike in the paper, there is no batch normalisation or weight decay, and actions enter the
    critic at its first layer. With several `proposals`, the actor has a head for each.
    """

    class Config(QActorCritic.Config):
        critics: Count = 1
        """The number of critics. Targets use the minimum of their values."""
        target_noise: pydantic.NonNegativeFloat = 0.0
        """The std of the noise on the next action in targets (target policy smoothing)."""
        target_noise_clip: pydantic.NonNegativeFloat = 0.5
        """The bound at which the target noise is clipped."""
        actor_every: pydantic.PositiveInt = 1
        """The number of critic updates for each update of the actor and the target networks."""
        averaged_over: pydantic.PositiveInt | None = None
        """Outside training, act with the actor's mean weights over about this many updates."""

    config: Config
    optional_state = ("mean_actor",)
    target_every = "actor_every"
    mean_actor: nn.Module

    @loss(trains="critics")
    def critic_loss(self, batch: TrainBatch) -> LossValue:
        """(Q(s, a) - r - gamma * min Q'(s', mu'(s') + noise))^2"""
        c = self.config
        with torch.no_grad():
            proposals = self.propose(self.target_actor, batch.next_inputs)
            next_action = best_proposal(self.target_critics, batch.next_inputs, proposals)
            if c.target_noise:
                noise = torch.randn(next_action.shape, generator=self.generator, device=self.device)
                noise = (c.target_noise * noise).clamp(-c.target_noise_clip, c.target_noise_clip)
                next_action = (next_action + noise).clamp(-1, 1)
        return self.td_loss(batch, next_action)

    @loss(trains="actor", every="actor_every")
    def actor_loss(self, batch: TrainBatch) -> LossValue:
        """-Q_1(s, mu(s))"""
        action = batch.outputs["action"] = self.propose(self.actor, batch.inputs)
        q = self.critics(batch.inputs, action, first_only=True)
        if (stored_q := batch.outputs.get("value")) is not None:
            batch.advantage = (stored_q[0] - q[0]).detach()
        return -q.mean(), {}

    def propose(self, actor: nn.Module, inputs: Tensor) -> Tensor:
        """Return mu(s), [proposals, B, action]."""
        return actor(inputs).tanh().unflatten(1, (self.config.proposals, -1)).transpose(0, 1)

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        actor, critics = self.acting_networks()
        if self.config.averaged_over and not moment.training:
            actor = self.mean_actor
        action = best_proposal(critics, moment.inputs, self.propose(actor, moment.inputs))
        return Decision(like(action, moment.goal))

    def value(self, inputs: Tensor) -> Tensor:
        return self.critics(inputs, self.propose(self.actor, inputs)).amin(0).amax(0)

    def setup(self) -> None:
        require_actions(self, "continuous")
        self.build_networks(actor_outputs=self.config.proposals * self.spec.actions.size)

    def followers(self) -> TargetGroups:
        span = self.config.averaged_over
        mean: TargetGroups = {"averaging": (1 / span, {"mean_actor": "actor"})} if span else {}
        return super().followers() | mean

    def load_state_dict(self, state: State) -> None:
        """Accept weights from a run with a different `averaged_over`, as `load=` may give."""
        state = dict(state)
        mean = state.pop("mean_actor", state.get("actor"))
        super().load_state_dict(state | ({"mean_actor": mean} if self.config.averaged_over else {}))


@register("td3")
class TD3(DDPG):
    """Twin delayed DDPG (arXiv 1802.09477): two critics, noisy targets and a slower actor."""

    class Config(DDPG.Config):
        critics: Count = 2
        """The number of critics. Targets use the minimum of their values."""
        target_noise: pydantic.NonNegativeFloat = 0.2
        """The std of the noise on the next action in targets (target policy smoothing)."""
        actor_every: pydantic.PositiveInt = 2
        """The number of critic updates for each update of the actor and the target networks."""

"""Behavioural cloning and reward-weighted regression."""

from typing import Any

import pydantic
import torch
from torch import Tensor, nn

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import takes_tensors
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import Request, TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.learn.modes import eval_mode
from hrl.modules.learners.base import ReplayConfig, goal_mask, input_spec, replay_request
from hrl.nets import policies
from hrl.nets.build import NetworkSlot, NetworkSpec
from hrl.ops.distributions import mask_actions
from hrl.roles import Learner, Policy


@register("bc")
class BC(Learner, Policy):
    """Behavioural cloning. With hindsight relabelling it is goal-conditioned (arXiv 1912.06088).

    The loss is the squared error for continuous actions, the cross-entropy for discrete ones, and
    their sum for mixed ones.
    """

    class Config(ReplayConfig):
        actor: NetworkSlot = None
        """A network in place of the actor's MLP."""

    config: Config
    reads_rewards = False
    takes_mixed_actions = True

    @loss(trains="actor", optimizer="optimizer")
    def actor_loss(self, batch: TrainBatch) -> LossValue:
        """-log pi(a | s), or (pi(s) - a)^2 for continuous actions"""
        losses = self.cloning_losses(batch)
        return batch.critic_loss(losses, losses), {}

    def cloning_losses(self, batch: TrainBatch) -> Tensor:
        """Return the loss of each transition, [B]."""
        outputs, actions = mask_actions(self.actor(batch.inputs), batch.mask), self.spec.actions
        if actions.options:
            batch.outputs["logits"] = outputs[:, : actions.options]
        if actions.numbers:
            batch.outputs["action"] = outputs[None, :, actions.options :]
        return policies.cloning_losses(actions, outputs, batch.action)

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        outputs, actions = mask_actions(self.actor(moment.inputs), moment.mask), self.spec.actions
        rng = moment.rng if actions.discrete else None
        return Decision(policies.draw(actions, outputs, rng, moment.goal))

    def explain(self, moment: PolicyInput, carry: dict[str, Array]) -> dict[str, Any]:
        outputs = mask_actions(self.actor(moment.inputs), moment.mask)
        return {"logits": outputs} if self.spec.actions.options else {}

    def setup(self) -> None:
        inputs, size = input_spec(self), self.spec.actions.size
        self.actor = NetworkSpec.of(self, "actor").build(inputs, size, for_actor=True)

    @property
    def request(self) -> Request:
        return replay_request(self, self.config, needs_dataset=True)


class ZeroAtGoal(nn.Module):
    """An actor's outputs, minus those that it gives if the inputs outside the mask `kept` are 0."""

    kept: Tensor

    def __init__(self, actor: nn.Module, kept: Tensor) -> None:
        super().__init__()
        self.actor = actor
        self.register_buffer("kept", kept)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.actor(inputs) - self.actor(inputs * self.kept)


@register("weighted-bc")
class WeightedBC(BC):
    """Reward-weighted regression (Peters and Schaal 2007), online or offline, for any actions.

    It clones stored actions, weighted by their one-step reward. It looks no further ahead, so it
    suits the level under a link with `reward: progress`, together with hindsight. Like `ddpg`, it
    leaves the exploration of continuous actions to the level's explorers.

    Near a wall, actions that push into it lose little progress, so the mean action at the goal is
    not 0 and the agent drifts off it. `rests` removes that bias.
    """

    class Config(BC.Config):
        sharpness: pydantic.NonNegativeFloat = 1.0
        """The inverse temperature alpha: weights are exp(alpha * the standardised advantage)."""
        rests: bool = False
        """For continuous actions, clone the median, and make the action 0 at the goal. It needs
        the goal input `difference`, and suits agents that stop when their action is 0."""

    config: Config
    reads_rewards = True

    def advantage(self, batch: TrainBatch) -> Tensor:
        """Return how good each stored action was, [B], at any scale and offset."""
        return batch.reward

    def cloning_losses(self, batch: TrainBatch) -> Tensor:
        advantage = self.advantage(batch).detach()
        centered = advantage - advantage.mean()
        z = (centered / (centered.abs().mean() + 1e-8)).clamp(-2, 2)
        weights = (self.config.sharpness * z).exp()
        losses = super().cloning_losses(batch)
        if isinstance(self.actor, ZeroAtGoal):  # the geometric median minimises the distance
            losses = (losses + 1e-6).sqrt()
        return weights / weights.mean() * losses

    def setup(self) -> None:
        super().setup()
        if self.config.rests and not self.spec.actions.options:
            self.actor = ZeroAtGoal(self.actor, 1 - goal_mask(self, "difference"))

    @property
    def request(self) -> Request:
        return replay_request(self, self.config)


@register("awr")
class AWR(WeightedBC):
    """Advantage-weighted regression (arXiv 1910.00177), for any actions.

    It is `weighted-bc` with the TD error of a learned V(s) in place of the reward. That is needed
    under inertia, where a step's reward depends far more on the velocity than on the action. Unlike
    in the paper, V has one-step targets, and advantages are standardised.
    """

    class Config(WeightedBC.Config):
        gamma: float = pydantic.Field(0.8, ge=0, lt=1)
        """The discount for each decision. There is no target network, so keep it short."""
        value: NetworkSlot = None
        """A network in place of the MLP of V."""

    config: Config

    @loss(trains="state_value")
    def value_loss(self, batch: TrainBatch) -> LossValue:
        """(r + gamma * V(s') - V(s))^2"""
        return batch.outputs["td_error"].square().mean()

    def advantage(self, batch: TrainBatch) -> Tensor:
        with torch.no_grad(), eval_mode(self.state_value):
            target = batch.reward + batch.discount * self.state_value(batch.next_inputs)[:, 0]
        batch.outputs["td_error"] = error = target - self.state_value(batch.inputs)[:, 0]
        return error

    def setup(self) -> None:
        super().setup()
        self.state_value = NetworkSpec.of(self, "value").build(input_spec(self), 1)

    @property
    def request(self) -> Request:
        return replay_request(self, self.config, gamma=self.config.gamma)

    @property
    def training_only(self) -> tuple[str, ...]:
        return (*super().training_only, "state_value")

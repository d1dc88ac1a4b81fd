"""Behavioural cloning and reward-weighted regression."""

from typing import Any

import pydantic
from torch import Tensor

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import takes_tensors
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import Request, TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.modules.learners.base import ReplayConfig, input_spec, replay_request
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


@register("weighted-bc")
class WeightedBC(BC):
    """Reward-weighted regression (Peters and Schaal 2007), online or offline, for any actions.

    It clones stored actions, weighted by their one-step reward. It looks no further ahead, so it
    suits the level under a link with `reward: progress`, together with hindsight. Like `ddpg`, it
    leaves the exploration of continuous actions to the level's explorers.
    """

    class Config(BC.Config):
        sharpness: pydantic.NonNegativeFloat = 1.0
        """The inverse temperature alpha: weights are exp(alpha * the standardised reward)."""

    config: Config
    reads_rewards = True

    def cloning_losses(self, batch: TrainBatch) -> Tensor:
        centered = batch.reward - batch.reward.mean()
        z = (centered / (centered.abs().mean() + 1e-8)).clamp(-2, 2)
        weights = (self.config.sharpness * z).exp()
        return weights / weights.mean() * super().cloning_losses(batch)

    @property
    def request(self) -> Request:
        return replay_request(self, self.config)

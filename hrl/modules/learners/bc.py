"""Behavioural cloning."""

import dataclasses

import pydantic
import torch.nn.functional as F
from torch import Tensor

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import takes_tensors
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import Request, TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.modules.learners.base import Sampling, blueprint
from hrl.nets import policies
from hrl.nets.build import NetworkSlot, Plan
from hrl.ops.distributions import categorical, log_softmax_parts, mask_actions


@register("bc")
class BC(Sampling):
    """Behavioural cloning, which under hindsight is goal-conditioned (arXiv 1912.06088).

    Continuous actions are fitted by their squared error, and discrete ones by their likelihood.
    For mixed actions the two losses are added.
    """

    class Config(Sampling.Config):
        actor: NetworkSlot = None
        """A network in place of the actor's MLP."""

    config: Config
    reads_rewards = False
    takes_mixed_actions = True

    def setup(self) -> None:
        self.actor = Plan.of(self, "actor").build(blueprint(self), self.spec.actions.size, True)

    @property
    def request(self) -> Request:
        return dataclasses.replace(super().request, needs_dataset=True)

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        outputs, actions = mask_actions(self.actor(moment.inputs), moment.mask), self.spec.actions
        rng = moment.rng if actions.discrete else None
        return Decision(policies.draw(actions, outputs, rng, moment.goal))

    @loss(trains="actor", optimizer="optimizer")
    def actor_loss(self, batch: TrainBatch) -> LossValue:
        """-log pi(a | s), or for continuous actions the mean of (actor(s) - a)^2."""
        losses = self.misses(batch)
        return batch.critic_loss(losses, losses), {}

    def misses(self, batch: TrainBatch) -> Tensor:
        """That loss for each row, [B]."""
        outputs, actions = mask_actions(self.actor(batch.inputs), batch.mask), self.spec.actions
        if actions.discrete:
            batch.outputs["logits"] = outputs
            return -categorical(outputs, batch.action, actions.parts)[0]
        if actions.is_mixed:
            logits, numbers = outputs.split([actions.options, actions.numbers], -1)
            chosen, taken = batch.action.split([actions.options, actions.numbers], -1)
            batch.outputs |= {"logits": logits, "action": numbers[None]}
            log_prob = (chosen * log_softmax_parts(logits, actions.parts)).sum(-1)
            return F.mse_loss(numbers, taken, reduction="none").mean(-1) - log_prob
        batch.outputs["action"] = outputs[None]
        return F.mse_loss(outputs, batch.action, reduction="none").mean(-1)


@register("weighted-bc")
class WeightedBC(BC):
    """Reward-weighted regression (Peters and Schaal 2007), online too, and for any actions.

    It clones stored actions, the more the better their own step paid. It looks no further ahead,
    so it suits the level under a link that pays by `progress`, with hindsight. Online it needs
    an explorer, or it has only its own actions to clone.
    """

    class Config(BC.Config):
        sharpness: pydantic.NonNegativeFloat = 1.0
        """A row's weight is exp(sharpness x z): its reward in mean deviations, from -2 to 2."""

    config: Config
    reads_rewards = True

    @property
    def request(self) -> Request:
        return dataclasses.replace(super().request, needs_dataset=False)

    def misses(self, batch: TrainBatch) -> Tensor:
        centred = batch.reward - batch.reward.mean()
        scores = (centred / (centred.abs().mean() + 1e-8)).clamp(-2, 2)
        weights = (self.config.sharpness * scores).exp()
        return weights / weights.mean() * super().misses(batch)

"""Behavioural cloning."""

import dataclasses

import torch.nn.functional as F
from torch import Tensor

from hrl.core.acting import Decision, PolicyInput
from hrl.core.registry import register
from hrl.core.roles import LossTerm
from hrl.core.spaces import Array
from hrl.core.train_batch import Request, TrainBatch
from hrl.modules.learners.base import Sampling, blueprint, descend
from hrl.nets import policies
from hrl.nets.optim import Adam
from hrl.nets.torso import network
from hrl.ops.distributions import allowed, categorical


@register("bc")
class BC(Sampling):
    """Behavioural cloning, which under hindsight is goal-conditioned (arXiv 1912.06088).

    Continuous actions are fitted by their squared error, and discrete ones by their likelihood.
    """

    def setup(self) -> None:
        c, actions = self.config, self.spec.actions
        self.terms: list[LossTerm] = [] if actions.discrete else self.find(LossTerm)
        self.actor = network(blueprint(self), c.hidden, actions.size, c.layer_norm, for_actor=True)
        self.optimizer = Adam(self.actor.to(self.device).parameters(), c.lr)

    @property
    def request(self) -> Request:
        return dataclasses.replace(super().request, needs_dataset=True)

    @property
    def training_only(self) -> tuple[str, ...]:
        return ("optimizer",)

    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        outputs, actions = allowed(self.actor(moment.inputs), moment.mask), self.spec.actions
        return Decision(policies.draw(actions, outputs, moment.rng if actions.discrete else None))

    def update(self, batch: TrainBatch) -> dict[str, Tensor]:
        outputs, actions = allowed(self.actor(batch.inputs), batch.mask), self.spec.actions
        if actions.discrete:
            losses = -categorical(outputs, batch.action, actions.parts)[0]
        else:
            losses = F.mse_loss(outputs, batch.action, reduction="none").mean(-1)
        loss = batch.critic_loss(losses, losses)
        return descend(self.optimizer, loss, self.terms, outputs[None], batch)

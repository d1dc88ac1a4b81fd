"""Goal-conditioned implicit Q-learning."""

import dataclasses

import pydantic
import torch
from torch import Tensor, nn

from hrl.core.config import ModuleConfig
from hrl.core.limits import Count
from hrl.core.registry import register
from hrl.core.train_batch import Request, TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.modules.learners.base import DeterministicActor, Squash, blueprint, squashed, unit_gain
from hrl.nets.build import NetworkSlot, Plan
from hrl.ops.objectives import expectile_loss
from hrl.ops.returns import td_target


@register("gciql")
class GCIQL(DeterministicActor):
    """Implicit Q-learning with goals, as in OGBench (arXiv 2410.20092).

    A state's value is an upper expectile of the critics' values of stored actions, so no other
    action enters a target. The actor climbs the critics for the goals of the set `actor`, and a
    `cloning` term holds it near the data. With no goals it is plain IQL with that actor. Unlike in
    the paper, layers use ReLU, and a step is paid for the state that it arrives in.
    """

    class Config(DeterministicActor.Config):
        critics: Count = 2
        """How many critics there are. The least of their values counts."""
        expectile: float = pydantic.Field(0.9, gt=0, lt=1)
        """0.5 values the data's own behaviour, and more a better one."""
        value: NetworkSlot = None
        """A network in place of the state value's MLP."""
        squash: Squash = "tanh"
        """How actions are bounded. The paper has `clip`, which needs a `cloning` term."""

    config: Config

    def setup(self) -> None:
        super().setup()
        self.state_value = Plan.of(self, "value").build(blueprint(self), 1)

    @property
    def request(self) -> Request:
        goals = {"actor": 1} if self.spec.goal.size else {}
        return dataclasses.replace(super().request, goals=goals, needs_dataset=True)

    @property
    def training_only(self) -> tuple[str, ...]:
        return (*super().training_only, "state_value")

    @property
    def acting_config(self) -> ModuleConfig:
        return super().acting_config.model_copy(update={"value": None})

    def propose(self, actor: nn.Module, inputs: Tensor) -> Tensor:
        return self._actions(actor, inputs)[0]

    def _actions(self, actor: nn.Module, inputs: Tensor) -> tuple[Tensor, Tensor]:
        outputs = actor(inputs).view(len(inputs), self.config.proposals, -1).transpose(0, 1)
        return squashed(outputs, self.config.squash)

    @loss(trains="critics")
    def critic_loss(self, batch: TrainBatch) -> LossValue:
        """(Q(s, a) - r - discount * V(s'))^2"""
        with torch.no_grad():
            next_value = self.state_value(batch.next_inputs)[:, 0]
        target = td_target(batch.reward, batch.discount, next_value, batch.bounds)
        return self.regression(batch, target)

    @loss(trains="state_value")
    def value_loss(self, batch: TrainBatch) -> LossValue:
        """The expectile loss of min Q'(s, a) - V(s), by the target critics."""
        taken = self.target_critics(batch.inputs, batch.action).amin(0)
        errors = taken - self.state_value(batch.inputs)[:, 0]
        return expectile_loss(errors, self.config.expectile).mean(), {}

    @loss(trains="actor")
    def actor_loss(self, batch: TrainBatch) -> LossValue:
        """-min Q(s, actor(s)) / mean |Q|, for the goals of the set `actor`."""
        inputs = batch.sets.get("actor", batch).inputs
        action, for_terms = self._actions(self.actor, inputs)
        return self.for_action(-unit_gain(self.critics(inputs, action).amin(0)), for_terms, batch)

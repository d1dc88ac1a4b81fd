"""Goal-conditioned implicit V-learning."""

import dataclasses
from typing import Literal

import pydantic
import torch
from torch import Tensor

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import takes_tensors
from hrl.core.config import ModuleConfig
from hrl.core.limits import Count
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import Request, TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.modules.learners.base import OffPolicy, blueprint
from hrl.nets import policies
from hrl.nets.build import NetworkSlot, Plan
from hrl.nets.heads import Critics
from hrl.ops.distributions import categorical, mask_actions
from hrl.ops.objectives import expectile_loss
from hrl.ops.returns import td_target
from hrl.roles.learning import Followers


@register("gcivl")
class GCIVL(OffPolicy):
    """Implicit V-learning with goals, as in OGBench (arXiv 2410.20092), for any actions.

    A state's value is an upper expectile of its TD targets, with no critic of actions, so it takes
    luck for skill where the env is random. The actor clones the data's actions, weighted by the
    value that they gained for the goals of the set `actor`. Unlike in the paper, layers use ReLU,
    and a step is paid for the state that it arrives in.
    """

    class Config(OffPolicy.Config):
        actor: NetworkSlot = None
        """A network in place of the actor's MLP."""
        value: NetworkSlot = None
        """The same for each value network."""
        values: Count = 2
        """How many networks learn the value."""
        expectile: float = pydantic.Field(0.9, gt=0, lt=1)
        """0.5 values the data's own behaviour, and more a better one."""
        sharpness: pydantic.NonNegativeFloat = 10.0
        """A row's weight for the actor is exp(sharpness x advantage)."""
        max_weight: pydantic.PositiveFloat = 100.0
        """The limit of those weights."""
        fit: Literal["mean", "median"] = "mean"
        """What of continuous actions it clones. A median is not blurred by rare, wild ones."""
        actor_tau: float | None = pydantic.Field(None, gt=0, le=1)
        """The target actor's own `tau`. Acting with a slow average is more precise."""

    config: Config
    with_targets = ("judges", "actor")
    target_judges: Critics
    target_actor: torch.nn.Module

    def setup(self) -> None:
        self.judges = Critics(self.config.values, blueprint(self), Plan.of(self, "value"))
        self.actor = Plan.of(self, "actor").build(blueprint(self), self.spec.actions.size, True)

    @property
    def request(self) -> Request:
        return dataclasses.replace(super().request, goals={"actor": 1}, needs_dataset=True)

    @property
    def training_only(self) -> tuple[str, ...]:
        idle = "actor" if self.config.act_with_target else "target_actor"
        return (*super().training_only, "judges", "target_judges", idle)

    @property
    def acting_config(self) -> ModuleConfig:
        return self.config.model_copy(update={"value": None})

    def followers(self) -> Followers:
        if (slow := self.config.actor_tau) is None:
            return super().followers()
        return {
            "targets": (self.config.tau, {"target_judges": "judges"}),
            "averages": (slow, {"target_actor": "actor"}),
        }

    def value(self, inputs: Tensor) -> Tensor:
        return _each(self.judges, inputs).mean(0)

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        actor = self.target_actor if self.config.act_with_target else self.actor
        outputs, actions = mask_actions(actor(moment.inputs), moment.mask), self.spec.actions
        rng = moment.rng if actions.discrete else None
        return Decision(policies.draw(actions, outputs, rng, moment.goal))

    @loss(trains="judges")
    def critic_loss(self, batch: TrainBatch) -> LossValue:
        """The expectile loss of each V's TD error. The target networks say which side it is on."""
        with torch.no_grad():
            next_values = _each(self.target_judges, batch.next_inputs)
            targets = td_target(batch.reward, batch.discount, next_values, batch.bounds)
            advantage = targets.amin(0) - _each(self.target_judges, batch.inputs).mean(0)
        values = _each(self.judges, batch.inputs)
        batch.outputs |= {"value": values, "target": targets}
        losses = expectile_loss(errors := targets - values, self.config.expectile, advantage)
        return batch.critic_loss(losses, errors), {"value": values.mean()}

    @loss(trains="actor")
    def actor_loss(self, batch: TrainBatch) -> LossValue:
        """-exp(sharpness * (V(s', g) - V(s, g))) * log pi(a | s, g), with scale 1."""
        c, goals, actions = self.config, batch.sets["actor"], self.spec.actions
        with torch.no_grad():
            advantage = self.value(goals.next_inputs) - self.value(goals.inputs)
            weights = (c.sharpness * advantage).exp().clamp(max=c.max_weight)
        outputs = mask_actions(self.actor(goals.inputs), batch.mask)
        if actions.discrete:
            batch.outputs["logits"] = outputs
            return -(weights * categorical(outputs, batch.action, actions.parts)[0]).mean()
        batch.outputs["action"] = outputs[None]
        if c.fit == "median":
            return (weights * (outputs - batch.action).abs().sum(1)).mean()
        return 0.5 * (weights * (outputs - batch.action).square().sum(1)).mean()


def _each(judges: Critics, inputs: Tensor) -> Tensor:
    """The value by each network, [values, B]."""
    return judges(inputs, inputs[:, :0])

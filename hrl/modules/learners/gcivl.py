"""Goal-conditioned implicit V-learning."""

from typing import Any, Literal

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
from hrl.learn.modes import eval_mode
from hrl.modules.learners.base import TDConfig, idle_copies, input_spec, replay_request
from hrl.nets import policies
from hrl.nets.build import NetworkSlot, NetworkSpec
from hrl.nets.heads import Critics
from hrl.ops.distributions import categorical, mask_actions
from hrl.ops.objectives import expectile_loss
from hrl.ops.returns import td_target
from hrl.roles import Learner, Policy, Valuer
from hrl.roles.learning import TargetGroups


@register("gcivl")
class GCIVL(Learner, Policy, Valuer):
    """Goal-conditioned implicit V-learning, as in OGBench (arXiv 2410.20092).

    V(s, g) learns an upper expectile of its TD targets. There is no Q, so V is optimistic in a
    stochastic env. The actor learns by advantage-weighted regression (AWR) on the goal set `actor`.
    Unlike in the paper, the reward is r(s', g) instead of r(s, g).
    """

    class Config(TDConfig):
        actor: NetworkSlot = None
        """A network in place of the actor's MLP."""
        value: NetworkSlot = None
        """A network in place of each value network's MLP."""
        values: Count = 2
        """The number of value networks."""
        expectile: float = pydantic.Field(0.9, gt=0, lt=1)
        """The expectile: 0.5 evaluates the behaviour policy, and values near 1 the best actions."""
        sharpness: pydantic.NonNegativeFloat = 10.0
        """The inverse temperature alpha: the actor's weights are exp(alpha * advantage)."""
        max_weight: pydantic.PositiveFloat = 100.0
        """The bound at which the actor's weights are clipped."""
        fit: Literal["mean", "median"] = "mean"
        """Clone the mean of continuous actions (L2 loss), or their median (L1 loss)."""
        actor_tau: float | None = pydantic.Field(None, gt=0, le=1)
        """A separate `tau` for the target actor. Acting with a slow average is more precise."""

    config: Config
    with_targets = ("value_nets", "actor")
    target_value_nets: Critics
    target_actor: torch.nn.Module

    @loss(trains="value_nets")
    def critic_loss(self, batch: TrainBatch) -> LossValue:
        """The expectile loss of r + gamma * V'(s') - V(s). The target advantage sets the side."""
        with torch.no_grad():
            next_v = _values(self.target_value_nets, batch.next_inputs)
            targets = td_target(batch.reward, batch.discount, next_v, batch.bounds)
            advantage = targets.amin(0) - _values(self.target_value_nets, batch.inputs).mean(0)
        v = _values(self.value_nets, batch.inputs)
        batch.outputs |= {"value": v, "target": targets}
        losses = expectile_loss(errors := targets - v, self.config.expectile, advantage)
        return batch.critic_loss(losses, errors), {"value": v.mean()}

    @loss(trains="actor")
    def actor_loss(self, batch: TrainBatch) -> LossValue:
        """-exp(alpha * (V(s', g) - V(s, g))) * log pi(a | s, g), with a fixed scale of 1"""
        c, goals, actions = self.config, batch.sets["actor"], self.spec.actions
        with torch.no_grad(), eval_mode(self.value_nets):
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

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        actor = self.target_actor if self.config.act_with_target else self.actor
        outputs, actions = mask_actions(actor(moment.inputs), moment.mask), self.spec.actions
        rng = moment.rng if actions.discrete else None
        return Decision(policies.draw(actions, outputs, rng, moment.goal))

    def explain(self, moment: PolicyInput, carry: dict[str, Array]) -> dict[str, Any]:
        actor = self.target_actor if self.config.act_with_target else self.actor
        outputs = mask_actions(actor(moment.inputs), moment.mask)
        return {"logits": outputs} if self.spec.actions.options else {}

    def value(self, inputs: Tensor) -> Tensor:
        return _values(self.value_nets, inputs).mean(0)

    def setup(self) -> None:
        inputs = input_spec(self)
        self.value_nets = Critics(self.config.values, inputs, NetworkSpec.of(self, "value"))
        self.actor = NetworkSpec.of(self, "actor").build(
            inputs, self.spec.actions.size, for_actor=True
        )

    def followers(self) -> TargetGroups:
        if self.config.actor_tau is None:
            return super().followers()
        return {
            "targets": (self.config.tau, {"target_value_nets": "value_nets"}),
            "averages": (self.config.actor_tau, {"target_actor": "actor"}),
        }

    @property
    def request(self) -> Request:
        return replay_request(self, self.config, goals={"actor": 1}, needs_dataset=True)

    @property
    def training_only(self) -> tuple[str, ...]:
        idle = idle_copies(self.config, "actor")
        return (*super().training_only, "value_nets", "target_value_nets", *idle)

    @property
    def acting_config(self) -> ModuleConfig:
        return self.config.model_copy(update={"value": None})


def _values(value_nets: Critics, inputs: Tensor) -> Tensor:
    """Return each network's V(s, g), [values, B]. They are critics whose action is empty."""
    return value_nets(inputs, inputs[:, :0])

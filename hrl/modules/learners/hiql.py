"""Hierarchical implicit Q-learning: one value, and an actor for each of two levels."""

import dataclasses
import math

import pydantic
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hrl.core.acting import Decision, PolicyInput
from hrl.core.limits import Count, Width
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import GoalSet, Request, TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.modules.learners.base import OffPolicy, blueprint, goal_entries, require_actions
from hrl.modules.links.subgoal import Subgoal, subgoal_link
from hrl.nets.build import NetworkSlot, Plan, beside
from hrl.nets.heads import Critics
from hrl.ops.objectives import expectile_loss
from hrl.ops.returns import td_target
from hrl.roles import Policy, Task
from hrl.roles.inputs import Inputs


@register("hiql")
class HIQL(OffPolicy):
    """Hierarchical implicit Q-learning (arXiv 2307.11949), under `policy: hiql-subgoal`.

    It learns a value of states and goals, and from it two actors by advantage-weighted regression:
    its own for the goals of the set `actor`, and the upper one for those of `subgoal`, towards
    where the data was a `travel` of the link later. Unlike in the paper, subgoals are offsets,
    layers use ReLU, and a step is paid for the state that it arrives in. The preset also has one
    value network where the paper has two (`values`), and no goal code (`subgoal_space`). With a
    code, the upper actor also predicts the point itself, which only videos and the link use.
    """

    class Config(OffPolicy.Config):
        actor: NetworkSlot = None
        """A network in place of this level's actor's MLP. With a code, that is its `goal`."""
        upper_actor: NetworkSlot = None
        """The same for the upper actor."""
        value: NetworkSlot = None
        """The same for each value network."""
        encoder: NetworkSlot = None
        """The same for the network that makes the code."""
        values: Count = 2
        """How many networks learn the value."""
        expectile: float = pydantic.Field(0.7, gt=0, lt=1)
        """0.5 values the data's own behaviour, and more a better one."""
        sharpness: pydantic.NonNegativeFloat = 3.0
        """A row's weight for this level's actor is exp(sharpness x advantage)."""
        upper_sharpness: pydantic.NonNegativeFloat = 3.0
        """The same for the upper actor."""
        max_weight: pydantic.PositiveFloat = 100.0
        """The limit of those weights."""
        subgoal_space: Width | None = None
        """The size of a learned code for subgoals. By default they are points in goal space."""

    config: Config
    with_targets = ("judges", "actor", "upper")
    target_judges: nn.ModuleDict
    target_actor: nn.Module
    target_upper: nn.Module

    def setup(self) -> None:
        require_actions(self, "continuous")
        link: Task = self.need(Task)
        if not isinstance(link, Subgoal) or not link.in_goal_space:
            raise self.refuse(
                "works only under a `link: subgoal` with no `entries`, in an env with goals. Use "
                "the preset `hiql`, or `gciql` for one level."
            )
        self.ahead = link.config.travel or link.period
        if self.ahead == 1:
            raise self.refuse(f"needs subgoals further off than a step. Raise {link.path}.travel.")
        c, inputs = self.config, blueprint(self, "both actors see what the value sees")
        if c.encoder is not None and c.subgoal_space is None:
            raise self.refuse(f"has an encoder but no code. Set {self.path}.subgoal_space.")
        size = c.subgoal_space or 0
        self.goal_free = 1 - goal_entries(self, "goal", "difference")
        value = Critics(c.values, inputs, Plan.of(self, "value", goal=size))
        self.judges = nn.ModuleDict({"value": value})
        if size:
            self.judges["encoder"] = Plan.of(self, "encoder").build(inputs, size)
        self.actor = Plan.of(self, "actor", goal=size).build(inputs, self.spec.actions.size)
        self.upper = Plan.of(self, "upper_actor").build(inputs, link.actions.size + size)

    @property
    def request(self) -> Request:
        goals = {"actor": 1, "subgoal": self.ahead}
        return dataclasses.replace(super().request, goals=goals, needs_dataset=True)

    @property
    def training_only(self) -> tuple[str, ...]:
        idle = "" if self.config.act_with_target else "target_"
        return ("optimizer", "target_judges", f"{idle}actor", f"{idle}upper")

    def code(self, judges: nn.ModuleDict, inputs: Tensor) -> Tensor:
        """The goal in the learned space, on a sphere. With no such space it has no entries."""
        if (size := self.config.subgoal_space) is None:
            return inputs[:, :0]
        return F.normalize(judges["encoder"](inputs), dim=1) * math.sqrt(size)

    def shown(self, inputs: Tensor) -> Tensor:
        """Where there is a code, networks know the goal by that alone."""
        return inputs * self.goal_free if self.config.subgoal_space else inputs

    def values(self, judges: nn.ModuleDict, inputs: Tensor) -> Tensor:
        return judges["value"](self.shown(inputs), self.code(judges, inputs))

    def value(self, inputs: Tensor) -> Tensor:
        return self.values(self.judges, inputs).mean(0)

    def subgoal(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The upper actor's action for the link, and its code."""
        outputs = (self.target_upper if self.config.act_with_target else self.upper)(inputs)
        size = self.config.subgoal_space or 0
        action, code = outputs.split([outputs.shape[1] - size, size], 1)
        return action, F.normalize(code, dim=1) * math.sqrt(size)

    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        inputs, given = moment.inputs, moment.above.get("code")
        code = self.code(self.judges, inputs) if given is None else inputs.new_tensor(given)
        actor = self.target_actor if self.config.act_with_target else self.actor
        return Decision(actor(beside(self.shown(inputs), code)).cpu().numpy())

    @loss(trains=("judges", "actor", "upper"), parts=("critic", "value", "actor", "upper"))
    def loss(self, batch: TrainBatch) -> LossValue:
        """The expectile loss of V's TD error, and each actor's error weighted by exp(advantage)."""
        c, low, high = self.config, batch.sets["actor"], batch.sets["subgoal"]
        assert high.waypoint is not None and high.waypoint_inputs is not None
        with torch.no_grad():
            next_values = self.values(self.target_judges, batch.next_inputs)
            targets = td_target(batch.reward, batch.discount, next_values, batch.bounds)
            advantage = targets.amin(0) - self.values(self.target_judges, batch.inputs).mean(0)
            low_weights = self.weights(low, c.sharpness)
            high_weights = self.weights(high, c.upper_sharpness)
            low_inputs = beside(self.shown(low.inputs), self.code(self.judges, low.inputs))
            subgoal = torch.cat([high.waypoint, self.code(self.judges, high.waypoint_inputs)], 1)
        values, action = self.values(self.judges, batch.inputs), self.actor(low_inputs)
        errors = targets - values
        losses = {
            "critic_loss": batch.critic_loss(
                expectile_loss(errors, c.expectile, advantage), errors
            ),
            "upper_loss": _regression(self.upper(high.inputs), subgoal, high_weights),
            "lower_loss": _regression(action, batch.action, low_weights),
        }
        batch.outputs |= {"action": action[None], "value": values, "target": targets}
        return torch.stack(list(losses.values())).sum(), losses | {"value": values.mean()}

    def weights(self, goals: GoalSet, sharpness: float) -> Tensor:
        """exp(sharpness * (V(s', g) - V(s, g))), [B], up to `max_weight`."""
        advantage = self.value(goals.next_inputs) - self.value(goals.inputs)
        return (sharpness * advantage).exp().clamp(max=self.config.max_weight)


@register("hiql-subgoal")
class HIQLSubgoal(Policy):
    """Sets the subgoals that the `hiql` below it has learned to choose."""

    def setup(self) -> None:
        subgoal_link(self)
        self.lower: HIQL = self.need(HIQL, below=True)
        self.lower_inputs: Inputs = self.need(Inputs, below=True)

    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        action, code = self.lower.subgoal(self.lower_inputs(moment.observation, moment.goal))
        return Decision(action.cpu().numpy(), {"code": code.cpu().numpy()})


def _regression(outputs: Tensor, wanted: Tensor, weights: Tensor) -> Tensor:
    """Minus the weighted log-likelihood under a Gaussian of deviation 1, but for a constant."""
    return 0.5 * (weights * (outputs - wanted).square().sum(1)).mean()

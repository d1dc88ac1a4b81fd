"""Hierarchical implicit Q-learning: one value function, and an actor for each of two levels."""

import math

import pydantic
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import like, takes_tensors
from hrl.core.limits import Count, Width
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import GoalSet, Request, TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.learn.modes import eval_mode
from hrl.modules.learners import base
from hrl.modules.links.subgoal import Subgoal, subgoal_link
from hrl.nets.build import NetworkSlot, NetworkSpec, cat_inputs
from hrl.nets.heads import Critics
from hrl.ops.objectives import expectile_loss
from hrl.ops.returns import td_target
from hrl.roles import Learner, Policy, Task, Valuer
from hrl.roles.inputs import Inputs


@register("hiql")
class HIQL(Learner, Policy, Valuer):
    """Hierarchical implicit Q-learning (arXiv 2307.11949), under `policy: hiql-subgoal`.

    It learns V(s, g) as `gcivl` does, and two actors by advantage-weighted regression (AWR). The
    low-level actor learns on the goal set `actor`. The high-level one learns on the set `subgoal`
    to predict the state `link.travel` steps later. Unlike in the paper, subgoals are offsets, and
    the reward is r(s', g) instead of r(s, g). The preset also has one value network instead of two
    (`values`), and no goal representation phi (`subgoal_space`). With phi, the high-level actor
    still predicts the point as well, which only videos and the link use. Goals that are images
    always have phi, and no point.
    """

    class Config(base.TDConfig):
        actor: NetworkSlot = None
        """A network in place of the low-level actor's MLP. With phi, its `goal` argument is phi."""
        upper_actor: NetworkSlot = None
        """A network in place of the high-level actor's MLP."""
        value: NetworkSlot = None
        """A network in place of each value network's MLP."""
        encoder: NetworkSlot = None
        """A network in place of the MLP of the goal representation phi."""
        values: Count = 2
        """The number of value networks."""
        expectile: float = pydantic.Field(0.7, gt=0, lt=1)
        """The expectile: 0.5 evaluates the behaviour policy, and values near 1 the best actions."""
        sharpness: pydantic.NonNegativeFloat = 3.0
        """The low-level actor's inverse temperature alpha: weights are exp(alpha * advantage)."""
        upper_sharpness: pydantic.NonNegativeFloat = 3.0
        """The high-level actor's inverse temperature alpha."""
        max_weight: pydantic.PositiveFloat = 100.0
        """The bound at which both actors' weights are clipped."""
        subgoal_space: Width | None = None
        """The size of the goal representation phi. By default subgoals are points in goal space,
        or have the paper's size of 10 if goals are images."""

    config: Config
    unsaved = ("_action_size", "_point_size", "_phi_size")
    with_targets = ("value_nets", "actor", "upper")
    target_value_nets: nn.ModuleDict
    target_actor: nn.Module
    target_upper: nn.Module

    @loss(trains=("value_nets", "actor", "upper"), parts=("critic", "value", "actor", "upper"))
    def loss(self, batch: TrainBatch) -> LossValue:
        """The expectile loss of r + gamma * V'(s') - V(s), plus the AWR loss of each actor."""
        c, low, high = self.config, batch.sets["actor"], batch.sets["subgoal"]
        assert high.waypoint is not None and high.waypoint_inputs is not None
        online, target = self.value_nets, self.target_value_nets
        with torch.no_grad(), eval_mode(online):
            next_v = self.values(target, batch.next_inputs)
            targets = td_target(batch.reward, batch.discount, next_v, batch.bounds)
            advantage = targets.amin(0) - self.values(target, batch.inputs).mean(0)
            low_weights = self.awr_weights(low, c.sharpness)
            high_weights = self.awr_weights(high, c.upper_sharpness)
            low_inputs = cat_inputs(self.hide_goal(low.inputs), self.phi(online, low.inputs))
            point = high.waypoint[:, : self._point_size]
            subgoal = torch.cat([point, self.phi(online, high.waypoint_inputs)], 1)
        v, action = self.values(online, batch.inputs), self.actor(low_inputs)
        value_losses = expectile_loss(errors := targets - v, c.expectile, advantage)
        losses = {
            "critic_loss": batch.critic_loss(value_losses, errors),
            "upper_loss": _awr_loss(self.upper(high.inputs), subgoal, high_weights),
            "lower_loss": _awr_loss(action, batch.action, low_weights),
        }
        batch.outputs |= {"action": action[None], "value": v, "target": targets}
        return torch.stack(list(losses.values())).sum(), losses | {"value": v.mean()}

    def awr_weights(self, goals: GoalSet, alpha: float) -> Tensor:
        """Return exp(alpha * (V(s', g) - V(s, g))), [B], clipped at `max_weight`."""
        advantage = self.value(goals.next_inputs) - self.value(goals.inputs)
        return (alpha * advantage).exp().clamp(max=self.config.max_weight)

    def phi(self, value_nets: nn.ModuleDict, inputs: Tensor) -> Tensor:
        """Return the goal representation, [B, subgoal_space], on a sphere. Without one, [B, 0]."""
        if not (size := self._phi_size):
            return inputs[:, :0]
        return F.normalize(value_nets["encoder"](inputs), dim=1) * math.sqrt(size)

    def hide_goal(self, inputs: Tensor) -> Tensor:
        """Zero the goal's entries if networks are to see the goal only through phi."""
        return inputs * self.goal_free if self._phi_size else inputs

    def values(self, value_nets: nn.ModuleDict, inputs: Tensor) -> Tensor:
        return value_nets["value"](self.hide_goal(inputs), self.phi(value_nets, inputs))

    def value(self, inputs: Tensor) -> Tensor:
        return self.values(self.value_nets, inputs).mean(0)

    def subgoal(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the high-level actor's action for the link, and its prediction of phi."""
        outputs = (self.target_upper if self.config.act_with_target else self.upper)(inputs)
        point, phi = outputs.split([self._point_size, self._phi_size], 1)
        action = F.pad(point, (0, self._action_size - self._point_size))
        return action, F.normalize(phi, dim=1) * math.sqrt(self._phi_size)

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        inputs, given = moment.inputs, moment.above.get("code")
        phi = self.phi(self.value_nets, inputs) if given is None else like(given, inputs)
        actor = self.target_actor if self.config.act_with_target else self.actor
        return Decision(like(actor(cat_inputs(self.hide_goal(inputs), phi)), moment.goal))

    def setup(self) -> None:
        base.require_actions(self, "continuous")
        link: Task = self.need(Task)
        if not isinstance(link, Subgoal) or not link.in_goal_space:
            raise self.refuse(
                "works only under a `link: subgoal` with no `entries`, in an env with goals. Use "
                "the preset `hiql`, or `gciql` for one level."
            )
        self.ahead = link.config.travel or link.period
        if self.ahead == 1:
            raise self.refuse(f"needs subgoals further off than a step. Raise {link.path}.travel.")
        c, self._action_size = self.config, link.actions.size
        self._point_size = 0 if link.is_coded else link.actions.size
        self._phi_size = size = c.subgoal_space or 10 * link.is_coded
        inputs = base.input_spec(self, no_critic_only="both actors see what the value sees")
        if c.encoder is not None and not size:
            raise self.refuse(f"has an encoder with no outputs. Set {self.path}.subgoal_space.")
        self.goal_free = 1 - base.goal_mask(self, "goal", "difference")
        value = Critics(c.values, inputs, NetworkSpec.of(self, "value", goal=size))
        self.value_nets = nn.ModuleDict({"value": value})
        if size:
            self.value_nets["encoder"] = NetworkSpec.of(self, "encoder").build(inputs, size)
        self.actor = NetworkSpec.of(self, "actor", goal=size).build(inputs, self.spec.actions.size)
        self.upper = NetworkSpec.of(self, "upper_actor").build(inputs, self._point_size + size)

    @property
    def request(self) -> Request:
        goals = {"actor": 1, "subgoal": self.ahead}
        return base.replay_request(self, self.config, goals=goals, needs_dataset=True)

    @property
    def training_only(self) -> tuple[str, ...]:
        return ("optimizer", "target_value_nets", *base.idle_copies(self.config, "actor", "upper"))


@register("hiql-subgoal")
class HIQLSubgoal(Policy):
    """Sets subgoals with the high-level actor of the `hiql` learner on the level below."""

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        action, phi = self.lower.subgoal(self.lower_inputs(moment.observation, moment.goal))
        return Decision(like(action, moment.goal), {"code": like(phi, moment.goal)})

    def setup(self) -> None:
        subgoal_link(self)
        self.lower: HIQL = self.need(HIQL, below=True)
        self.lower_inputs: Inputs = self.need(Inputs, below=True)


def _awr_loss(mean: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted negative log-likelihood under N(mean, 1), up to a constant."""
    return 0.5 * (weights * (mean - target).square().sum(1)).mean()

"""Goal-conditioned implicit Q-learning."""

import pydantic
import torch
from torch import Tensor, nn

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import like, takes_tensors
from hrl.core.config import ModuleConfig
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import Request, TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.learn.modes import eval_mode
from hrl.modules.learners import base
from hrl.nets.build import NetworkSlot, NetworkSpec
from hrl.ops.objectives import expectile_loss
from hrl.ops.returns import td_target


@register("gciql")
class GCIQL(base.QActorCritic):
    """Goal-conditioned implicit Q-learning, as in OGBench (arXiv 2410.20092).

    V(s, g) learns an upper expectile of Q over the stored actions, so targets never evaluate an
    unseen action. The actor is DDPG+BC: it maximises Q on the goal set `actor`, and a `cloning`
    term keeps it near the data. Without goals it is plain IQL with that actor. Unlike in the paper,
    the reward is r(s', g) instead of r(s, g).
    """

    class Config(base.QActorCritic.Config):
        expectile: float = pydantic.Field(0.9, gt=0, lt=1)
        """The expectile: 0.5 evaluates the behaviour policy, and values near 1 the best actions."""
        value: NetworkSlot = None
        """A network in place of the MLP of V."""
        squash: base.Squash = "tanh"
        """How actions are bounded. The paper uses `clip`, together with a `cloning` term."""

    config: Config

    @loss(trains="critics")
    def critic_loss(self, batch: TrainBatch) -> LossValue:
        """(Q(s, a) - r - gamma * V(s'))^2"""
        with torch.no_grad(), eval_mode(self.state_value):
            next_v = self.state_value(batch.next_inputs)[:, 0]
        target = td_target(batch.reward, batch.discount, next_v, batch.bounds)
        return self.regression_loss(batch, target)

    @loss(trains="state_value")
    def value_loss(self, batch: TrainBatch) -> LossValue:
        """The expectile loss of min Q'(s, a) - V(s)."""
        q = self.target_critics(batch.inputs, batch.action).amin(0)
        errors = q - self.state_value(batch.inputs)[:, 0]
        return expectile_loss(errors, self.config.expectile).mean(), {}

    @loss(trains="actor")
    def actor_loss(self, batch: TrainBatch) -> LossValue:
        """-min Q(s, pi(s, g), g) / mean |Q|, on the goal set `actor`"""
        inputs = batch.sets.get("actor", batch).inputs
        action, batch.outputs["action"] = self.propose(self.actor, inputs)
        return -base.normalized_mean(self.critics(inputs, action).amin(0)), {}

    def propose(self, actor: nn.Module, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the actions, [proposals, B, action], and the version that loss terms get."""
        outputs = actor(inputs).unflatten(1, (self.config.proposals, -1)).transpose(0, 1)
        return base.squash(outputs, self.config.squash)

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        actor, critics = self.acting_networks()
        action = base.best_proposal(critics, moment.inputs, self.propose(actor, moment.inputs)[0])
        return Decision(like(action, moment.goal))

    def value(self, inputs: Tensor) -> Tensor:
        return self.critics(inputs, self.propose(self.actor, inputs)[0]).amin(0).amax(0)

    def setup(self) -> None:
        base.require_actions(self, "continuous")
        self.build_networks(actor_outputs=self.config.proposals * self.spec.actions.size)
        self.state_value = NetworkSpec.of(self, "value").build(base.input_spec(self), 1)

    @property
    def request(self) -> Request:
        goals = {"actor": 1} if self.spec.goal.size else {}
        return base.replay_request(self, self.config, goals=goals, needs_dataset=True)

    @property
    def training_only(self) -> tuple[str, ...]:
        return (*super().training_only, "state_value")

    @property
    def acting_config(self) -> ModuleConfig:
        return super().acting_config.model_copy(update={"value": None})

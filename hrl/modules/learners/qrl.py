"""Quasimetric reinforcement learning."""

import pydantic
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import like, takes_tensors
from hrl.core.config import ModuleConfig
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import Request, TrainBatch
from hrl.learn.loss import LossValue, Scalars, loss
from hrl.learn.modes import eval_mode
from hrl.modules.learners import base
from hrl.nets.build import NetworkSlot, NetworkSpec, cat_inputs
from hrl.ops.distances import COMPONENT_SIZE, interval_distance
from hrl.roles import Learner, Normalizer, Policy
from hrl.roles.inputs import Features


@register("qrl")
class QRL(Learner, Policy, base.ActionValuer):
    """Quasimetric RL (arXiv 2304.01203), as in OGBench: it learns a distance d in steps.

    It maximises d(s, g) for the relabelled goals, which the preset draws at random, subject to
    d(s, s') <= 1 on every transition. The actor minimises d on the goal set `actor` through a
    latent dynamics model T, and a `cloning` term keeps it near the data. It needs no reward, and
    assumes a deterministic env. Unlike in the paper, goals have a separate encoder if an
    observation holds more than its achieved goal.
    """

    class Config(base.ReplayConfig):
        actor: NetworkSlot = None
        """A network in place of the actor's MLP."""
        encoder: NetworkSlot = None
        """A network in place of each encoder's MLP."""
        size: int = pydantic.Field(64, gt=0, le=2**16, multiple_of=COMPONENT_SIZE)
        """The size of the embedding, which must be a multiple of 8."""
        far: pydantic.PositiveFloat = 500.0
        """The distance, in steps, beyond which d(s, g) is no longer pushed up."""
        slack: pydantic.PositiveFloat = 0.05
        """The allowed mean of relu(d(s, s') - 1)^2."""
        multiplier_lr: pydantic.PositiveFloat | None = None
        """The learning rate of the log of the Lagrange multiplier lambda. By default `lr`."""

    config: Config
    unsaved = ("_normalizers", "_number_entries")
    reads_rewards = False
    differentiates_next = True

    def descend(self, batch: TrainBatch) -> Scalars:
        """Refresh `goal_map` from the normalizer's statistics, and take a gradient step."""
        goal, achieved, numbers = self.goal_columns, self.achieved_columns, self._number_entries
        for affine in filter(None, (x.as_affine() for x in self._normalizers)):
            mean, factor = (torch.as_tensor(x, device=self.device) for x in affine[:2])
            mean = mean.new_zeros(len(self.goal_free)).index_put((numbers,), mean)
            factor = factor.new_ones(len(self.goal_free)).index_put((numbers,), factor)
            self.goal_map[0] = factor[achieved] / factor[goal]
            self.goal_map[1] = (mean[goal] - mean[achieved]) * factor[achieved]
        return super().descend(batch)

    @loss(trains=("encoders", "dynamics", "mix"))
    def critic_loss(self, batch: TrainBatch) -> LossValue:
        """softplus(far - d(s, g)) + lambda * relu(d(s, s') - 1)^2 + the error of T(s, a)"""
        z, next_z = self.embed_state(batch.inputs), self.embed_state(batch.next_inputs)
        d, width = self.distance(z, self.embed_goal(batch.inputs)), self.config.far / 5
        push = width * F.softplus((self.config.far - d) / width)
        excess = (self.distance(z, next_z) - 1).relu().square()
        if "state" in self.encoders:  # the next achieved goal is one step away too
            achieved = self.encoders["goal"](batch.next_inputs[:, self.achieved_columns])
            excess = (excess + (self.distance(z, achieved) - 1).relu().square()) / 2
        predicted = self.predict(z, batch.action)
        error = (self.distance(predicted, next_z) + self.distance(next_z, predicted)) / 2
        multiplier = self.log_multiplier.detach().exp()
        batch.outputs |= {"value": -d, "excess": excess.mean().detach()}
        logged = {"distance": d.mean(), "excess": excess.mean(), "multiplier": multiplier}
        return batch.critic_loss(push + multiplier * excess + error, excess), logged

    @loss(trains="log_multiplier")
    def multiplier_loss(self, batch: TrainBatch) -> LossValue:
        """lambda * (slack - mean relu(d(s, s') - 1)^2)"""
        return self.log_multiplier.exp() * (self.config.slack - batch.outputs["excess"])

    @loss(trains="actor")
    def actor_loss(self, batch: TrainBatch) -> LossValue:
        """d(T(s, pi(s, g)), g) / mean d, on the goal set `actor`"""
        inputs = batch.sets["actor"].inputs
        batch.outputs["action"] = action = self.actor(inputs)[None]
        with eval_mode(self.encoders):
            return -base.normalized_mean(self.action_value(inputs, action.clamp(-1, 1)))

    def embed_state(self, inputs: Tensor) -> Tensor:
        if "state" in self.encoders:
            return self.encoders["state"](inputs * self.goal_free)
        return self.encoders["goal"](inputs[:, self.achieved_columns])

    def embed_goal(self, inputs: Tensor) -> Tensor:
        factor, shift = self.goal_map
        return self.encoders["goal"](inputs[:, self.goal_columns] * factor + shift)

    def predict(self, z: Tensor, action: Tensor) -> Tensor:
        """Return T(s, a), the embedding after each action, [..., B, size]."""
        return z + self.dynamics(cat_inputs(z, action))

    def distance(self, start: Tensor, end: Tensor) -> Tensor:
        return interval_distance(start, end, self.mix.sigmoid())

    def action_value(self, inputs: Tensor, actions: Tensor) -> Tensor:
        with torch.no_grad():
            z, goal = self.embed_state(inputs), self.embed_goal(inputs)
        return -self.distance(self.predict(z, actions), goal)

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        return Decision(like(self.actor(moment.inputs).clamp(-1, 1), moment.goal))

    def setup(self) -> None:
        base.require_actions(self, "continuous")
        c, inputs, actions = self.config, base.input_spec(self), self.spec.actions.size
        self.goal_free = 1 - base.goal_mask(self, "goal", "difference")
        self.achieved_columns = base.goal_mask(self, "achieved").nonzero()[:, 0]
        self.goal_columns = base.goal_mask(self, "goal").nonzero()[:, 0]
        width, encoder = len(self.goal_columns), NetworkSpec.of(self, "encoder")
        self.actor = NetworkSpec.of(self, "actor").build(inputs, actions, for_actor=True)
        self.encoders = nn.ModuleDict({"goal": encoder.build(inputs.of_goal(width), c.size)})
        if self.goal_free.sum() > width:
            self.encoders["state"] = encoder.build(inputs, c.size)
        self.dynamics = encoder.mlp(c.size + actions, c.size)
        self.mix = torch.zeros(1, device=self.device, requires_grad=True)
        self.log_multiplier = torch.zeros((), device=self.device, requires_grad=True)
        self.goal_map = torch.tensor([[1.0], [0.0]], device=self.device).repeat(1, width)
        """Return the factor and shift that put goals and achieved goals on one scale."""
        features: Features = self.need(Features)
        self._number_entries = torch.as_tensor(features.number_entries, device=self.device)
        self._normalizers: list[Normalizer] = self.find(Normalizer)
        if any(x.as_affine() is None for x in self._normalizers):
            raise self.refuse("needs a normalizer with `as_affine`, such as `running`, or none.")

    @property
    def request(self) -> Request:
        return base.replay_request(self, self.config, goals={"actor": 1}, needs_dataset=True)

    @property
    def training_only(self) -> tuple[str, ...]:
        return (*super().training_only, *(() if self.critic_acts else ("encoders", "dynamics")))

    @property
    def acting_config(self) -> ModuleConfig:
        return self.config.model_copy(update={} if self.critic_acts else {"encoder": None})

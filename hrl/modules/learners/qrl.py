"""Quasimetric reinforcement learning."""

import dataclasses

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
from hrl.modules.learners.base import (
    ActionValuer,
    Sampling,
    blueprint,
    goal_entries,
    require_actions,
    unit_gain,
)
from hrl.nets.build import NetworkSlot, Plan, beside
from hrl.nets.mlp import MLP
from hrl.ops.distances import COMPONENT_SIZE, interval_distance
from hrl.roles import Normalizer


@register("qrl")
class QRL(Sampling, ActionValuer):
    """Quasimetric RL (arXiv 2304.01203), as in OGBench: a distance in steps, with no reward.

    It pushes states and the main goals, which should be random, as far apart as it can while no
    step of the data is longer than 1. The actor shortens the distance to the goals of the set
    `actor`, through a model of each action's move in the embedding, and a `cloning` term holds it
    near the data. It takes the env to be deterministic. Unlike in the paper, layers use ReLU. Where
    an observation holds more than its achieved goal, goals have an encoder of their own.
    """

    class Config(Sampling.Config):
        actor: NetworkSlot = None
        """A network in place of the actor's MLP."""
        encoder: NetworkSlot = None
        """A network in place of each encoder's MLP."""
        size: int = pydantic.Field(64, gt=0, le=2**16, multiple_of=COMPONENT_SIZE)
        """Of the embedding: a multiple of 8."""
        far: pydantic.PositiveFloat = 500.0
        """The distance, in steps, past which the push fades."""
        slack: pydantic.PositiveFloat = 0.05
        """The mean square by which steps may be longer than 1."""
        multiplier_lr: pydantic.PositiveFloat | None = None
        """The learning rate of the logarithm of that limit's multiplier. By default `lr`."""

    config: Config
    unsaved = ("_normalizers",)
    reads_rewards = False

    def setup(self) -> None:
        require_actions(self, "continuous")
        c, inputs, actions = self.config, blueprint(self), self.spec.actions.size
        self.goal_free = 1 - goal_entries(self, "goal", "difference")
        self.achieved_columns = goal_entries(self, "achieved").nonzero()[:, 0]
        self.goal_columns = goal_entries(self, "goal").nonzero()[:, 0]
        width, encoder = len(self.goal_columns), Plan.of(self, "encoder")
        self.actor = Plan.of(self, "actor").build(inputs, actions, for_actor=True)
        self.encoders = nn.ModuleDict({"goal": encoder.build(inputs.of_goal(width), c.size)})
        if self.goal_free.sum() > width:
            self.encoders["state"] = encoder.build(inputs, c.size)
        self.dynamics = MLP(c.size + actions, c.hidden, c.size, c.layer_norm)
        self.mix = torch.zeros(1, device=self.device, requires_grad=True)
        self.log_multiplier = torch.zeros((), device=self.device, requires_grad=True)
        self.goal_map = torch.tensor([[1.0], [0.0]], device=self.device).repeat(1, width)
        """The factor and shift that normalise a goal input as if it were an achieved goal."""
        self._normalizers: list[Normalizer] = self.find(Normalizer)
        if any(x.as_affine() is None for x in self._normalizers):
            raise self.refuse("needs a normalizer with `as_affine`, such as `running`, or none.")

    @property
    def request(self) -> Request:
        return dataclasses.replace(super().request, goals={"actor": 1}, needs_dataset=True)

    @property
    def training_only(self) -> tuple[str, ...]:
        return (*super().training_only, *(() if self.consulted else ("encoders", "dynamics")))

    @property
    def acting_config(self) -> ModuleConfig:
        return self.config.model_copy(update={} if self.consulted else {"encoder": None})

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        return Decision(like(self.actor(moment.inputs).clamp(-1, 1), moment.goal))

    def embed_state(self, inputs: Tensor) -> Tensor:
        if "state" in self.encoders:
            return self.encoders["state"](inputs * self.goal_free)
        return self.encoders["goal"](inputs[:, self.achieved_columns])

    def embed_goal(self, inputs: Tensor) -> Tensor:
        factor, shift = self.goal_map
        return self.encoders["goal"](inputs[:, self.goal_columns] * factor + shift)

    def predict(self, here: Tensor, action: Tensor) -> Tensor:
        """The embedding after each action, [..., B, size]."""
        return here + self.dynamics(beside(here, action))

    def distance(self, start: Tensor, end: Tensor) -> Tensor:
        return interval_distance(start, end, self.mix.sigmoid())

    def action_value(self, inputs: Tensor, actions: Tensor) -> Tensor:
        with torch.no_grad():
            here, goal = self.embed_state(inputs), self.embed_goal(inputs)
        return -self.distance(self.predict(here, actions), goal)

    def update(self, batch: TrainBatch) -> Scalars:
        """A normalizer scales goals and achieved goals apart, but one encoder reads both."""
        for affine in filter(None, (x.as_affine() for x in self._normalizers)):
            mean, factor = (torch.as_tensor(x, device=self.device) for x in affine[:2])
            pixels = len(self.goal_free) - len(mean)  # they come first, and it leaves them out
            own, other = self.goal_columns - pixels, self.achieved_columns - pixels
            self.goal_map[0] = factor[other] / factor[own]
            self.goal_map[1] = (mean[own] - mean[other]) * factor[other]
        return self.descend(batch)

    @loss(trains=("encoders", "dynamics", "mix"))
    def critic_loss(self, batch: TrainBatch) -> LossValue:
        """softplus(far - d(s, g)) + multiplier * relu(d(s, s') - 1)^2 + the model's error."""
        here, there = self.embed_state(batch.inputs), self.embed_state(batch.next_inputs)
        apart, width = self.distance(here, self.embed_goal(batch.inputs)), self.config.far / 5
        push = width * F.softplus((self.config.far - apart) / width)
        excess = (self.distance(here, there) - 1).relu().square()
        if "state" in self.encoders:  # the goal that a step achieved is one step away too
            achieved = self.encoders["goal"](batch.next_inputs[:, self.achieved_columns])
            excess = (excess + (self.distance(here, achieved) - 1).relu().square()) / 2
        guess = self.predict(here, batch.action)
        error = (self.distance(guess, there) + self.distance(there, guess)) / 2
        multiplier = self.log_multiplier.detach().exp()
        batch.outputs |= {"value": -apart, "excess": excess.mean().detach()}
        logged = {"distance": apart.mean(), "excess": excess.mean(), "multiplier": multiplier}
        return batch.critic_loss(push + multiplier * excess + error, excess), logged

    @loss(trains="log_multiplier")
    def multiplier_loss(self, batch: TrainBatch) -> LossValue:
        """The multiplier grows while steps are too long."""
        return self.log_multiplier.exp() * (self.config.slack - batch.outputs["excess"])

    @loss(trains="actor")
    def actor_loss(self, batch: TrainBatch) -> LossValue:
        """d(the model's next state, g) over its mean, for the goals of the set `actor`."""
        inputs = batch.sets["actor"].inputs
        batch.outputs["action"] = action = self.actor(inputs)[None]
        return -unit_gain(self.action_value(inputs, action.clamp(-1, 1)))

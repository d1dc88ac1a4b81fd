"""Contrastive reinforcement learning."""

import dataclasses
import math
from typing import Literal

import pydantic
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import like, takes_tensors
from hrl.core.config import ModuleConfig
from hrl.core.limits import Width
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import Request, TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.modules.learners.base import (
    ActionValuer,
    Sampling,
    Squash,
    blueprint,
    goal_entries,
    require_actions,
    squashed,
    unit_gain,
)
from hrl.nets.build import NetworkSlot, Plan, beside


@register("crl")
class CRL(Sampling, ActionValuer):
    """Contrastive RL (arXiv 2206.07568): a critic that tells a row's own future from others'.

    It needs no reward. The main goals must be futures, whose `geometric` ratio is its discount,
    and the actor learns for the set `actor`. Unlike in the paper, there is one critic, scores are
    divided by the root of their size, and the actor is deterministic: explorers do its exploring,
    and a `cloning` term holds it near a dataset.
    """

    class Config(Sampling.Config):
        actor: NetworkSlot = None
        """A network in place of the actor's MLP."""
        critic: NetworkSlot = None
        """A network in place of the MLP that gives a state and an action their vector."""
        encoder: NetworkSlot = None
        """The same for a goal, which it gets as its `state`."""
        size: Width = 64
        """Of the vectors whose product is the critic's score."""
        objective: Literal["auto", "binary", "infonce"] = "auto"
        """Judge each pair alone, or rank a row's. `auto` is `binary` where there is a dataset."""
        logsumexp_penalty: pydantic.NonNegativeFloat = 0.1
        """Under `infonce`, the weight that keeps each row's total score near 1."""
        squash: Squash = "tanh"
        """How actions are bounded. OGBench has `clip`, which needs a `cloning` term."""

    config: Config
    reads_rewards = False

    def setup(self) -> None:
        require_actions(self, "continuous")
        c, inputs, actions = self.config, blueprint(self), self.spec.actions.size
        self.goal_columns = goal_entries(self, "goal").nonzero()[:, 0]
        self.goal_free = 1 - goal_entries(self, "goal", "difference")
        self.actor = Plan.of(self, "actor").build(inputs, actions, for_actor=True)
        self.encoders = nn.ModuleList([
            Plan.of(self, "critic", action=actions).build(inputs, c.size),
            Plan.of(self, "encoder").build(inputs.of_goal(len(self.goal_columns)), c.size),
        ])  # fmt: skip

    @property
    def request(self) -> Request:
        return dataclasses.replace(super().request, goals={"actor": 1})

    @property
    def training_only(self) -> tuple[str, ...]:
        return (*super().training_only, *(() if self.consulted else ("encoders",)))

    @property
    def acting_config(self) -> ModuleConfig:
        unused = {} if self.consulted else {"critic": None, "encoder": None}
        return self.config.model_copy(update=unused)

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        action, _ = squashed(self.actor(moment.inputs), self.config.squash)
        return Decision(like(action, moment.goal))

    def encode(self, inputs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The vectors phi(s, a) and psi(g), each [B, size]."""
        doing = self.encoders[0](beside(inputs * self.goal_free, action))
        return doing / math.sqrt(self.config.size), self.encoders[1](inputs[:, self.goal_columns])

    def action_value(self, inputs: Tensor, actions: Tensor) -> Tensor:
        return torch.mul(*self.encode(inputs, actions)).sum(-1)

    @loss(trains="encoders")
    def critic_loss(self, batch: TrainBatch) -> LossValue:
        """Classify the scores phi(s_i, a_i) . psi(g_j), [B, B]: only i = j is a true future."""
        c, (doing, goals) = self.config, self.encode(batch.inputs, batch.action)
        scores = doing @ goals.T
        if c.objective == "binary" or (c.objective == "auto" and batch.from_dataset is not None):
            losses = (F.softplus(scores).sum(1) - scores.diagonal()) / len(scores)
        else:
            total = scores.logsumexp(1)
            losses = total - scores.diagonal() + c.logsumexp_penalty * total.square()
        batch.outputs["value"] = scores.diagonal()
        return batch.critic_loss(losses, losses), {"value": scores.diagonal().mean()}

    @loss(trains="actor")
    def actor_loss(self, batch: TrainBatch) -> LossValue:
        """-phi(s, actor(s, g)) . psi(g), over its mean size, for the goals of the set `actor`."""
        inputs = batch.sets["actor"].inputs
        action, for_terms = squashed(self.actor(inputs), self.config.squash)
        batch.outputs["action"] = for_terms[None]
        return -unit_gain(self.action_value(inputs, action)), {}

"""Contrastive reinforcement learning."""

import dataclasses
import math
from typing import Literal

import pydantic
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hrl.core.acting import Decision, PolicyInput
from hrl.core.registry import register
from hrl.core.roles import LossTerm
from hrl.core.spaces import Array
from hrl.core.train_batch import Request, TrainBatch
from hrl.modules.learners.base import (
    Sampling,
    blueprint,
    descend,
    goal_entries,
    require_actions,
    unit_gain,
)
from hrl.nets.heads import beside
from hrl.nets.mlp import MLP
from hrl.nets.optim import Adam
from hrl.nets.torso import network


@register("crl")
class CRL(Sampling):
    """Contrastive RL (arXiv 2206.07568): a critic that tells a row's own future from others'.

    It needs no reward. The main goals must be futures, whose `geometric` ratio is its discount,
    and the actor learns for the set `actor`. Unlike in the paper, there is one critic, scores are
    divided by the root of their size, and the actor is deterministic: explorers do its exploring,
    and a `cloning` term holds it near a dataset.
    """

    class Config(Sampling.Config):
        size: pydantic.PositiveInt = 64
        """Of the vectors whose product is the critic's score."""
        objective: Literal["auto", "binary", "infonce"] = "auto"
        """Judge each pair alone, or rank a row's. `auto` is `binary` where there is a dataset."""
        logsumexp_penalty: pydantic.NonNegativeFloat = 0.1
        """Under `infonce`, the weight that keeps each row's total score near 1."""

    config: Config

    def setup(self) -> None:
        require_actions(self, "continuous")
        c, inputs, actions = self.config, blueprint(self), self.spec.actions.size
        self.terms: list[LossTerm] = self.find(LossTerm)
        self.goal_columns = goal_entries(self, "goal").nonzero()[:, 0]
        self.goal_free = 1 - goal_entries(self, "goal", "difference")
        self.actor = network(inputs, c.hidden, actions, c.layer_norm, for_actor=True)
        self.encoders = nn.ModuleList([
            network(inputs, c.hidden, c.size, c.layer_norm, actions),
            MLP(len(self.goal_columns), c.hidden, c.size, c.layer_norm),
        ])  # fmt: skip
        self.actor_optimizer = Adam(self.actor.to(self.device).parameters(), c.lr)
        self.critic_optimizer = Adam(self.encoders.to(self.device).parameters(), c.lr)

    @property
    def request(self) -> Request:
        return dataclasses.replace(super().request, goals={"actor": 1})

    @property
    def training_only(self) -> tuple[str, ...]:
        return ("encoders", "actor_optimizer", "critic_optimizer")

    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        return Decision(self.actor(moment.inputs).tanh().cpu().numpy())

    def encode(self, inputs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The vectors of states with their actions, and of goals."""
        doing = self.encoders[0](beside(inputs * self.goal_free, action))
        return doing / math.sqrt(self.config.size), self.encoders[1](inputs[:, self.goal_columns])

    def update(self, batch: TrainBatch) -> dict[str, Tensor]:
        c, (doing, goals) = self.config, self.encode(batch.inputs, batch.action)
        scores = doing @ goals.T
        if c.objective == "binary" or (c.objective == "auto" and batch.from_dataset is not None):
            losses = (F.softplus(scores).sum(1) - scores.diagonal()) / len(scores)
        else:
            total = scores.logsumexp(1)
            losses = total - scores.diagonal() + c.logsumexp_penalty * total.square()
        loss = batch.critic_loss(losses, losses)
        self.critic_optimizer.minimize(loss)

        inputs = batch.sets["actor"].inputs
        action = self.actor(inputs).tanh()
        gain = unit_gain(torch.mul(*self.encode(inputs, action)).sum(1))
        metrics = descend(self.actor_optimizer, -gain, self.terms, action[None], batch)
        return metrics | {"critic_loss": loss.detach(), "value": scores.detach().diagonal().mean()}

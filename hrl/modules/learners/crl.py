"""Contrastive reinforcement learning."""

import math
from typing import Literal

import pydantic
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
from hrl.modules.learners import base
from hrl.nets.build import NetworkSlot, NetworkSpec, cat_inputs
from hrl.roles import Learner, Policy


@register("crl")
class CRL(Learner, Policy, base.ActionValuer):
    """Contrastive RL (arXiv 2206.07568), whose critic is f(s, a, g) = phi(s, a) . psi(g).

    It needs no reward. The critic takes the relabelled goals as positives; the preset draws them
    from the future, with `relabel.geometric` as the discount. The actor learns on the goal set
    `actor`. Unlike in the paper, there is one critic, f is divided by sqrt(size), and the actor is
    deterministic: explorers explore for it, and a `cloning` term keeps it near a dataset.
    """

    class Config(base.ReplayConfig):
        actor: NetworkSlot = None
        """A network in place of the actor's MLP."""
        critic: NetworkSlot = None
        """A network in place of the MLP of phi(s, a)."""
        encoder: NetworkSlot = None
        """A network in place of the MLP of psi(g). It gets the goal as its `state` argument."""
        size: Width = 64
        """The size of the representations phi and psi."""
        energy: Literal["dot", "distance"] = "dot"
        """The critic f: phi . psi, or minus their distance, as in JaxGCRL (arXiv 2408.11052)."""
        objective: Literal["auto", "binary", "infonce"] = "auto"
        """Binary NCE or InfoNCE. `auto` is `binary` with a dataset, and `infonce` without."""
        logsumexp_penalty: pydantic.NonNegativeFloat = 0.1
        """Under `infonce`: the weight of the penalty on the squared logsumexp of the logits."""
        squash: base.Squash = "tanh"
        """How actions are bounded. OGBench uses `clip`, together with a `cloning` term."""

    config: Config
    reads_rewards = False

    @loss(trains="encoders")
    def critic_loss(self, batch: TrainBatch) -> LossValue:
        """Classify the logits f(s_i, a_i, g_j), [B, B]. The positives are those with i = j."""
        c, (phi, psi) = self.config, self.encode(batch.inputs, batch.action)
        logits = phi @ psi.T
        if c.energy == "distance":
            logits = _minus_root(phi.square().sum(1)[:, None] + psi.square().sum(1) - 2 * logits)
        if c.objective == "binary" or (c.objective == "auto" and batch.from_dataset is not None):
            losses = (F.softplus(logits).sum(1) - logits.diagonal()) / len(logits)
        else:
            log_norm = logits.logsumexp(1)
            losses = log_norm - logits.diagonal() + c.logsumexp_penalty * log_norm.square()
        batch.outputs["value"] = logits.diagonal()
        return batch.critic_loss(losses, losses), {"value": logits.diagonal().mean()}

    @loss(trains="actor")
    def actor_loss(self, batch: TrainBatch) -> LossValue:
        """-f(s, pi(s, g), g) / mean |f|, on the goal set `actor`"""
        inputs = batch.sets["actor"].inputs
        action, for_terms = base.squash(self.actor(inputs), self.config.squash)
        batch.outputs["action"] = for_terms[None]
        return -base.normalized_mean(self.action_value(inputs, action)), {}

    def encode(self, inputs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """Return phi(s, a), over sqrt(size) for a dot product, and psi(g), each [B, size]."""
        phi = self.encoders[0](cat_inputs(inputs * self.goal_free, action))
        phi = phi / math.sqrt(self.config.size) if self.config.energy == "dot" else phi
        return phi, self.encoders[1](inputs[:, self.goal_columns])

    def action_value(self, inputs: Tensor, actions: Tensor) -> Tensor:
        phi, psi = self.encode(inputs, actions)
        if self.config.energy == "distance":
            return _minus_root((phi - psi).square().sum(-1))
        return (phi * psi).sum(-1)

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        action, _ = base.squash(self.actor(moment.inputs), self.config.squash)
        return Decision(like(action, moment.goal))

    def setup(self) -> None:
        base.require_actions(self, "continuous")
        c, inputs, actions = self.config, base.input_spec(self), self.spec.actions.size
        self.goal_columns = base.goal_mask(self, "goal").nonzero()[:, 0]
        self.goal_free = 1 - base.goal_mask(self, "goal", "difference")
        self.actor = NetworkSpec.of(self, "actor").build(inputs, actions, for_actor=True)
        phi = NetworkSpec.of(self, "critic", action=actions).build(inputs, c.size)
        psi = NetworkSpec.of(self, "encoder").build(inputs.of_goal(len(self.goal_columns)), c.size)
        self.encoders = nn.ModuleList([phi, psi])

    @property
    def request(self) -> Request:
        return base.replay_request(self, self.config, goals={"actor": 1})

    @property
    def training_only(self) -> tuple[str, ...]:
        return (*super().training_only, *(() if self.critic_acts else ("encoders",)))

    @property
    def acting_config(self) -> ModuleConfig:
        unused = {} if self.critic_acts else {"critic": None, "encoder": None}
        return self.config.model_copy(update=unused)


def _minus_root(squared_distance: Tensor) -> Tensor:
    return -squared_distance.clamp_min(1e-6).sqrt()  # the root's gradient is infinite at 0

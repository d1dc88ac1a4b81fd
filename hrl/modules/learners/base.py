"""What learners share: all of them, and the off-policy ones."""

import math
from collections.abc import Hashable, Sequence
from typing import Literal

import pydantic
import torch
from torch import Tensor, nn

from hrl.core.acting import Decision, PolicyInput
from hrl.core.blueprint import Blueprint
from hrl.core.config import ModuleConfig
from hrl.core.inputs import Features, GoalInput
from hrl.core.roles import Learner, LossTerm, Policy, Task, Valuer
from hrl.core.schedule import Probability
from hrl.core.spaces import Array
from hrl.core.train_batch import Request, TrainBatch
from hrl.nets.heads import Critics
from hrl.nets.optim import Adam, Polyak, frozen_copy
from hrl.nets.torso import network

SERVED_BY = {"continuous": "sac or ppo", "discrete": "dqn or ppo", "multi-discrete": "ppo"}


def require_actions(learner: Learner, *kinds: str) -> None:
    if (kind := learner.spec.actions.kind) not in kinds:
        raise learner.refuse(
            f"needs {' or '.join(kinds)} actions, but its level's actions are {kind}. "
            f"Use {SERVED_BY[kind]}, or a preset built on it."
        )


def blueprint(learner: Learner, critic_acts: str | None = None) -> Blueprint:
    """That of its level's inputs. `critic_acts` says why its critic bears on acting, if it does."""
    features: Features = learner.need(Features)
    if critic_acts and features.blueprint.private:
        raise learner.refuse(f"cannot keep `network.critic_only` from acting: {critic_acts}.")
    return features.blueprint


class Sampling(Learner, Policy):
    """A policy that learns from samples of replay."""

    class Config(ModuleConfig):
        batch_size: pydantic.PositiveInt = 256
        """Rows in an update."""
        updates_per_step: pydantic.PositiveFloat = 1.0
        """Updates for each transition of this level, over all envs."""
        start: pydantic.NonNegativeInt = 1000
        """Transitions of this level before the first update."""
        lr: pydantic.PositiveFloat = 1e-3
        """Adam's learning rate."""
        hidden: tuple[pydantic.PositiveInt, ...] = (256, 256)
        """The widths of the hidden layers."""
        layer_norm: bool = False
        """Use LayerNorm in the hidden layers."""
        replacement: bool = True
        """Whether a batch may hold a row twice."""

    config: Config

    @property
    def request(self) -> Request:
        c = self.config
        return Request(c.batch_size, c.updates_per_step, c.start, replacement=c.replacement)

    def next_update(self) -> Hashable | None:
        return 0


class OffPolicy(Sampling, Valuer):
    """One that bootstraps, with target networks."""

    class Config(Sampling.Config):
        gamma: Probability | Literal["auto"] = 0.99
        """The discount for each decision. `auto` is 0.98, or less where episodes are short."""
        n_step: pydantic.PositiveInt = 1
        """How many rewards a target sums before it bootstraps."""
        tau: float = pydantic.Field(0.005, gt=0, le=1)
        """How far target networks move towards the online ones in an update."""
        act_with_target: bool = False
        """Act with the target network, which changes more smoothly."""

    config: Config

    @property
    def request(self) -> Request:
        c, gamma = self.config, self.config.gamma
        if gamma == "auto":  # a horizon of two fifths of the time limit
            task: Task = self.need(Task)
            gamma = min(max(1 - 2.5 / (task.time_limit or math.inf), 0.9), 0.98)
        return Request(
            c.batch_size, c.updates_per_step, c.start, gamma, c.n_step, replacement=c.replacement
        )


class ActorAndCritics(OffPolicy):
    """An actor for continuous actions, and the critics that judge it."""

    class Config(OffPolicy.Config):
        critics: pydantic.PositiveInt = 1
        """How many critics there are. Targets use the least of their values."""
        proposals: pydantic.PositiveInt = 1
        """How many actions the actor proposes, for the critic to choose from."""

    config: Config

    def build(self, actor_outputs: int, actor_sees: int = 0) -> None:
        """`actor_sees` counts what the actor gets beside the level's inputs."""
        require_actions(self, "continuous")
        c, actions = self.config, self.spec.actions.size
        inputs = blueprint(self, "its critic picks a proposal" if c.proposals > 1 else None)
        self.terms: list[LossTerm] = self.find(LossTerm)
        self.actor = network(inputs, c.hidden, actor_outputs, c.layer_norm, actor_sees, True)
        self.actor.to(self.device)
        self.critics = Critics(c.critics, inputs, actions, c.hidden, c.layer_norm)
        self.critics.to(self.device)
        self.target_actor, self.target_critics = frozen_copy(self.actor), frozen_copy(self.critics)
        self.actor_optimizer = Adam(self.actor.parameters(), c.lr)
        self.critic_optimizer = Adam(self.critics.parameters(), c.lr)

    @property
    def training_only(self) -> tuple[str, ...]:
        idle = "" if self.config.act_with_target else "target_"
        unused = ("critics", "target_critics") if self.config.proposals == 1 else ()
        return ("actor_optimizer", "critic_optimizer", f"{idle}actor", f"{idle}critics", *unused)

    def acting_networks(self) -> tuple[nn.Module, Critics]:
        if self.config.act_with_target:
            return self.target_actor, self.target_critics
        return self.actor, self.critics

    def choose(self, critics: Critics, inputs: Tensor, proposals: Tensor) -> Tensor:
        """Of (proposals, rows, size), the one in each row that the critics value most."""
        if len(proposals) == 1:
            return proposals[0]
        best = critics(inputs, proposals).amin(0).argmax(0)
        return proposals[best, torch.arange(len(best), device=best.device)]

    def update_critics(self, batch: TrainBatch, target: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Also returns their values of the stored actions, (critics, rows)."""
        values = self.critics(batch.inputs, batch.action)
        errors = values - target
        loss = batch.critic_loss(errors.square(), errors)
        self.critic_optimizer.minimize(loss)
        return values.detach(), {"critic_loss": loss.detach(), "value": values.detach().mean()}

    def update_actor(self, loss: Tensor, action: Tensor, batch: TrainBatch) -> dict[str, Tensor]:
        return descend(self.actor_optimizer, loss, self.terms, action, batch)


class DeterministicActor(ActorAndCritics):
    """One whose actor has a head for each proposal."""

    def setup(self) -> None:
        self.build(actor_outputs=self.config.proposals * self.spec.actions.size)
        pairs = (self.target_actor, self.actor), (self.target_critics, self.critics)
        self.targets = Polyak(self.config.tau, *pairs)

    def propose(self, actor: nn.Module, inputs: Tensor) -> Tensor:
        """(proposals, rows, size)"""
        return actor(inputs).tanh().view(len(inputs), self.config.proposals, -1).transpose(0, 1)

    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        actor, critics = self.acting_networks()
        action = self.choose(critics, moment.inputs, self.propose(actor, moment.inputs))
        return Decision(action.cpu().numpy())

    def value(self, inputs: Tensor) -> Tensor:
        return self.critics(inputs, self.propose(self.actor, inputs)).amin(0).amax(0)


def descend(
    optimizer: Adam, loss: Tensor, terms: Sequence[LossTerm], action: Tensor, batch: TrainBatch
) -> dict[str, Tensor]:
    """One step down an actor's loss and its terms."""
    added = {term.config.type_name: term.loss(action, batch) for term in terms}
    optimizer.minimize(sum(added.values(), loss))
    return {name: value.detach() for name, value in {"actor_loss": loss, **added}.items()}


def unit_gain(values: Tensor) -> Tensor:
    """Their mean over their mean size, so that a loss term's weight suits any scale of value."""
    return values.mean() / (values.detach().abs().mean() + 1e-6)


def goal_entries(learner: Learner, *names: GoalInput) -> Tensor:
    """1 for each of the networks' inputs that is one of these goal inputs, and 0 for the rest."""
    features: Features = learner.need(Features)
    if not (marked := features.entries_of(*names)).any() or any(
        leaf.is_image for leaf in learner.spec.goal.leaves
    ):
        raise learner.refuse(
            f"needs goals that are numbers, and `{names[0]}` among its level's `goal_inputs`."
        )
    return torch.as_tensor(marked, dtype=torch.float32, device=learner.device)

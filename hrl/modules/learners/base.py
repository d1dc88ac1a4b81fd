"""What the learners from replay share."""

import abc
import math
from typing import ClassVar, Literal, Self

import pydantic
import torch
from torch import Tensor, nn

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import like, takes_tensors
from hrl.core.config import ModuleConfig
from hrl.core.input_spec import InputSpec
from hrl.core.limits import MAX_ACTIVATIONS, Count, Rows, Span, Widths
from hrl.core.module import Module
from hrl.core.schedule import LearningRate, Probability, ScheduledRate
from hrl.core.spaces import Array
from hrl.core.train_batch import Request, TrainBatch
from hrl.learn.loss import LossValue
from hrl.modules.learners.released import Released, ReleasedActorAndCritics
from hrl.nets.build import NetworkSlot, Plan, blueprint_of
from hrl.nets.heads import Critics
from hrl.roles import Learner, Policy, Task, Valuer
from hrl.roles.inputs import Features, GoalInput

SERVED_BY = {
    "continuous": "sac or ppo",
    "discrete": "dqn or ppo",
    "multi-discrete": "ppo",
    "mixed": "sac or ppo",
}


def require_actions(learner: Learner, *kinds: str) -> None:
    if (kind := learner.spec.actions.kind) not in kinds:
        raise learner.refuse(
            f"needs {' or '.join(kinds)} actions, but its level's actions are {kind}. "
            f"Use {SERVED_BY[kind]}, or a preset built on it."
        )


def blueprint(learner: Module, critic_acts: str | None = None) -> InputSpec:
    """That of its level's inputs. `critic_acts` says why its critic bears on acting, if it does."""
    inputs = blueprint_of(learner)
    if critic_acts and inputs.private:
        raise learner.refuse(f"cannot keep `network.critic_only` from acting: {critic_acts}.")
    return inputs


class ActionValuer(Module):
    """A learner with a critic of continuous actions, by which another policy can choose."""

    unsaved: ClassVar[tuple[str, ...]] = ("consulted",)
    consulted = False
    """That module sets it, so that the exported policy keeps the critic."""

    @abc.abstractmethod
    def action_value(self, inputs: Tensor, actions: Tensor) -> Tensor:
        """Q(s, g, a), [N, B], for inputs [B, size] and actions [N, B, action]."""


class Sampling(Released, Policy):
    """A policy that learns from samples of replay."""

    class Config(ModuleConfig):
        batch_size: Rows = 256
        """Rows in an update."""
        updates_per_step: ScheduledRate = 1.0
        """Updates for each transition of this level, over all envs. It may be a schedule."""
        start: pydantic.NonNegativeInt = 1000
        """Transitions of this level before the first update."""
        lr: LearningRate = 1e-3
        """Adam's learning rate. A schedule counts gradient steps."""
        hidden: Widths = (256, 256)
        """The widths of the hidden layers."""
        layer_norm: bool = False
        """Use LayerNorm in the hidden layers."""
        replacement: bool = True
        """Whether a batch may hold a row twice."""

        @pydantic.model_validator(mode="after")
        def _check_size(self) -> Self:
            factors = ("batch_size", "critics", "proposals", "values", "acting_samples")
            given = {name: getattr(self, name) for name in factors if hasattr(self, name)}
            if (units := sum(self.hidden) * math.prod(given.values())) > MAX_ACTIVATIONS:
                raise ValueError(
                    f"an update would hold {units:,} hidden values, and the limit is "
                    f"{MAX_ACTIVATIONS:,}. Lower one of hidden, {', '.join(given)}."
                )
            return self

    config: Config

    @property
    def request(self) -> Request:
        c = self.config
        return Request(c.batch_size, c.updates_per_step, c.start, replacement=c.replacement)


class OffPolicy(Sampling, Valuer):
    """A learner from replay that bootstraps from target networks."""

    class Config(Sampling.Config):
        gamma: Probability | Literal["auto"] = 0.99
        """The discount for each decision. `auto` is 0.98, or less where episodes are short."""
        n_step: Span = 1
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


class ActorAndCritics(OffPolicy, ReleasedActorAndCritics, ActionValuer):
    """An actor for continuous actions, and an ensemble of critics Q(s, g, a)."""

    class Config(OffPolicy.Config):
        actor: NetworkSlot = None
        """A network in place of the actor's MLP."""
        critic: NetworkSlot = None
        """A network in place of each critic's MLP."""
        actor_lr: pydantic.PositiveFloat | None = None
        """The actor's learning rate. By default `lr`."""
        critics: Count = 1
        """How many critics there are. Targets use the least of their values."""
        proposals: Count = 1
        """How many actions the actor proposes, for the critic to choose from."""

    config: Config
    with_targets = ("actor", "critics")
    target_actor: nn.Module
    target_critics: Critics
    takes_mixed_actions = False

    def build(self, actor_outputs: int, actor_sees: int = 0) -> None:
        """Make both. `actor_sees` is the width of an action that the actor gets as an input."""
        if not (self.spec.actions.is_mixed and self.takes_mixed_actions):
            require_actions(self, "continuous")
        c, actions = self.config, self.spec.actions.size
        inputs = blueprint(self, "its critic picks a proposal" if c.proposals > 1 else None)
        self.actor = Plan.of(self, "actor", action=actor_sees).build(inputs, actor_outputs, True)
        self.critics = Critics(c.critics, inputs, Plan.of(self, "critic", action=actions))
        self.pure = self.pure and not self._overrides("update_critics", "update_actor")

    @property
    def training_only(self) -> tuple[str, ...]:
        idle = "" if self.config.act_with_target else "target_"
        unused = () if self._critic_acts else ("critics", "target_critics")
        return (*super().training_only, f"{idle}actor", f"{idle}critics", *unused)

    @property
    def acting_config(self) -> ModuleConfig:
        unused = {} if self._critic_acts else {"critic": None}
        return self.config.model_copy(update=unused)

    @property
    def _critic_acts(self) -> bool:
        return self.consulted or self.config.proposals > 1

    def action_value(self, inputs: Tensor, actions: Tensor) -> Tensor:
        return self.acting_networks()[1](inputs, actions).amin(0)

    def acting_networks(self) -> tuple[nn.Module, Critics]:
        if self.config.act_with_target:
            return self.target_actor, self.target_critics
        return self.actor, self.critics

    def choose(self, critics: Critics, inputs: Tensor, proposals: Tensor) -> Tensor:
        """Of `proposals`, [proposals, B, action], the one in each row of highest value."""
        if len(proposals) == 1:
            return proposals[0]
        best = critics(inputs, proposals).amin(0).argmax(0)
        return proposals[best, torch.arange(len(best), device=best.device)]

    def regression(self, batch: TrainBatch, target: Tensor) -> LossValue:
        """A critic loss: the mean of (Q(s, a) - target)^2 over critics and rows."""
        if self._overrides("update_critics"):
            batch.outputs["value"], logged = self.update_critics(batch, target)
            return None, logged
        values = self.critics(batch.inputs, batch.action)
        batch.outputs |= {"value": values, "target": target}
        errors = values - target
        return batch.critic_loss(errors.square(), errors), {"value": values.mean()}

    def for_action(self, loss: Tensor, action: Tensor, batch: TrainBatch) -> LossValue:
        """An actor loss, whose terms get the actor's `action`, [proposals, B, action]."""
        if self._overrides("update_actor"):
            return None, self.update_actor(loss, action, batch)
        batch.outputs["action"] = action
        return loss, {}


class DeterministicActor(ActorAndCritics):
    """An actor with a tanh head for each proposal."""

    def setup(self) -> None:
        self.build(actor_outputs=self.config.proposals * self.spec.actions.size)

    def propose(self, actor: nn.Module, inputs: Tensor) -> Tensor:
        """Actions, [proposals, B, action]."""
        return actor(inputs).tanh().view(len(inputs), self.config.proposals, -1).transpose(0, 1)

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        actor, critics = self.acting_networks()
        action = self.choose(critics, moment.inputs, self.propose(actor, moment.inputs))
        return Decision(like(action, moment.goal))

    def value(self, inputs: Tensor) -> Tensor:
        return self.critics(inputs, self.propose(self.actor, inputs)).amin(0).amax(0)


Squash = Literal["tanh", "clip"]


def squashed(outputs: Tensor, how: Squash) -> tuple[Tensor, Tensor]:
    """An actor's action in [-1, 1], and the one that loss terms get.

    Terms see past a clip, so that cloning can always pull an output back. A tanh, once saturated,
    passes no gradient at all.
    """
    if how == "clip":
        return outputs.clamp(-1, 1), outputs
    return (action := outputs.tanh()), action


def unit_gain(values: Tensor) -> Tensor:
    """mean(values) / mean(|values|), so that a loss term's weight suits any scale of value."""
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

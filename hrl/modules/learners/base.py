"""Configs and helpers that learners share, and the base class of DDPG, SAC, BCQ and GCIQL."""

import abc
import math
from typing import Any, ClassVar, Literal, Self

import pydantic
import torch
from torch import Tensor, nn

from hrl.core.arrays import pick
from hrl.core.config import ModuleConfig
from hrl.core.input_spec import InputSpec
from hrl.core.limits import MAX_ACTIVATIONS, Count, Rows, Span, Widths
from hrl.core.module import Module
from hrl.core.network import Head
from hrl.core.schedule import LearningRate, ScheduledDiscount, ScheduledRate, value_at
from hrl.core.train_batch import Request, TrainBatch
from hrl.learn.loss import LossValue
from hrl.learn.modes import batch_statistics
from hrl.nets.build import HeadSlot, NetworkSlot, NetworkSpec, build_head, input_spec_of
from hrl.nets.heads import Critics
from hrl.nets.mlp import LayersConfig, layers_of
from hrl.ops.returns import td_target
from hrl.roles import Learner, Policy, Task, Valuer
from hrl.roles.inputs import Features, GoalInput

Squash = Literal["tanh", "clip"]
LEARNERS_FOR = {
    "continuous": "sac or ppo",
    "discrete": "dqn or ppo",
    "multi-discrete": "ppo",
    "mixed": "sac or ppo",
}


class ReplayConfig(LayersConfig):
    """The settings of a learner that samples transitions from replay."""

    batch_size: Rows = 256
    """The number of transitions in an update."""
    updates_per_step: ScheduledRate = 1.0
    """The number of updates for each transition that this level stores. It may be a schedule."""
    start: pydantic.NonNegativeInt = 1000
    """The number of transitions that this level stores before the first update."""
    lr: LearningRate = 1e-3
    """Adam's learning rate. A schedule counts gradient steps."""
    hidden: Widths = (256, 256)
    """The widths of the hidden layers."""
    replacement: bool = True
    """Sample with replacement, so that a batch may hold a transition twice."""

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


class TDConfig(ReplayConfig):
    """The settings of a learner that samples from replay and bootstraps from target networks."""

    gamma: ScheduledDiscount | Literal["auto"] = 0.99
    """The discount for each decision. A schedule counts gradient steps. `auto` is 0.98, or less
    where episodes are short."""
    n_step: Span = 1
    """The number of rewards that a target sums before it bootstraps."""
    tau: float = pydantic.Field(0.005, gt=0, le=1)
    """The Polyak rate: how far target networks move towards the online ones in an update."""
    act_with_target: bool = False
    """Act with the target network, which changes more smoothly."""


def replay_request(learner: Learner, c: ReplayConfig, **more: Any) -> Request:
    """Build the request that a learner's config describes. `more` sets further fields."""
    if isinstance(c, TDConfig):
        more["n_step"] = c.n_step
        if c.gamma == "auto":  # a horizon of two fifths of the time limit
            task: Task = learner.need(Task)
            more["gamma"] = min(max(1 - 2.5 / (task.time_limit or math.inf), 0.9), 0.98)
        else:
            more["gamma"] = value_at(c.gamma, learner.gradient_steps)
    return Request(c.batch_size, c.updates_per_step, c.start, replacement=c.replacement, **more)


class ActionValuer(Module):
    """The role of a learner whose critic can rank the continuous actions of another policy."""

    unsaved: ClassVar[tuple[str, ...]] = ("critic_acts",)
    critic_acts = False
    """Whether acting uses the critic. If so, the exported policy keeps it."""

    @abc.abstractmethod
    def action_value(self, inputs: Tensor, actions: Tensor) -> Tensor:
        """Return Q(s, g, a), [N, B], for inputs [B, size] and actions [N, B, action]."""


class QActorCritic(Learner, Policy, Valuer, ActionValuer):
    """Builds and exports an `actor`, an ensemble of `critics` Q(s, g, a), and their targets."""

    class Config(TDConfig):
        actor: NetworkSlot = None
        """A network in place of the actor's MLP."""
        critic: NetworkSlot = None
        """A network in place of each critic's MLP."""
        head: HeadSlot = None
        """Makes the critics learn a distribution of returns: `categorical` or `quantile`."""
        actor_lr: pydantic.PositiveFloat | None = None
        """The actor's learning rate. By default `lr`."""
        critics: Count = 2
        """The number of critics. The minimum of their values is used."""
        stacked: bool = False
        """Run all critics as one batched network, which is meant for large ensembles on a GPU."""
        proposals: Count = 1
        """The number of actions that the actor proposes. The critics pick the best."""

    config: Config
    with_targets = ("actor", "critics")
    target_actor: nn.Module
    target_critics: Critics

    def acting_networks(self) -> tuple[nn.Module, Critics]:
        if self.config.act_with_target:
            return self.target_actor, self.target_critics
        return self.actor, self.critics

    def action_value(self, inputs: Tensor, actions: Tensor) -> Tensor:
        return self.acting_networks()[1](inputs, actions).amin(0)

    def build_networks(self, actor_outputs: int, actor_action_inputs: int = 0) -> None:
        c, actions = self.config, self.spec.actions.size
        self.critic_acts |= c.proposals > 1
        inputs = input_spec(self, "its critic picks a proposal" if c.proposals > 1 else None)
        actor = NetworkSpec.of(self, "actor", action=actor_action_inputs)
        self.actor = actor.build(inputs, actor_outputs, for_actor=True)
        critic = NetworkSpec.of(self, "critic", action=actions)
        self.critics = Critics(c.critics, inputs, critic, build_head(c.head), c.stacked)

    def critic_outputs(self, critics: Critics, inputs: Tensor, action: Tensor) -> Tensor:
        """Return Q, [critics, B], or with a head what that reads, [critics, B, its size]."""
        return (critics if self.config.head is None else critics.outputs)(inputs, action)

    def td_loss(
        self, batch: TrainBatch, next_action: Tensor, bonus: Tensor | None = None
    ) -> LossValue:
        """Fit Q(s, a) to r + gamma * (min Q'(s', a') + bonus). A bonus voids the batch's bounds.

        With a head, the target is the whole distribution of the critic with the lowest value.
        """
        if layers_of(self.config.critic or self.config).get("batch_norm") and self.critics.training:
            outputs, next_z = self._joint_outputs(batch, next_action)
        else:
            with torch.no_grad():
                next_z = self.critic_outputs(self.target_critics, batch.next_inputs, next_action)
            outputs = self.critic_outputs(self.critics, batch.inputs, batch.action)
        with torch.no_grad():
            head = None if self.config.head is None else self.target_critics.head
            next_z, probabilities = lowest(head, next_z)
            if bonus is not None:
                target = td_target(batch.reward, batch.discount, next_z + bonus)
            else:
                target = td_target(batch.reward, batch.discount, next_z, batch.bounds)
                if batch.bounds is not None and "ceiling" in batch.extras:  # one for each row
                    target = torch.minimum(target, batch.extras["ceiling"])
        return self.regression_loss(batch, target, outputs, probabilities)

    def regression_loss(
        self,
        batch: TrainBatch,
        target: Tensor,
        outputs: Tensor | None = None,
        probabilities: Tensor | None = None,
    ) -> LossValue:
        """Return the mean of (Q(s, a) - target)^2, or the head's loss, and tell loss terms both.

        `target` is [B], or M returns with their `probabilities`, each [M, B].
        """
        if outputs is None:
            outputs = self.critic_outputs(self.critics, batch.inputs, batch.action)
        if self.config.head is None:
            q, errors = outputs, outputs - target
            losses = errors.square()
        else:
            q, losses, target = head_losses(
                self.critics.head, outputs, target, probabilities, batch
            )
            errors = q - target
        batch.outputs |= {"value": q, "target": target}
        return batch.critic_loss(losses, errors), {"value": q.mean()}

    def _joint_outputs(self, batch: TrainBatch, next_action: Tensor) -> tuple[Tensor, Tensor]:
        """Run the critics on (s, a) and (s', a') as one batch, as CrossQ does for its BatchNorm.

        Returns the online outputs at (s, a), and the target networks' at (s', a').
        """
        both = torch.cat([batch.inputs, batch.next_inputs]), torch.cat([batch.action, next_action])
        outputs, next_outputs = self.critic_outputs(self.critics, *both).chunk(2, 1)
        if self.config.tau < 1 or self.target_every != 1:  # else the targets are these networks
            with torch.no_grad(), batch_statistics(self.target_critics):
                next_outputs = self.critic_outputs(self.target_critics, *both).chunk(2, 1)[1]
        return outputs, next_outputs.detach()

    @property
    def request(self) -> Request:
        return replay_request(self, self.config)

    @property
    def training_only(self) -> tuple[str, ...]:
        critics = () if self.critic_acts else ("critics", "target_critics")
        return (*super().training_only, *idle_copies(self.config, "actor", "critics"), *critics)

    @property
    def acting_config(self) -> ModuleConfig:
        return self.config.model_copy(
            update={} if self.critic_acts else {"critic": None, "head": None}
        )


def lowest(head: Head | None, outputs: Tensor) -> tuple[Tensor, Tensor | None]:
    """Return min Q, [B], or with a head the lowest critic's returns and probabilities, [M, B]."""
    if head is None:
        return outputs.amin(0), None
    index = (-head.value(outputs)).argmax(0)[None, :, None].expand(1, -1, head.size)
    returns, probabilities = head.distribution(outputs.gather(0, index)[0])
    return returns.T, probabilities.T


def head_losses(
    head: Any, outputs: Tensor, target: Tensor, probabilities: Tensor | None, batch: TrainBatch
) -> tuple[Tensor, Tensor, Tensor]:
    """Return Q and the loss of a head's outputs, each [..., B], and the target's mean, [B].

    `target` is [B], or M returns with their `probabilities`, each [M, B].
    """
    if probabilities is None:
        target, probabilities = target[None], torch.ones_like(target)[None]
    if head.training:
        head.observe(batch.reward, batch.discount)
    losses = head.loss(outputs, target.T, probabilities.T)
    return head.value(outputs), losses, (target * probabilities).sum(0)


def best_proposal(critics: Critics, inputs: Tensor, proposals: Tensor) -> Tensor:
    """Pick the action with the highest min Q. [proposals, B, action] -> [B, action]"""
    if len(proposals) == 1:
        return proposals[0]
    return pick(proposals.transpose(0, 1), critics(inputs, proposals).amin(0).argmax(0))


def squash(outputs: Tensor, how: Squash) -> tuple[Tensor, Tensor]:
    """Return an actor's action in [-1, 1], and the version of it that loss terms get.

    Under `clip`, terms get the unclipped outputs, so that cloning can pull them back into bounds.
    """
    if how == "clip":
        return outputs.clamp(-1, 1), outputs
    return (action := outputs.tanh()), action


def normalized_mean(q: Tensor) -> Tensor:
    """Return mean Q / mean |Q|, as in TD3+BC, so that a loss term's weight suits any scale of Q."""
    return q.mean() / (q.detach().abs().mean() + 1e-6)


def idle_copies(config: TDConfig, *networks: str) -> list[str]:
    """Name the networks that acting does not use: either the online ones or their targets."""
    return [name if config.act_with_target else f"target_{name}" for name in networks]


def require_actions(learner: Learner, *kinds: str) -> None:
    if (kind := learner.spec.actions.kind) not in kinds:
        raise learner.refuse(
            f"needs {' or '.join(kinds)} actions, but its level's actions are {kind}. "
            f"Use {LEARNERS_FOR[kind]}, or a preset built on it."
        )


def input_spec(learner: Module, no_critic_only: str | None = None) -> InputSpec:
    """Describe the level's inputs. `no_critic_only` is a reason to refuse `network.critic_only`."""
    inputs = input_spec_of(learner)
    if no_critic_only and inputs.private:
        raise learner.refuse(f"cannot keep `network.critic_only` from acting: {no_critic_only}.")
    return inputs


def goal_mask(learner: Learner, *names: GoalInput) -> Tensor:
    """Return a mask over the network inputs, [inputs], that is 1 on these goal inputs."""
    features: Features = learner.need(Features)
    mask = features.entries_of(*names)
    if not mask.any() or features.input_spec.mixes_goals:
        raise learner.refuse(
            f"needs goals, and `{names[0]}` among its level's `goal_inputs`. They must stay apart "
            "from the state, so no `network.film` or `network.shared=false` may mix in images."
        )
    return torch.as_tensor(mask, dtype=torch.float32, device=learner.device)

"""The base class of the policy-gradient learners: REINFORCE, A2C, PPO, ACER and PCL."""

import abc
import functools
from typing import Any

import pydantic
from torch import Tensor

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import copy, takes_tensors
from hrl.core.limits import Rows, Widths
from hrl.core.schedule import Probability, Scheduled, value_at
from hrl.core.spaces import Array
from hrl.core.train_batch import Request, TrainBatch, Windows
from hrl.learn.loss import Scalars
from hrl.modules.learners.base import input_spec
from hrl.nets import policies
from hrl.nets.build import NetworkSlot
from hrl.nets.memory import memory_for
from hrl.nets.mlp import LayersConfig
from hrl.ops.distributions import mask_actions
from hrl.roles import Policy
from hrl.roles.learning import Cloner

_cached_request = functools.cache(Request)  # the trainer reads it on every env step


class PolicyGradient(Cloner, Policy):
    """Samples actions from a distribution, and stores the samples to learn from.

    A continuous sample is clipped for the env, but the loss sees it unclipped. The parts of a mixed
    action are sampled independently.
    """

    class Config(LayersConfig):
        actor: NetworkSlot = None
        """A network in place of the actor's MLP. It outputs logits, or means and log stds."""
        gamma: Probability = 0.99
        """The discount for each decision."""
        rollout: int = pydantic.Field(128, gt=0, le=10**8)
        """The number of transitions of this level between updates, over all envs."""
        lr: Scheduled = 1e-3
        """Adam's learning rate. A schedule counts transitions."""
        entropy: Scheduled = 0.0
        """The weight of the entropy bonus."""
        max_grad_norm: pydantic.PositiveFloat | None = 0.5
        """The norm at which gradients are clipped."""
        hidden: Widths = (64, 64)
        """The widths of the hidden layers."""

    config: Config
    takes_mixed_actions = True

    def update(self, batch: TrainBatch) -> Scalars:
        logged = self.descend(batch)
        if batch.lead_in is None:  # a new rollout, and not windows from replay
            self.steps += len(batch.reward)
        return logged

    def imitation_losses(self, batch: TrainBatch) -> Scalars:
        """-log pi(a | s), or (mean - a)^2 for continuous actions, whose std is left to explore."""
        params = mask_actions(self.policy_params(batch.inputs), batch.mask)
        losses = policies.cloning_losses(self.spec.actions, params, batch.action)
        return {"cloning_loss": losses.mean()}

    def log_prob_and_entropy(self, params: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
        """Return log pi(sample) and the entropy, each [B], given the distribution's parameters."""
        return policies.log_prob_and_entropy(self.spec.actions, params, sample)

    def share_with_terms(self, params: Tensor, batch: TrainBatch) -> None:
        """Pass the distribution's logits on to loss terms, and its mean as the actor's action."""
        actions = self.spec.actions
        if actions.options:
            batch.outputs["logits"] = params[:, : actions.options] if actions.numbers else params
        if actions.numbers:
            batch.outputs["action"] = params[None, :, actions.options : actions.size]

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        features, memory_state = self.memory.step(moment.inputs, carry)
        params = mask_actions(self.policy_params(features), moment.mask)
        sample = policies.draw(self.spec.actions, params, moment.rng, moment.goal)
        if not moment.training:
            return Decision(sample)
        extras = {"sample": sample, **self.behaviour_extras(params, sample), **memory_state}
        return Decision(copy(sample), extras)

    def explain(self, moment: PolicyInput, carry: dict[str, Array]) -> dict[str, Any]:
        features = self.memory.step(moment.inputs, carry)[0]
        params = mask_actions(self.policy_params(features), moment.mask)
        value = {} if (v := self.feature_value(features)) is None else {"value": v}
        return policies.explain(self.spec.actions, params) | value

    def feature_value(self, features: Tensor) -> Tensor | None:
        """Return V for the memory's output, [B], or None if the policy keeps no critic."""
        return None

    @abc.abstractmethod
    def policy_params(self, features: Tensor) -> Tensor:
        """Return the parameters of pi(. | s) before masking: logits, means and log stds."""

    def behaviour_extras(self, params: Tensor, sample: Array) -> dict[str, Array]:
        """Return what the loss must know about the policy that drew `sample`, such as log pi."""
        return {}

    def setup(self) -> None:
        self.memory = memory_for(input_spec(self))
        self.steps = 0
        """The number of new transitions learned from so far, which schedules count."""

    def learning_rate(self) -> float:
        return value_at(self.config.lr, self.steps)

    @property
    def request(self) -> Request:
        return _cached_request(gamma=self.config.gamma, rollout=self.config.rollout)


class SequenceReplayConfig(PolicyGradient.Config):
    """The settings of a learner that follows each rollout with updates on replayed sequences."""

    critic: NetworkSlot = None
    """A network in place of the critic's MLP."""
    replays: int = pydantic.Field(4, ge=0, le=10_000)
    """The number of updates from replay after each rollout."""
    start: pydantic.NonNegativeInt = 1000
    """The number of transitions that this level stores before the first update from replay."""
    batch_size: Rows = 16
    """The number of windows in an update from replay."""
    window: pydantic.PositiveInt | None = 20
    """The maximum length of a window. With null, windows are whole episodes."""
    burn_in: int = pydantic.Field(0, ge=0, le=10_000)
    """The number of steps before a window that warm up a memory."""
    value_weight: pydantic.NonNegativeFloat = 0.5
    """The weight of the critic's loss."""

    def request(self) -> Request:
        return Request(
            self.batch_size, start=self.start, gamma=self.gamma, rollout=self.rollout,
            replays=self.replays, windows=Windows(self.window, self.burn_in),
        )  # fmt: skip


def standardized(values: Array) -> Array:
    return (values - values.mean()) / (values.std() + 1e-8) if len(values) > 1 else values

"""What the learners share that draw their actions from a distribution, and learn from the draws."""

import abc
import functools
from collections.abc import Mapping

import pydantic
from torch import Tensor, nn

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import copy, is_marked, move, takes_tensors
from hrl.core.config import ModuleConfig
from hrl.core.input_spec import InputSpec
from hrl.core.limits import Rows, Widths
from hrl.core.schedule import Probability, Scheduled, value_at
from hrl.core.spaces import Array
from hrl.core.train_batch import Request, TrainBatch, Windows
from hrl.learn.loss import LossValue
from hrl.modules.learners.base import blueprint
from hrl.modules.learners.released import ReleasedStochastic
from hrl.nets import policies
from hrl.nets.build import NetworkSlot
from hrl.nets.memory import memory_for
from hrl.ops.distributions import mask_actions
from hrl.roles import Policy

_request = functools.cache(Request)  # it is asked for on every step


class Stochastic(ReleasedStochastic, Policy):
    """A policy that samples its actions, and learns from its latest rollout.

    A continuous sample is clipped for the env, and learned from as it was drawn. The choices and
    the numbers of a mixed action are drawn independently, given the state.
    """

    class Config(ModuleConfig):
        actor: NetworkSlot = None
        """A network in place of the actor's MLP. It gives logits, or means and log-deviations."""
        gamma: Probability = 0.99
        """The discount for each decision."""
        rollout: int = pydantic.Field(128, gt=0, le=10**8)
        """Transitions of this level between updates, over all envs."""
        lr: Scheduled = 1e-3
        """Adam's learning rate."""
        entropy: Scheduled = 0.0
        """The weight of the entropy bonus."""
        max_grad_norm: pydantic.PositiveFloat | None = 0.5
        """Longer gradients are shortened to this."""
        hidden: Widths = (64, 64)
        """The widths of the hidden layers."""
        layer_norm: bool = False
        """Use LayerNorm in the hidden layers."""

    config: Config
    unsaved = ("_built",)
    takes_mixed_actions = True

    def setup(self) -> None:
        self.memory = memory_for(blueprint(self))
        built = self.build(self.memory.outputs)
        names = {id(value): name for name, value in vars(self).items()}
        self._built = [names.get(id(network), network) for network in built]
        self.pure = self.pure and not self._overrides("minimize", "step_down")
        self.steps = 0
        """The transitions that it has learned from, for its schedules."""

    @property
    def trained(self) -> list[nn.Module]:
        """The networks that `build` listed, or whatever has since taken their place."""
        return [*(getattr(self, x) if isinstance(x, str) else x for x in self._built), self.memory]

    def learning_rate(self) -> float:
        return value_at(self.config.lr, self.steps)

    @abc.abstractmethod
    def build(self, inputs: InputSpec) -> list[nn.Module]:
        """Create the networks, and list those that learn."""

    @abc.abstractmethod
    def outputs(self, seen: Tensor) -> Tensor:
        """The parameters of the distribution, before any mask."""

    @property
    def request(self) -> Request:
        return _request(gamma=self.config.gamma, rollout=self.config.rollout)

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        seen, stored = self.memory.step(moment.inputs, carry)
        outputs = mask_actions(self.outputs(seen), moment.mask)
        sample = policies.draw(self.spec.actions, outputs, moment.rng, moment.goal)
        if not moment.training:
            return Decision(sample)
        noted = self.behaviour(outputs, sample if is_marked(self.behaviour) else move(sample, None))
        return Decision(copy(sample), {"sample": sample, **noted, **stored})

    @takes_tensors
    def behaviour(self, outputs: Tensor, sample: Array) -> dict[str, Array]:
        """What to store with a sampled action about the policy that drew it, such as log pi."""
        return {}

    def log_prob_and_entropy(self, outputs: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
        """log pi(sample) and the entropy, each [B]."""
        return policies.log_prob_and_entropy(self.spec.actions, outputs, sample)

    def for_policy(
        self, loss: Tensor, outputs: Tensor, batch: TrainBatch, logged: Mapping[str, Tensor]
    ) -> LossValue:
        """A loss, whose terms get the distribution's logits, or its mean as the actor's action."""
        if self._overrides("minimize", "step_down"):
            return None, self.minimize(loss, outputs, batch, logged)
        actions = self.spec.actions
        if actions.options:
            batch.outputs["logits"] = outputs[:, : actions.options] if actions.numbers else outputs
        if actions.numbers:
            batch.outputs["action"] = outputs[None, :, actions.options : actions.size]
        return loss, logged


class Replaying(Stochastic):
    """Learns from each new rollout, and then from sequences in replay."""

    class Config(Stochastic.Config):
        critic: NetworkSlot = None
        """A network in place of the critic's MLP."""
        replays: int = pydantic.Field(4, ge=0, le=10_000)
        """Updates from replay after each rollout."""
        start: pydantic.NonNegativeInt = 1000
        """Transitions of this level before the first of them."""
        batch_size: Rows = 16
        """Windows in such an update."""
        window: pydantic.PositiveInt | None = 20
        """The most rows in a window. With null, whole episodes."""
        burn_in: int = pydantic.Field(0, ge=0, le=10_000)
        """How many steps before a window warm a memory up."""
        value_weight: pydantic.NonNegativeFloat = 0.5
        """The weight of the critic's loss."""

    config: Config
    pure = False  # sequences are cut up on the host

    @property
    def request(self) -> Request:
        c, windows = self.config, Windows(self.config.window, self.config.burn_in)
        return Request(
            c.batch_size, start=c.start, gamma=c.gamma, rollout=c.rollout, windows=windows,
            replays=c.replays,
        )  # fmt: skip

    def update(self, batch: TrainBatch) -> Mapping[str, Tensor]:
        logged = self.descend(batch)
        self.count(batch)
        return logged

    def count(self, batch: TrainBatch) -> None:
        self.steps += len(batch.reward) * (batch.lead_in is None)


def standardized(values: Array) -> Array:
    return (values - values.mean()) / (values.std() + 1e-8) if len(values) > 1 else values

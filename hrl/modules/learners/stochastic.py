"""What the learners share that draw their actions from a distribution, and learn from the draws."""

import abc
from collections.abc import Mapping

import pydantic
from torch import Tensor, nn

from hrl.core.acting import Decision, PolicyInput
from hrl.core.blueprint import Blueprint
from hrl.core.config import ModuleConfig
from hrl.core.roles import Learner, LossTerm, Policy
from hrl.core.schedule import Probability, Scheduled, value_at
from hrl.core.spaces import Array
from hrl.core.train_batch import Request, TrainBatch, Windows
from hrl.modules.learners.base import blueprint
from hrl.nets import policies
from hrl.nets.memory import memory_for
from hrl.nets.optim import Adam
from hrl.ops.distributions import allowed


class Stochastic(Learner, Policy):
    """A continuous sample is clipped for the env, and learned from as it was drawn."""

    class Config(ModuleConfig):
        gamma: Probability = 0.99
        """The discount for each decision."""
        rollout: pydantic.PositiveInt = 128
        """Transitions of this level between updates, over all envs."""
        lr: Scheduled = 1e-3
        """Adam's learning rate."""
        entropy: Scheduled = 0.0
        """The weight of the entropy bonus."""
        max_grad_norm: pydantic.PositiveFloat | None = 0.5
        """Longer gradients are shortened to this."""
        hidden: tuple[pydantic.PositiveInt, ...] = (64, 64)
        """The widths of the hidden layers."""
        layer_norm: bool = False
        """Use LayerNorm in the hidden layers."""

    config: Config

    def setup(self) -> None:
        self.terms: list[LossTerm] = [] if self.spec.actions.discrete else self.find(LossTerm)
        self.memory = memory_for(blueprint(self)).to(self.device)
        networks = nn.ModuleList([*self.build(self.memory.outputs), self.memory]).to(self.device)
        self.optimizer = Adam(networks.parameters(), value_at(self.config.lr, 0))
        self.steps = 0
        """The transitions that it has learned from, for its schedules."""

    @abc.abstractmethod
    def build(self, inputs: Blueprint) -> list[nn.Module]:
        """Create the networks, and list those that learn."""

    @abc.abstractmethod
    def outputs(self, seen: Tensor) -> Tensor:
        """The parameters of the distribution, before any mask."""

    @property
    def request(self) -> Request:
        return Request(gamma=self.config.gamma, rollout=self.config.rollout)

    @property
    def training_only(self) -> tuple[str, ...]:
        return ("optimizer",)

    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        seen, stored = self.memory.step(moment.inputs, carry)
        outputs = allowed(self.outputs(seen), moment.mask)
        sample = policies.draw(self.spec.actions, outputs, moment.rng)
        if not moment.training:
            return Decision(sample)
        return Decision(
            sample.copy(), {"sample": sample, **self.behaviour(outputs, sample), **stored}
        )

    def behaviour(self, outputs: Tensor, sample: Array) -> dict[str, Array]:
        """What else to store with a sample."""
        return {}

    def judge(self, outputs: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
        return policies.judge(self.spec.actions, outputs, sample)

    def minimize(
        self, loss: Tensor, outputs: Tensor, batch: TrainBatch, logged: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """One step down `loss` and the level's loss terms, at the scheduled rate."""
        self.optimizer.lr = value_at(self.config.lr, self.steps)
        return self.step_down(loss, outputs, batch, logged)

    def step_down(
        self, loss: Tensor, outputs: Tensor, batch: TrainBatch, logged: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        mean = outputs[None, :, : self.spec.actions.size]
        terms = {term.config.type_name: term.loss(mean, batch) for term in self.terms}
        self.optimizer.minimize(sum(terms.values(), loss), self.config.max_grad_norm)
        return {name: scalar.detach() for name, scalar in {**logged, **terms}.items()}


class Replaying(Stochastic):
    """Learns from each new rollout, and then from sequences in replay."""

    class Config(Stochastic.Config):
        replays: pydantic.NonNegativeInt = 4
        """Updates from replay after each rollout."""
        start: pydantic.NonNegativeInt = 1000
        """Transitions of this level before the first of them."""
        batch_size: pydantic.PositiveInt = 16
        """Windows in such an update."""
        window: pydantic.PositiveInt | None = 20
        """The most rows in a window. With null, whole episodes."""
        burn_in: pydantic.NonNegativeInt = 0
        """How many steps before a window warm a memory up."""
        value_weight: pydantic.NonNegativeFloat = 0.5
        """The weight of the critic's loss."""

    config: Config

    @property
    def request(self) -> Request:
        c, windows = self.config, Windows(self.config.window, self.config.burn_in)
        return Request(
            c.batch_size, start=c.start, gamma=c.gamma, rollout=c.rollout, windows=windows,
            replays=c.replays,
        )  # fmt: skip

    def count(self, batch: TrainBatch) -> None:
        self.steps += len(batch.reward) * (batch.lead_in is None)


def standardized(values: Array) -> Array:
    return (values - values.mean()) / (values.std() + 1e-8) if len(values) > 1 else values

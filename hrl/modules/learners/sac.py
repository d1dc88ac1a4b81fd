"""Soft actor-critic."""

import math

import pydantic
import torch
from torch import Tensor, nn

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import like, move, takes_tensors
from hrl.core.limits import Count
from hrl.core.loss import LossValue, loss
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import TrainBatch
from hrl.modules.learners.base import ActorAndCritics
from hrl.ops.distributions import tanh_gaussian
from hrl.ops.returns import td_target

LOG_STD_RANGE = (-10.0, 2.0)


@register("sac")
class SAC(ActorAndCritics):
    """Soft actor-critic with a learned temperature (arXiv 1812.05905).

    Entropy is measured on actions in [-1, 1], whatever the env's bounds. The temperature's loss
    is taken on its logarithm. Targets are never clipped, since entropy adds to the rewards. With
    several proposals, a sampled action is the best of that many; learning is unchanged.
    """

    class Config(ActorAndCritics.Config):
        critics: Count = 2
        """How many critics there are. Targets use the least of their values."""
        temperature: pydantic.PositiveFloat = 1.0
        """The weight of entropy at the start."""
        learn_temperature: bool = True
        """Tune that weight so that entropy meets its target."""
        target_entropy: float = -1.0
        """The entropy to aim for, for each action dimension."""

    config: Config

    def setup(self) -> None:
        self.build(actor_outputs=2 * self.spec.actions.size)
        start = math.log(self.config.temperature)
        self.log_temperature = torch.tensor(start, device=self.device, requires_grad=True)

    @property
    def training_only(self) -> tuple[str, ...]:
        return (*super().training_only, "log_temperature")

    def sample(self, actor: nn.Module, inputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Actions, [..., B, action], for standard `noise` of that shape, and their log pi."""
        mean, log_std = actor(inputs).chunk(2, dim=-1)
        return tanh_gaussian(mean, log_std.clamp(*LOG_STD_RANGE), noise)

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        actor, critics = self.acting_networks()
        size = self.spec.actions.size
        if moment.rng is None:
            return Decision(like(actor(moment.inputs)[:, :size].tanh(), moment.goal))
        shape = (self.config.proposals, len(moment.inputs), size)
        noise = move(moment.rng.standard_normal(shape, "float32"), self.device)
        proposals, _ = self.sample(actor, moment.inputs, noise)
        return Decision(like(self.choose(critics, moment.inputs, proposals), moment.goal))

    def value(self, inputs: Tensor) -> Tensor:
        return self.critics(inputs, self.actor(inputs)[:, : self.spec.actions.size].tanh()).amin(0)

    @loss(trains="critics")
    def critic_loss(self, batch: TrainBatch) -> LossValue:
        """(Q(s, a) - r - discount * (min Q'(s', a') - alpha log pi(a' | s')))^2, with a' ~ pi."""
        with torch.no_grad():
            action, log_prob = self.sample(self.actor, batch.next_inputs, self._noise(batch))
            next_value = self.target_critics(batch.next_inputs, action).amin(0)
            soft_value = next_value - self.log_temperature.exp() * log_prob
        return self.regression(batch, td_target(batch.reward, batch.discount, soft_value))

    @loss(trains="actor")
    def actor_loss(self, batch: TrainBatch) -> LossValue:
        """alpha log pi(a | s) - min Q(s, a), with a ~ pi."""
        action, log_prob = self.sample(self.actor, batch.inputs, self._noise(batch))
        value = self.critics(batch.inputs, action).amin(0)
        if (taken := batch.outputs.get("value")) is not None:
            batch.advantage = (taken.amin(0) - value).detach()
        batch.outputs["log_prob"], temperature = log_prob, self.log_temperature.detach().exp()
        return self.for_action((temperature * log_prob - value).mean(), action[None], batch)

    @loss(trains="log_temperature")
    def temperature_loss(self, batch: TrainBatch) -> LossValue:
        """log(alpha) * (entropy - target entropy)"""
        if (log_prob := batch.outputs.get("log_prob")) is None:  # a subclass's own actor loss
            log_prob = self.sample(self.actor, batch.inputs, self._noise(batch))[1]
        c, entropy = self.config, -log_prob.detach().mean()
        excess = entropy - c.target_entropy * self.spec.actions.size
        logged = {"entropy": entropy, "temperature": self.log_temperature.detach().exp()}
        return self.log_temperature * excess if c.learn_temperature else None, logged

    def _noise(self, batch: TrainBatch) -> Tensor:
        return torch.randn(batch.action.shape, generator=self.generator, device=self.device)

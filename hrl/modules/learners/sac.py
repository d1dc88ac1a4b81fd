"""Soft actor-critic."""

import math

import pydantic
import torch
from torch import Tensor, nn

from hrl.core.acting import Decision, PolicyInput
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import TrainBatch
from hrl.modules.learners.base import ActorAndCritics
from hrl.nets.optim import Adam, Polyak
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
        critics: pydantic.PositiveInt = 2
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
        pairs = (self.target_actor, self.actor), (self.target_critics, self.critics)
        self.targets = Polyak(self.config.tau, *pairs)
        start = math.log(self.config.temperature)
        self.log_temperature = torch.tensor(start, device=self.device, requires_grad=True)
        self.temperature_optimizer = Adam([self.log_temperature], self.config.lr)

    @property
    def training_only(self) -> tuple[str, ...]:
        return (*super().training_only, "log_temperature", "temperature_optimizer")

    def sample(self, actor: nn.Module, inputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = actor(inputs).chunk(2, dim=-1)
        return tanh_gaussian(mean, log_std.clamp(*LOG_STD_RANGE), noise)

    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        actor, critics = self.acting_networks()
        size = self.spec.actions.size
        if moment.rng is None:
            return Decision(actor(moment.inputs)[:, :size].tanh().cpu().numpy())
        shape = (self.config.proposals, len(moment.inputs), size)
        noise = torch.as_tensor(moment.rng.standard_normal(shape, "float32"), device=self.device)
        proposals, _ = self.sample(actor, moment.inputs, noise)
        return Decision(self.choose(critics, moment.inputs, proposals).cpu().numpy())

    def value(self, inputs: Tensor) -> Tensor:
        return self.critics(inputs, self.actor(inputs)[:, : self.spec.actions.size].tanh()).amin(0)

    def update(self, batch: TrainBatch) -> dict[str, Tensor]:
        noise = torch.randn((2, *batch.action.shape), generator=self.generator, device=self.device)
        temperature = self.log_temperature.detach().exp()
        with torch.no_grad():
            next_action, next_log_prob = self.sample(self.actor, batch.next_inputs, noise[0])
            next_value = self.target_critics(batch.next_inputs, next_action).amin(0)
            soft_value = next_value - temperature * next_log_prob
            target = td_target(batch.reward, batch.discount, soft_value)
        taken, metrics = self.update_critics(batch, target)

        action, log_prob = self.sample(self.actor, batch.inputs, noise[1])
        value = self.critics(batch.inputs, action).amin(0)
        batch.advantage = taken.amin(0) - value.detach()
        metrics |= self.update_actor((temperature * log_prob - value).mean(), action[None], batch)

        entropy = -log_prob.detach().mean()
        if self.config.learn_temperature:
            excess = entropy - self.config.target_entropy * self.spec.actions.size
            self.temperature_optimizer.minimize(self.log_temperature * excess)
        self.targets.step()
        return metrics | {"entropy": entropy, "temperature": temperature}

"""Soft actor-critic."""

import math
from collections.abc import Callable

import pydantic
import torch
from torch import Tensor

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import like, move, takes_tensors
from hrl.core.limits import MAX_ACTIVATIONS, Count
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.modules.learners.base import ActorAndCritics
from hrl.nets import policies
from hrl.ops.distributions import (
    log_softmax_parts,
    mask_actions,
    one_hot_argmax,
    tanh_gaussian,
    with_each_option,
)
from hrl.ops.returns import td_target

LOG_STD_RANGE = (-10.0, 2.0)
Actor = Callable[[Tensor], Tensor]


@register("sac")
class SAC(ActorAndCritics):
    """Soft actor-critic with a learned temperature (arXiv 1812.05905).

    Entropy is measured on actions in [-1, 1], whatever the env's bounds. The temperature's loss
    is taken on its logarithm. Targets are never clipped, since entropy adds to the rewards. With
    several proposals, a sampled action is the best of that many; learning is unchanged.

    Mixed actions follow Hybrid SAC (arXiv 1912.11077), with one temperature for the choices and
    one for the numbers. Unlike there, the numbers never depend on the sampled choices, and the
    critics take the choices as one-hot inputs. Each choice's gradient sums over its options with
    the rest of the action as sampled, and targets use the sampled action.
    """

    class Config(ActorAndCritics.Config):
        critics: Count = 2
        """How many critics there are. Targets use the least of their values."""
        temperature: pydantic.PositiveFloat = 1.0
        """The weight of entropy at the start."""
        learn_temperature: bool = True
        """Tune that weight so that entropy meets its target."""
        target_entropy: float = -1.0
        """The entropy to aim for, for each continuous action dimension."""
        choice_entropy: float = pydantic.Field(0.2, gt=0, lt=1)
        """For the choices of a mixed action: the entropy to aim for, as a share of the most."""

    config: Config
    takes_mixed_actions = True

    def setup(self) -> None:
        c, actions = self.config, self.spec.actions
        self.build(actor_outputs=policies.width(actions))
        if actions.options * c.batch_size * c.critics * sum(c.hidden) > MAX_ACTIVATIONS:
            raise self.refuse(
                f"values all {actions.options:,} options in every row of an update, which is too "
                "much. Lower its batch_size or hidden, or use ppo."
            )
        shape, start = (2,) * actions.is_mixed, math.log(c.temperature)
        self.log_temperature = torch.full(shape, start, device=self.device, requires_grad=True)
        """One number or, for mixed actions, two: that of the numbers and that of the choices."""

    @property
    def training_only(self) -> tuple[str, ...]:
        return (*super().training_only, "log_temperature")

    def sample(self, actor: Actor, inputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Actions, [..., B, action], for standard `noise` of that shape, and their log pi.

        For mixed actions log pi is [..., B, 2]: that of the numbers, and the choices' expected one.
        """
        outputs, actions = actor(inputs), self.spec.actions
        if not actions.is_mixed:
            return _numbers(outputs, noise)
        options = actions.options
        numbers, log_prob = _numbers(outputs[:, options:], noise[..., options:])
        chances = log_softmax_parts(outputs[:, :options], actions.parts)
        gumbel = -(-torch.special.log_ndtr(noise[..., :options])).log()
        choices = one_hot_argmax(chances + gumbel, actions.parts)
        expected = (chances.exp() * chances).sum(-1).expand_as(log_prob)
        return torch.cat([choices, numbers], -1), torch.stack([log_prob, expected], -1)

    def best_action(self, outputs: Tensor) -> Tensor:
        """The likeliest options and the squashed means, [B, action], for the actor's outputs."""
        actions = self.spec.actions
        numbers = outputs[:, actions.options : actions.size].tanh()
        if not actions.is_mixed:
            return numbers
        return torch.cat(
            [one_hot_argmax(outputs[:, : actions.options], actions.parts), numbers], -1
        )

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        network, critics = self.acting_networks()
        actor = _masked(network, moment.mask)
        if moment.rng is None:
            return Decision(like(self.best_action(actor(moment.inputs)), moment.goal))
        shape = (self.config.proposals, len(moment.inputs), self.spec.actions.size)
        noise = move(moment.rng.standard_normal(shape, "float32"), self.device)
        proposals, _ = self.sample(actor, moment.inputs, noise)
        return Decision(like(self.choose(critics, moment.inputs, proposals), moment.goal))

    def value(self, inputs: Tensor) -> Tensor:
        return self.critics(inputs, self.best_action(self.actor(inputs))).amin(0)

    @loss(trains="critics")
    def critic_loss(self, batch: TrainBatch) -> LossValue:
        """(Q(s, a) - r - discount * (min Q'(s', a') - alpha log pi(a' | s')))^2, with a' ~ pi."""
        with torch.no_grad():
            actor = _masked(self.actor, batch.next_mask)
            action, log_prob = self.sample(actor, batch.next_inputs, self._noise(batch))
            next_value = self.target_critics(batch.next_inputs, action).amin(0)
            soft_value = next_value - self._weighed(self.log_temperature.exp(), log_prob)
        return self.regression(batch, td_target(batch.reward, batch.discount, soft_value))

    @loss(trains="actor")
    def actor_loss(self, batch: TrainBatch) -> LossValue:
        """alpha log pi(a | s) - min Q(s, a), with a ~ pi."""
        actor = _masked(self.actor, batch.mask)
        action, log_prob = self.sample(actor, batch.inputs, self._noise(batch))
        value = self.critics(batch.inputs, action).amin(0)
        if (taken := batch.outputs.get("value")) is not None:
            batch.advantage = (taken.amin(0) - value).detach()
        batch.outputs["log_prob"], temperature = log_prob, self.log_temperature.detach().exp()
        if self.spec.actions.is_mixed:
            value = value + self._choice_gain(actor(batch.inputs), batch.inputs, action)
        total = (self._weighed(temperature, log_prob) - value).mean()
        return self.for_action(total, action[None], batch)

    @loss(trains="log_temperature")
    def temperature_loss(self, batch: TrainBatch) -> LossValue:
        """log(alpha) * (entropy - target entropy)"""
        if (log_prob := batch.outputs.get("log_prob")) is None:  # a subclass's own actor loss
            log_prob = self.sample(self.actor, batch.inputs, self._noise(batch))[1]
        if self.spec.actions.is_mixed:
            return self._mixed_temperature_loss(batch, *-log_prob.detach().mean(0))
        c, entropy = self.config, -log_prob.detach().mean()
        excess = entropy - c.target_entropy * self.spec.actions.size
        logged = {"entropy": entropy, "temperature": self.log_temperature.detach().exp()}
        return self.log_temperature * excess if c.learn_temperature else None, logged

    def _mixed_temperature_loss(
        self, batch: TrainBatch, entropy: Tensor, choice_entropy: Tensor
    ) -> LossValue:
        """The same for both temperatures. Choices can reach only what their mask leaves them."""
        c, actions = self.config, self.spec.actions
        most: Tensor | float = sum(map(math.log, actions.parts))
        if batch.mask is not None:
            most = sum(x.sum(-1).log().mean() for x in batch.mask.split(list(actions.parts), -1))
        excess = torch.stack(
            [entropy - c.target_entropy * actions.numbers, choice_entropy - c.choice_entropy * most]
        )
        temperature, choice_temperature = self.log_temperature.detach().exp()
        logged = {"entropy": entropy, "temperature": temperature}
        logged |= {"choice_entropy": choice_entropy, "choice_temperature": choice_temperature}
        return (self.log_temperature * excess).sum() if c.learn_temperature else None, logged

    def _choice_gain(self, outputs: Tensor, inputs: Tensor, action: Tensor) -> Tensor:
        """Zeros, [B], with the gradient of the sum over options o of pi(o | s) Q(s, a with o).

        A sampled choice passes no gradient, so this is how the logits learn from the critics.
        """
        actions = self.spec.actions
        with torch.no_grad():
            values = self.critics(inputs, with_each_option(action, actions.parts)).amin(0)
        chances = log_softmax_parts(outputs[:, : actions.options], actions.parts).exp()
        return ((chances - chances.detach()) * values.T).sum(-1)

    def _weighed(self, temperature: Tensor, log_prob: Tensor) -> Tensor:
        """alpha log pi, [B]."""
        weighed = temperature * log_prob
        return weighed.sum(-1) if self.spec.actions.is_mixed else weighed

    def _noise(self, batch: TrainBatch) -> Tensor:
        return torch.randn(batch.action.shape, generator=self.generator, device=self.device)


def _numbers(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Continuous actions and their log pi, for means and log-deviations side by side."""
    mean, log_std = outputs.chunk(2, dim=-1)
    return tanh_gaussian(mean, log_std.clamp(*LOG_STD_RANGE), noise)


def _masked(actor: Actor, mask: Tensor | Array | None) -> Actor:
    """`actor`, with the logits of forbidden options so low that they are never chosen."""
    return actor if mask is None else lambda inputs: mask_actions(actor(inputs), mask)

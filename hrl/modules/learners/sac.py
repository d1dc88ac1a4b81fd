"""Soft actor-critic."""

import math
from typing import Any

import pydantic
import torch
from torch import Tensor
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from hrl.core.acting import Decision, PolicyInput
from hrl.core.arrays import fresh, like, takes_tensors
from hrl.core.limits import MAX_ACTIVATIONS
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import TrainBatch
from hrl.learn.loss import LossValue, Scalars, loss
from hrl.learn.modes import eval_mode
from hrl.modules.learners.base import QActorCritic, best_proposal, require_actions
from hrl.nets import policies
from hrl.ops import distributions
from hrl.ops.distributions import log_softmax_parts, mask_actions, one_hot_argmax
from hrl.roles.learning import Cloner

LOG_STD_RANGE = (-10.0, 2.0)


@register("sac")
class SAC(QActorCritic, Cloner):
    """Soft actor-critic with a learned temperature alpha (arXiv 1812.05905).

    Entropy is measured on actions in [-1, 1], whatever the env's bounds. The temperature's loss
    is taken on log alpha. Targets are never clipped, since entropy adds to the rewards. With
    several `proposals`, acting takes the best of that many samples; learning is unchanged.

    Mixed actions follow Hybrid SAC (arXiv 1912.11077), with one temperature for the continuous
    part and one for the discrete choices. Unlike there, the continuous part does not depend on the
    choices, and the critics take the choices as one-hot inputs. The gradient of each choice sums
    over its options, with the rest of the action as sampled. Targets use the sampled action.
    """

    class Config(QActorCritic.Config):
        temperature: pydantic.PositiveFloat = 1.0
        """The initial value of alpha, the weight of entropy."""
        learn_temperature: bool = True
        """Tune alpha so that the entropy meets its target."""
        target_entropy: float = -1.0
        """The target entropy for each continuous action dimension."""
        choice_entropy: float = pydantic.Field(0.2, gt=0, lt=1)
        """The target entropy of a mixed action's discrete choices, as a share of the maximum."""
        actor_every: pydantic.PositiveInt = 1
        """The number of critic updates for each update of the actor and the temperature."""

    config: Config
    takes_mixed_actions = True

    @loss(trains="critics")
    def critic_loss(self, batch: TrainBatch) -> LossValue:
        """(Q(s, a) - r - gamma * (min Q'(s', a') - alpha * log pi(a' | s')))^2, with a' ~ pi"""
        with torch.no_grad(), eval_mode(self.actor):
            params = mask_actions(self.actor(batch.next_inputs), batch.next_mask)
            next_action, log_prob = self.sample(params, self._noise(batch))
        return self.td_loss(batch, next_action, bonus=-self._alpha_times(log_prob))

    @loss(trains="actor", every="actor_every")
    def actor_loss(self, batch: TrainBatch) -> LossValue:
        """alpha * log pi(a | s) - min Q(s, a), with a ~ pi"""
        params = mask_actions(self.actor(batch.inputs), batch.mask)
        action, log_prob = self.sample(params, self._noise(batch))
        q = self.critics(batch.inputs, action).amin(0)
        batch.outputs |= {"action": action[None], "log_prob": log_prob}
        if (stored_q := batch.outputs.get("value")) is not None:
            batch.advantage = (stored_q.amin(0) - q).detach()
        if self.spec.actions.is_mixed:
            q = q + self._choice_gradient(params, batch.inputs, action)
        return (self._alpha_times(log_prob) - q).mean(), {}

    @loss(trains="log_temperature", every="actor_every")
    def temperature_loss(self, batch: TrainBatch) -> LossValue:
        """log alpha * (entropy - target entropy)"""
        c, actions = self.config, self.spec.actions
        if (log_prob := batch.outputs.get("log_prob")) is None:  # a subclass replaced actor_loss
            params = mask_actions(self.actor(batch.inputs), batch.mask)
            log_prob = self.sample(params, self._noise(batch))[1]
        entropy, alpha = -log_prob.detach().mean(0), self.log_temperature.detach().exp()
        target = c.target_entropy * actions.numbers
        if not actions.is_mixed:
            total = self.log_temperature * (entropy - target) if c.learn_temperature else None
            return total, {"entropy": entropy, "temperature": alpha}
        maximum: Tensor | float = sum(map(math.log, actions.parts))
        if batch.mask is not None:  # masked options cannot add entropy
            maximum = sum(x.sum(-1).log().mean() for x in batch.mask.split(list(actions.parts), -1))
        excess = torch.stack([entropy[0] - target, entropy[1] - c.choice_entropy * maximum])
        logged = {"entropy": entropy[0], "temperature": alpha[0]}
        logged |= {"choice_entropy": entropy[1], "choice_temperature": alpha[1]}
        return (self.log_temperature * excess).sum() if c.learn_temperature else None, logged

    def imitation_losses(self, batch: TrainBatch) -> Scalars:
        """(tanh(mean) - a)^2, and -log pi of any discrete choices"""
        params, actions = mask_actions(self.actor(batch.inputs), batch.mask), self.spec.actions
        logits, means = params[:, : actions.options], params[:, actions.options : actions.size]
        outputs = torch.cat([logits, means.tanh()], 1)
        return {"cloning_loss": policies.cloning_losses(actions, outputs, batch.action).mean()}

    def _alpha_times(self, log_prob: Tensor) -> Tensor:
        """Return alpha * log pi, [B], summed over the two parts of a mixed action."""
        product = self.log_temperature.detach().exp() * log_prob
        return product.sum(-1) if self.spec.actions.is_mixed else product

    def _choice_gradient(self, params: Tensor, inputs: Tensor, action: Tensor) -> Tensor:
        """Return zeros, [B], with the gradient of the sum over options o of pi(o | s) Q(s, a_o).

        A sampled discrete choice passes no gradient, so its logits learn through this term.
        """
        actions = self.spec.actions
        with torch.no_grad(), eval_mode(self.critics):
            q = self.critics(inputs, distributions.with_each_option(action, actions.parts)).amin(0)
        probs = log_softmax_parts(params[:, : actions.options], actions.parts).exp()
        return ((probs - probs.detach()) * q.T).sum(-1)

    def _noise(self, batch: TrainBatch) -> Tensor:
        return torch.randn(batch.action.shape, generator=self.generator, device=self.device)

    def sample(self, params: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Turn the actor's outputs and Gaussian noise, [..., B, action], into actions and log pi.

        For mixed actions, log pi is [..., B, 2]: the continuous part's, and E[log pi] of choices.
        """
        actions, options = self.spec.actions, self.spec.actions.options
        if not actions.is_mixed:
            return _tanh_gaussian(params, noise)
        continuous, log_prob = _tanh_gaussian(params[:, options:], noise[..., options:])
        log_probs = log_softmax_parts(params[:, :options], actions.parts)
        gumbel = -(-torch.special.log_ndtr(noise[..., :options])).log()
        choices = one_hot_argmax(log_probs + gumbel, actions.parts)
        expected = (log_probs.exp() * log_probs).sum(-1).expand_as(log_prob)
        return torch.cat([choices, continuous], -1), torch.stack([log_prob, expected], -1)

    def mode(self, params: Tensor) -> Tensor:
        """Return the deterministic action, [B, action]: the likeliest options, and tanh(mean)."""
        actions = self.spec.actions
        continuous = params[:, actions.options : actions.size].tanh()
        if not actions.is_mixed:
            return continuous
        choices = one_hot_argmax(params[:, : actions.options], actions.parts)
        return torch.cat([choices, continuous], -1)

    @takes_tensors
    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        actor, critics = self.acting_networks()
        params = mask_actions(actor(moment.inputs), moment.mask)
        if (rng := moment.rng) is None:
            return Decision(like(self.mode(params), moment.goal))
        shape = (self.config.proposals, len(params), self.spec.actions.size)
        noise = fresh(lambda: rng.standard_normal(shape, "float32"), params)
        action = best_proposal(critics, moment.inputs, self.sample(params, noise)[0])
        return Decision(like(action, moment.goal))

    def explain(self, moment: PolicyInput, carry: dict[str, Array]) -> dict[str, Any]:
        params = mask_actions(self.acting_networks()[0](moment.inputs), moment.mask)
        mean, log_std = params[:, (options := self.spec.actions.options) :].chunk(2, -1)
        normal = Normal(mean, log_std.clamp(*LOG_STD_RANGE).exp())
        logits = {"logits": params[:, :options]} if options else {}
        return {"density": TransformedDistribution(normal, TanhTransform()), **logits}

    def value(self, inputs: Tensor) -> Tensor:
        return self.critics(inputs, self.mode(self.actor(inputs))).amin(0)

    def setup(self) -> None:
        c, actions = self.config, self.spec.actions
        require_actions(self, "mixed" if actions.is_mixed else "continuous")
        self.build_networks(actor_outputs=policies.width(actions))
        if actions.options * c.batch_size * c.critics * sum(c.hidden) > MAX_ACTIVATIONS:
            raise self.refuse(
                f"runs its critics on all {actions.options:,} options for every transition, which "
                "is too much. Lower its batch_size or hidden, or use ppo."
            )
        shape, start = (2,) if actions.is_mixed else (), math.log(c.temperature)
        self.log_temperature = torch.full(shape, start, device=self.device, requires_grad=True)

    @property
    def training_only(self) -> tuple[str, ...]:
        return (*super().training_only, "log_temperature")


def _tanh_gaussian(params: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    mean, log_std = params.chunk(2, dim=-1)
    return distributions.tanh_gaussian(mean, log_std.clamp(*LOG_STD_RANGE), noise)

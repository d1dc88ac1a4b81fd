"""Proximal policy optimisation."""

import numpy as np
import pydantic
import torch
from torch import Tensor

from hrl.core.batch import Decision, Moment, Request, TrainBatch
from hrl.core.config import ModuleConfig
from hrl.core.inputs import Features
from hrl.core.registry import register
from hrl.core.roles import Learner, LossTerm, Policy, Valuer
from hrl.core.schedule import Probability, Scheduled, value_at
from hrl.core.spaces import Array
from hrl.nets.mlp import PolicyAndValue
from hrl.nets.optim import Adam
from hrl.ops import distributions
from hrl.ops.moments import Moments
from hrl.ops.objectives import clipped_surrogate
from hrl.ops.returns import advantages, td_target

LOG_STD_START, LOG_STD_RANGE = -0.5, (-5.0, 1.0)


@register("ppo")
class PPO(Learner, Policy, Valuer):
    """Proximal policy optimisation with generalised advantages (arXiv 1707.06347).

    Unlike in the paper, layers use ReLU, the deviation of continuous actions depends on the state,
    and the critic predicts returns standardised by their running mean and deviation. A continuous
    sample is clipped to its bounds for the env, and learned from as it was drawn.
    """

    class Config(ModuleConfig):
        gamma: Probability = 0.99
        """The discount for each decision."""
        gae_lambda: Probability = 0.95
        """How far advantages trust rewards over values."""
        rollout: pydantic.PositiveInt = 2048
        """Transitions of this level between updates, over all envs."""
        epochs: pydantic.PositiveInt = 10
        """Passes over each rollout."""
        batch_size: pydantic.PositiveInt = 256
        """About how many rows are in a gradient step."""
        lr: Scheduled = 3e-4
        """Adam's learning rate."""
        clip: pydantic.PositiveFloat = 0.2
        """How far the probability of an action may change before it stops paying."""
        entropy: Scheduled = 0.0
        """The weight of the entropy bonus."""
        value_weight: pydantic.NonNegativeFloat = 0.5
        """The weight of the critic's loss."""
        max_grad_norm: pydantic.PositiveFloat | None = 0.5
        """Longer gradients are shortened to this."""
        standardize_advantages: bool = True
        """Give each rollout's advantages mean 0 and deviation 1."""
        hidden: tuple[pydantic.PositiveInt, ...] = (64, 64)
        """The widths of the hidden layers."""
        layer_norm: bool = False
        """Use LayerNorm in the hidden layers."""
        shared_torso: bool = False
        """Let the actor and the critic share their hidden layers."""

    config: Config

    def setup(self) -> None:
        c, actions = self.config, self.spec.actions
        self.features: Features = self.need(Features)
        self.terms: list[LossTerm] = [] if actions.discrete else self.find(LossTerm)
        outputs = actions.size * (1 if actions.discrete else 2)
        self.network = PolicyAndValue(
            self.features, outputs, c.hidden, c.layer_norm, c.shared_torso
        )
        self.network.to(self.device)
        self.optimizer = Adam(self.network.parameters(), value_at(c.lr, 0))
        self.returns = Moments(1)
        self.steps = 0

    @property
    def request(self) -> Request:
        return Request(gamma=self.config.gamma, rollout=self.config.rollout)

    @property
    def training_only(self) -> tuple[str, ...]:
        return ("optimizer",)

    def act(self, moment: Moment, carry: dict[str, Array]) -> Decision:
        outputs, actions = self.network.policy(moment.inputs), self.spec.actions
        sample = outputs[:, : actions.size]
        if moment.rng is not None:
            draw = moment.rng.gumbel if actions.discrete else moment.rng.normal
            noise = torch.as_tensor(draw(size=sample.shape), dtype=sample.dtype, device=self.device)
            sample = sample + (noise if actions.discrete else noise * self._log_std(outputs).exp())
        sample = sample.argmax(-1) if actions.discrete else sample
        if not moment.training:
            return Decision(sample.cpu().numpy())
        log_prob, drawn = self.judge(outputs, sample)[0].cpu().numpy(), sample.cpu().numpy()
        return Decision(drawn.copy(), {"sample": drawn, "log_prob": log_prob})

    def judge(self, outputs: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of samples, and the policy's entropy."""
        if self.spec.actions.discrete:
            return distributions.categorical(outputs, sample)
        mean = outputs[:, : self.spec.actions.size]
        return distributions.gaussian(mean, self._log_std(outputs), sample)

    def value(self, inputs: Tensor) -> Tensor:
        return self.network.value(inputs) * self.returns.scale.item() + self.returns.mean.item()

    def next_value(self, batch: TrainBatch) -> Tensor:
        return self.value(batch.next_inputs)

    def update(self, batch: TrainBatch) -> dict[str, Tensor]:
        c, count = self.config, len(batch.reward)
        with torch.no_grad():
            value = self.value(batch.inputs)
            errors = td_target(batch.reward, batch.discount, self.next_value(batch)) - value
        carried = batch.discount.cpu().numpy() * c.gae_lambda * np.asarray(batch.continues)
        advantage = advantages(errors.cpu().numpy(), carried)
        returns = (advantage + value.cpu().numpy())[:, None]
        self.returns.add(returns)
        if c.standardize_advantages and count > 1:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        targets = {"advantage": advantage, "return": self.returns.standardize(returns)[:, 0]}
        targets_here = {k: torch.as_tensor(x, device=self.device) for k, x in targets.items()}
        batch = batch.replace(extras=batch.extras | targets_here, continues=None, rows=None)

        self.optimizer.lr = value_at(c.lr, self.steps)
        results = []
        for _ in range(c.epochs):
            order = torch.as_tensor(self.rng.permutation(count), device=self.device)
            parts = order.tensor_split(max(round(count / c.batch_size), 1))
            results += [self.descend(batch[part]) for part in parts]
        self.steps += count
        means = {name: torch.stack([r[name] for r in results]).mean() for name in results[0]}
        return means | {"value": value.mean(), "lr": torch.tensor(self.optimizer.lr)}

    def descend(self, batch: TrainBatch) -> dict[str, Tensor]:
        """One gradient step on a part of the rollout."""
        c, extras = self.config, batch.extras
        outputs, value = self.network(batch.inputs)
        log_prob, entropy = self.judge(outputs, extras["sample"])
        ratio = (log_prob - extras["log_prob"]).clamp(max=20).exp()
        actor_loss = -clipped_surrogate(ratio, extras["advantage"], c.clip).mean()
        critic_loss = (value - extras["return"]).square().mean()
        bonus = value_at(c.entropy, self.steps) * entropy.mean()
        mean = outputs[None, :, : self.spec.actions.size]
        terms = {term.config.type_name: term.loss(mean, batch) for term in self.terms}
        loss = sum(terms.values(), actor_loss + c.value_weight * critic_loss - bonus)
        self.optimizer.minimize(loss, c.max_grad_norm)
        logged = {
            "actor_loss": actor_loss,
            "critic_loss": critic_loss,
            "entropy": entropy.mean(),
            "clipped": ((ratio - 1).abs() > c.clip).float().mean(),
        }
        return {name: scalar.detach() for name, scalar in (logged | terms).items()}

    def _log_std(self, outputs: Tensor) -> Tensor:
        return (outputs[:, self.spec.actions.size :] + LOG_STD_START).clamp(*LOG_STD_RANGE)

"""Implicit quantile networks."""

import pydantic
import torch
from torch import Tensor

from hrl.core.input_spec import InputSpec
from hrl.core.limits import Count, Widths
from hrl.core.registry import register
from hrl.core.train_batch import TrainBatch
from hrl.modules.learners.dqn import DQN
from hrl.nets.build import Plan
from hrl.nets.heads import QNetwork
from hrl.ops.objectives import quantile_huber


@register("iqn")
class IQN(DQN):
    """Implicit quantile network: DQN that learns each return's distribution (arXiv 1806.06923).

    It departs from that paper as `dqn` does from its own. It is neutral to risk, and chooses
    actions by the mean of evenly spaced quantiles instead of random ones, so that acting repeats.
    """

    class Config(DQN.Config):
        hidden: Widths = pydantic.Field((256, 256), min_length=1)
        """The widths of the hidden layers. Quantile levels enter after the first."""
        acting_samples: Count = 16
        """Quantiles that an action is chosen by."""
        online_samples: Count = 8
        """Quantiles that learn in each row."""
        target_samples: Count = 8
        """Quantiles that they learn from."""
        kappa: pydantic.PositiveFloat = 1.0
        """The error at which the loss turns from square to linear."""

    config: Config

    def make_network(self, inputs: InputSpec) -> QNetwork:
        plan, actions = Plan.of(self, "critic"), self.spec.actions.size
        return QNetwork(inputs, actions, plan, self.config.dueling, quantiles=True)

    def action_values(self, q: QNetwork, seen: Tensor) -> Tensor:
        count = self.config.acting_samples
        levels = (torch.arange(count, device=self.device) + 0.5) / count
        return q(seen, levels.expand(len(seen), -1)).mean(1)

    def losses(
        self, batch: TrainBatch, seen: Tensor, target_seen: Tensor, best: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        c, rows = self.config, torch.arange(len(best), device=self.device)
        levels, next_levels = (
            torch.rand(len(best), count, generator=self.generator, device=self.device)
            for count in (c.online_samples, c.target_samples)
        )
        targets = self.target(batch, self.target_q(target_seen, next_levels)[rows, :, best].T).T
        quantiles = self.q(seen, levels)[rows, :, batch.action]
        value = quantiles.mean(1)
        return value, quantile_huber(quantiles, levels, targets, c.kappa), value - targets.mean(1)

"""Implicit quantile networks."""

import pydantic
import torch
from torch import Tensor

from hrl.core.input_spec import InputSpec
from hrl.core.limits import Count, Widths
from hrl.core.registry import register
from hrl.core.train_batch import TrainBatch
from hrl.modules.learners.dqn import DQN
from hrl.nets.build import NetworkSpec
from hrl.nets.heads import QNetwork
from hrl.ops.objectives import quantile_huber


@register("iqn")
class IQN(DQN):
    """Implicit quantile network: DQN that learns the return's distribution Z (arXiv 1806.06923).

    It has the same departures as `dqn`. It is risk-neutral, and chooses actions by the mean of
    evenly spaced quantiles instead of random ones, so that acting is deterministic.
    """

    class Config(DQN.Config):
        hidden: Widths = pydantic.Field((256, 256), min_length=1)
        """The widths of the hidden layers. The quantile level enters after the first."""
        acting_samples: Count = 16
        """K: the number of quantiles whose mean chooses an action."""
        online_samples: Count = 8
        """N: the number of online quantiles for each transition."""
        target_samples: Count = 8
        """N': the number of target quantiles for each transition."""
        kappa: pydantic.PositiveFloat = 1.0
        """The error at which the Huber loss turns from quadratic to linear."""

    config: Config

    def td_losses(
        self, batch: TrainBatch, s: Tensor, next_s: Tensor, next_action: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The quantile Huber loss of Z_tau(s, a) against r + gamma * Z'_tau'(s', a')."""
        c, rows = self.config, torch.arange(len(s), device=self.device)
        tau, next_tau = (
            torch.rand(len(s), count, generator=self.generator, device=self.device)
            for count in (c.online_samples, c.target_samples)
        )
        targets = self.bootstrap(batch, self.target_q(next_s, next_tau)[rows, :, next_action].T).T
        z = self.q(s, tau)[rows, :, batch.action]
        q = z.mean(1)
        return q, quantile_huber(z, tau, targets, c.kappa), q - targets.mean(1)

    def q_values(self, network: QNetwork, s: Tensor) -> Tensor:
        count = self.config.acting_samples
        tau = (torch.arange(count, device=self.device) + 0.5) / count
        return network(s, tau.expand(s.shape[0], -1)).mean(1)

    def build_q(self, inputs: InputSpec, spec: NetworkSpec) -> QNetwork:
        if self.config.head is not None:
            raise self.refuse("has quantiles of its own, and takes no `head`. Use dqn with it.")
        return QNetwork(inputs, self.spec.actions.size, spec, self.config.dueling, quantiles=True)

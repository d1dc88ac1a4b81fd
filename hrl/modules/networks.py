"""Networks that a learner's config can name."""

import torch
from torch import Tensor

from hrl.core.config import OptionalConfig
from hrl.core.errors import InputError
from hrl.core.limits import Count, Widths
from hrl.core.network import Network
from hrl.core.registry import register
from hrl.nets.mlp import MLP, LayersConfig, layers_of


@register("mlp")
class MLPNetwork(Network):
    """An MLP on all that it is given. It lets one network of a learner have layers of its own."""

    class Config(LayersConfig):
        hidden: Widths = (256, 256)
        """The widths of the hidden layers."""

    config: Config

    def setup(self) -> None:
        c, sizes = self.config, self.sizes
        given = sizes.inputs + sizes.action + sizes.level + sizes.time
        self.mlp = MLP(given, c.hidden, sizes.outputs, **layers_of(c))

    def forward(self, inputs: Tensor, action: Tensor, level: Tensor, time: Tensor) -> Tensor:
        return self.mlp(torch.cat([inputs, action, level, time], 1))


@register("metric-residual")
class MetricResidual(Network):
    """A quasimetric critic: Q = top - d(f(inputs, action), h(inputs)) (arXiv 2208.08133).

    Where every step costs 1, minus the best value is a distance, though not a symmetric one. d is
    the mean square of the first half of f - h, plus the largest positive entry of the second half.
    Unlike in the paper, f sees the goal too and shares no layer with h. `top` is one learned
    number, at first 0, so that Q can exceed 0. After `value-range`, no value does.
    """

    class Config(LayersConfig, OptionalConfig):
        hidden: Widths | None = None
        """The widths of the hidden layers of f and of h. By default, the learner's first two."""
        layer_norm: bool = True
        """Use LayerNorm in the hidden layers."""
        size: Count = 16
        """The number of entries in each half of f and h: the symmetric and the asymmetric one."""

    config: Config

    def setup(self) -> None:
        c, sizes = self.config, self.sizes
        if not sizes.action or sizes.outputs != 1:
            raise InputError(
                "metric-residual is a critic of continuous actions. Use it as the `critic` of "
                "ddpg, td3, sac, bcq or gciql."
            )
        hidden = sizes.hidden[:2] if c.hidden is None else c.hidden
        self.start = MLP(sizes.inputs + sizes.action, hidden, 2 * c.size, **layers_of(c))
        self.end = MLP(sizes.inputs, hidden, 2 * c.size, **layers_of(c))
        self.top = torch.nn.Parameter(torch.zeros(1))

    def forward(self, inputs: Tensor, action: Tensor) -> Tensor:
        gap = self.start(torch.cat([inputs, action], 1)) - self.end(inputs)
        both_ways, one_way = gap.chunk(2, 1)
        return self.top - both_ways.square().mean(1) - one_way.relu().amax(1)

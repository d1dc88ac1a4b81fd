"""Networks that a learner's config can name."""

import torch
from torch import Tensor

from hrl.core.config import ModuleConfig
from hrl.core.limits import Widths
from hrl.core.network import Network
from hrl.core.registry import register
from hrl.nets.mlp import MLP


@register("mlp")
class MLPNetwork(Network):
    """An MLP on all that it is given. It lets one network of a learner have layers of its own."""

    class Config(ModuleConfig):
        hidden: Widths = (256, 256)
        """The widths of the hidden layers."""
        layer_norm: bool = False
        """Use LayerNorm in the hidden layers."""

    config: Config

    def setup(self) -> None:
        c, sizes = self.config, self.sizes
        given = sizes.inputs + sizes.action + sizes.level + sizes.time
        self.mlp = MLP(given, c.hidden, sizes.outputs, c.layer_norm)

    def forward(self, inputs: Tensor, action: Tensor, level: Tensor, time: Tensor) -> Tensor:
        return self.mlp(torch.cat([inputs, action, level, time], 1))

"""The fully connected network, and the config keys that choose its layers."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hrl.core.config import ModuleConfig
from hrl.core.errors import InputError, unknown
from hrl.core.limits import MAX_WEIGHTS

CACHED_ROWS = 512
"""Thousands of lanes act in parts of this size, whose activations stay in the CPU's cache."""
MOMENTUM, EPSILON = 0.01, 1e-3
"""BatchNorm's settings, as in CrossQ and XQC. PyTorch's defaults give noisier statistics."""
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,  # in place, autograd would copy inputs that have more than two axes
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
    "elu": F.elu,
    "tanh": torch.tanh,
}


class LayersConfig(ModuleConfig):
    """The keys that choose an MLP's layers. They are the arguments of `MLP`."""

    activation: Literal["relu", "gelu", "silu", "elu", "tanh"] = "relu"
    """The activation of the hidden layers. `gelu` is the tanh approximation."""
    layer_norm: bool | Literal["after"] = False
    """Use LayerNorm in the hidden layers: before the activation, or `after` it, as in OGBench."""
    batch_norm: bool = False
    """Use BatchNorm on the inputs and in the hidden layers, in place of any LayerNorm."""
    residual: bool = False
    """Make each hidden layer after the first a residual block, with that width inside."""


def layers_of(config: ModuleConfig) -> dict[str, Any]:
    """Return a config's arguments for `MLP`. Any config may have `layer_norm`."""
    names = LayersConfig.model_fields if isinstance(config, LayersConfig) else ["layer_norm"]
    return {name: value for name, value in config if name in names}


def require_room(weights: int, what: str) -> None:
    if weights > MAX_WEIGHTS:
        raise InputError(
            f"{what} would have {weights:,} weights, and the limit is {MAX_WEIGHTS:,}. Lower "
            "`hidden`, or the number of networks."
        )


class MLP(nn.Module):
    """Linear layers, with an optional normalisation and then an activation between them.

    It maps [..., inputs] to [..., outputs]. With `residual`, it follows SimBa (arXiv 2410.09754): a
    linear layer to the width `hidden[0]`, then a block x + linear(activation(linear(norm(x)))) for
    each further width, then a norm and a linear layer. That norm is LayerNorm, unless `batch_norm`.
    A single width makes one block.
    """

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        outputs: int,
        layer_norm: bool | Literal["after"] = False,
        *,
        activation: str = "relu",
        batch_norm: bool = False,
        residual: bool = False,
    ) -> None:
        super().__init__()
        if activation not in ACTIVATIONS:
            raise InputError(unknown("activation", activation, ACTIVATIONS))
        residual = residual and bool(hidden)
        self._activation, self._residual = activation, residual
        self._norm_after = layer_norm == "after" and not batch_norm
        widths, normalized = hidden, hidden if layer_norm or batch_norm else []
        if residual:
            widths = [hidden[0], *(x for inner in hidden[1:] or hidden for x in (inner, hidden[0]))]
            normalized = widths[::2]
        pairs = list(itertools.pairwise([inputs, *widths, outputs]))
        require_room(sum(a * b for a, b in pairs), f"a network with hidden={list(hidden)}")
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairs)
        for i, (a, b) in enumerate(pairs[:-1] if batch_norm and not residual else ()):
            self.layers[i] = nn.Linear(a, b, bias=False)  # BatchNorm would cancel a bias
        self.norms = nn.ModuleList(map(_batch_norm if batch_norm else nn.LayerNorm, normalized))
        if batch_norm:
            self.input_norm = _batch_norm(inputs)

    def forward(self, x: Tensor) -> Tensor:
        rows = x.shape[0] if x.dim() == 2 else 0  # a symbol, and no int, while it is exported
        if (
            type(rows) is int
            and rows > 4 * CACHED_ROWS
            and x.is_cpu
            and not torch.is_grad_enabled()
        ):
            return torch.cat([MLP.forward(self, part) for part in x.split(CACHED_ROWS)])
        parts: Any = self._modules  # `self.layers` is a slow lookup beside such small products
        if "input_norm" in parts:
            if x.dim() != 2:
                return MLP.forward(self, x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)
            x = parts["input_norm"](x)
        (*hidden, last), norms = parts["layers"], iter(parts["norms"])
        activate = ACTIVATIONS[self._activation]
        if self._residual:
            x = hidden[0](x)
            for into, out_of in zip(hidden[1::2], hidden[2::2], strict=True):
                x = x + out_of(activate(into(next(norms)(x))))
            x = next(norms)(x)
        elif self._norm_after:
            for layer in hidden:
                x = next(norms)(activate(layer(x)))
        else:
            for layer in hidden:
                x = layer(x)
                x = activate(x if (norm := next(norms, None)) is None else norm(x))
        if torch.is_autocast_enabled(kind := "cuda" if x.is_cuda else "cpu"):
            with torch.autocast(kind, enabled=False):  # in bf16, values near 100 are 0.5 apart
                return last(x.float())
        return last(x)


def _batch_norm(size: int) -> nn.Module:
    return nn.BatchNorm1d(size, EPSILON, MOMENTUM)

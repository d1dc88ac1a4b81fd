"""Action distributions."""

import math

import torch.nn.functional as F
from torch import Tensor


def tanh_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The action tanh(mean + std * noise), (..., size), and its log-density in [-1, 1], (...).

    Haarnoja et al. 2018, arXiv 1801.01290, appendix C.
    """
    raw = mean + log_std.exp() * noise
    log_gaussian = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
    log_slope = 2 * (math.log(2) - raw - F.softplus(-2 * raw))  # log(1 - tanh^2), without overflow
    return raw.tanh(), (log_gaussian - log_slope).sum(-1)

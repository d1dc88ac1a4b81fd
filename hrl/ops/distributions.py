"""Action distributions."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from hrl.core.spaces import Array

FORBIDDEN = -1e30
"""Finite, so that a chance of 0 times its logarithm is 0."""


def tanh_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The action tanh(mean + std * noise), (..., size), and its log-density in [-1, 1], (...).

    Haarnoja et al. 2018, arXiv 1801.01290, appendix C.
    """
    raw = mean + log_std.exp() * noise
    log_gaussian = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
    log_slope = 2 * (math.log(2) - raw - F.softplus(-2 * raw))  # log(1 - tanh^2), without overflow
    return raw.tanh(), (log_gaussian - log_slope).sum(-1)


def gaussian(mean: Tensor, log_std: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
    """The log-density of `sample` and the entropy, (...), of independent entries, (..., size)."""
    spread = log_std + 0.5 * math.log(2 * math.pi)
    noise = (sample - mean) * (-log_std).exp()
    return (-0.5 * noise.square() - spread).sum(-1), (spread + 0.5).sum(-1)


def categorical(logits: Tensor, sample: Tensor, parts: Sequence[int] = ()) -> tuple[Tensor, Tensor]:
    """The log-probability of the index `sample` and the entropy, (...), of (..., size) logits.

    With `parts`, these are independent choices among so many options, each with its `sample`.
    """
    if parts:
        each = map(categorical, logits.split(list(parts), -1), sample.unbind(-1))
        log_prob, entropy = (torch.stack(terms).sum(0) for terms in zip(*each, strict=True))
        return log_prob, entropy
    log_probs = logits.log_softmax(-1)
    entropy = -(log_probs.exp() * log_probs).sum(-1)
    return log_probs.gather(-1, sample[..., None]).squeeze(-1), entropy


def allowed(scores: Tensor, mask: Tensor | Array | None) -> Tensor:
    """Logits or values, with those of forbidden actions so low that they are never chosen."""
    if mask is None:
        return scores
    return scores.masked_fill(~torch.as_tensor(mask, device=scores.device), FORBIDDEN)

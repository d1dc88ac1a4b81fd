"""Action distributions.

`parts` describes several independent discrete choices: it lists the number of options of each.
Their logits lie side by side along the last axis.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from hrl.core.spaces import Array

MASKED_LOGIT = -1e30  # finite, so that p * log(p) is 0 and not NaN


def tanh_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return the action tanh(mean + std * noise), [..., size], and its log-density, [...].

    Haarnoja et al. 2018, arXiv 1801.01290, appendix C.
    """
    raw = mean + log_std.exp() * noise
    log_gaussian = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
    log_slope = 2 * (math.log(2) - raw - F.softplus(-2 * raw))  # log(1 - tanh^2), without overflow
    return raw.tanh(), (log_gaussian - log_slope).sum(-1)


def gaussian(mean: Tensor, log_std: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
    """Return a diagonal Gaussian's log-density of `sample` and its entropy. [..., size] -> [...]"""
    log_norm = log_std + 0.5 * math.log(2 * math.pi)
    noise = (sample - mean) * (-log_std).exp()
    return (-0.5 * noise.square() - log_norm).sum(-1), (log_norm + 0.5).sum(-1)


def categorical(logits: Tensor, sample: Tensor, parts: Sequence[int] = ()) -> tuple[Tensor, Tensor]:
    """Return the log-probability of `sample` and the entropy, each [...], for logits [..., size].

    `sample` holds indices: [...] for one choice, or [..., len(parts)] for several.
    """
    if parts:
        each = map(categorical, logits.split(list(parts), -1), sample.unbind(-1))
        log_prob, entropy = (torch.stack(terms).sum(0) for terms in zip(*each, strict=True))
        return log_prob, entropy
    log_probs = logits.log_softmax(-1)
    entropy = -(log_probs.exp() * log_probs).sum(-1)
    return log_probs.gather(-1, sample[..., None]).squeeze(-1), entropy


def log_softmax_parts(logits: Tensor, parts: Sequence[int]) -> Tensor:
    """Apply log-softmax within each choice. The shape stays [..., options]."""
    return torch.cat([each.log_softmax(-1) for each in logits.split(list(parts), -1)], -1)


def one_hot_argmax(scores: Tensor, parts: Sequence[int]) -> Tensor:
    """Encode the highest-scoring option of each choice as one-hot, [..., options]."""
    one_hots = [
        each.argmax(-1, keepdim=True) == torch.arange(each.shape[-1], device=scores.device)
        for each in scores.split(list(parts), -1)
    ]
    return torch.cat(one_hots, -1).to(scores.dtype)


def with_each_option(action: Tensor, parts: Sequence[int]) -> Tensor:
    """Copy mixed actions once for each option, and select that option in the copy.

    The other choices and the continuous entries stay as they are. [B, size] -> [options, B, size]
    """
    columns, each, start = torch.arange(action.shape[-1], device=action.device), [], 0
    for count in parts:
        others = action * ((columns < start) | (columns >= start + count))
        each.append(others + (columns[start : start + count, None, None] == columns))
        start += count
    return torch.cat(each)


def mask_actions(scores: Tensor, mask: Tensor | Array | None) -> Tensor:
    """Lower the logits or Q-values where `mask` is false, so that those actions are never chosen.

    `mask` may be shorter than `scores`: the continuous entries of a mixed action are not masked.
    """
    if mask is None:
        return scores
    forbidden = ~torch.as_tensor(mask, device=scores.device)
    if rest := scores.shape[-1] - forbidden.shape[-1]:
        forbidden = F.pad(forbidden, (0, rest))
    return scores.masked_fill(forbidden, MASKED_LOGIT)

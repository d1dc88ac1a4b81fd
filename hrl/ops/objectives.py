"""Objectives and losses."""

import torch
import torch.nn.functional as F
from torch import Tensor


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """Return PPO's objective, [B], to be maximised. Schulman et al. 2017, arXiv 1707.06347."""
    return (ratio * advantage).minimum(ratio.clamp(1 - clip, 1 + clip) * advantage)


def quantile_huber(quantiles: Tensor, levels: Tensor, targets: Tensor, kappa: float) -> Tensor:
    """Return the quantile loss of `quantiles` at `levels`, [..., B, n], on `targets`, [B, m].

    It is summed over n and averaged over m. Dabney et al. 2018, arXiv 1806.06923, equation 3.
    """
    errors = targets[:, None] - quantiles[..., None]
    huber = F.smooth_l1_loss(
        errors, errors.new_zeros(()).expand_as(errors), reduction="none", beta=kappa
    )
    return ((levels[..., None] - (errors < 0).float()).abs() * huber).mean(-1).sum(-1)


def two_hot_sum(returns: Tensor, probabilities: Tensor, support: Tensor) -> Tensor:
    """Project a distribution, [B, m], onto an evenly spaced `support`, [n], and return [B, n].

    Each probability is split between the two atoms around its return, so that the mean is kept.
    Returns are clipped to the support. Bellemare et al. 2017, arXiv 1707.06887, equation 7.
    """
    last = len(support) - 1
    position = ((returns - support[0]) * (last / (support[-1] - support[0]))).clamp(0, last)
    if not position.is_cpu:  # there, a scatter would sum in a different order each time
        gaps = position[..., None] - torch.arange(last + 1, device=position.device)
        return (probabilities[..., None] * (1 - gaps.abs()).relu()).sum(1)
    below = position.where(position == position, 0).clamp(max=last - 1).long()  # NaN is no index
    upper = probabilities * (position - below)
    total = position.new_zeros(len(position), last + 1)
    return total.scatter_add_(1, below, probabilities - upper).scatter_add_(1, below + 1, upper)


def trust_region_projection(g: Tensor, k: Tensor, delta: float) -> Tensor:
    """Return the z nearest to the gradient g with k . z <= delta, where k is the KL's gradient.

    g, k and z are [B, size]. Wang et al. 2017, arXiv 1611.01224, equation 12.
    """
    excess = ((k * g).sum(-1) - delta).clamp(min=0) / (k.square().sum(-1) + 1e-12)
    return g - excess[:, None] * k


def expectile_loss(errors: Tensor, expectile: float, by: Tensor | None = None) -> Tensor:
    """Weight squared `errors` by `expectile` where they are positive, and else by 1 - `expectile`.

    If `by` is given, its sign decides instead. Kostrikov et al. 2021, arXiv 2110.06169, equation 5.
    """
    above = (errors if by is None else by) >= 0
    return errors.square() * (above * (2 * expectile - 1) + (1 - expectile))

"""Objectives and losses."""

import torch.nn.functional as F
from torch import Tensor


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """PPO's objective for each row, to be maximised. Schulman et al. 2017, arXiv 1707.06347."""
    return (ratio * advantage).minimum(ratio.clamp(1 - clip, 1 + clip) * advantage)


def quantile_huber(quantiles: Tensor, levels: Tensor, targets: Tensor, kappa: float) -> Tensor:
    """Each row's loss, for `quantiles` at `levels`, (rows, n), and `targets`, (rows, m).

    It is summed over n and averaged over m. Dabney et al. 2018, arXiv 1806.06923, equation 3.
    """
    errors = targets[:, None] - quantiles[..., None]
    huber = F.smooth_l1_loss(
        errors, errors.new_zeros(()).expand_as(errors), reduction="none", beta=kappa
    )
    return ((levels[..., None] - (errors < 0).float()).abs() * huber).mean(2).sum(1)


def within_trust(gradient: Tensor, divergence_gradient: Tensor, limit: float) -> Tensor:
    """The nearest to `gradient`, (rows, size), along which the divergence rises by at most `limit`.

    Wang et al. 2017, arXiv 1611.01224, equation 12.
    """
    k = divergence_gradient
    excess = ((k * gradient).sum(-1) - limit).clamp(min=0) / (k.square().sum(-1) + 1e-12)
    return gradient - excess[:, None] * k


def expectile_loss(errors: Tensor, expectile: float, by: Tensor | None = None) -> Tensor:
    """Squared `errors`, weighted by `expectile` where `by` (or else the error) is not negative.

    Kostrikov et al. 2021, arXiv 2110.06169, equation 5.
    """
    above = (errors if by is None else by) >= 0
    return errors.square() * (above * (2 * expectile - 1) + (1 - expectile))

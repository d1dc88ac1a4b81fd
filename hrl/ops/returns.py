"""Value targets."""

import numpy as np
import torch
from torch import Tensor

from hrl.core.spaces import Array


def td_target(
    reward: Tensor,
    discount: Tensor,
    next_value: Tensor,
    bounds: tuple[float, float] | None = None,
) -> Tensor:
    """Return `reward + discount * next_value`, clipped to `bounds`. All tensors are [B]."""
    target = reward.addcmul(discount, next_value)
    return target if bounds is None else target.clamp(*bounds)


def value_bounds(reward: Array, discount: Array) -> tuple[float, float]:
    """Return bounds on any value built from these transitions. Discounts must be below 1.

    If r <= high * (1 - d) for every transition, then V' <= high gives r + d * V' <= high.
    """
    forever = np.asarray(reward, np.float64) / (1 - np.asarray(discount, np.float64))
    return float(forever.min()), float(forever.max())


def discounted_sums(terms: Array, decay: Array) -> Array:
    """Return S[t] = terms[t] + decay[t] * S[t + 1]. All are [T], and a decay of 0 ends a sequence.

    Rewards and gamma give Monte Carlo returns. TD errors and gamma * lambda give generalised
    advantage estimates (Schulman et al. 2016, arXiv 1506.02438).
    """
    total, reverse = 0.0, []
    for term, weight in zip(terms[::-1].tolist(), decay[::-1].tolist(), strict=True):
        reverse.append(total := term + weight * total)
    return np.array(reverse[::-1], np.float32)


def n_step_sums(terms: Tensor, discount: Tensor, continues: Array, n: int, last: Tensor) -> Tensor:
    """From each step, sum up to `n` discounted `terms`, and bootstrap from `last` at the final one.

    The tensors are [..., T]. A sum stops early where `continues`, [T], is false.
    """
    total, goes_on = terms + discount * last, torch.as_tensor(continues, device=terms.device)
    for _ in range(n - 1):
        total = terms + discount * total.roll(-1, -1).where(goes_on, last)
    return total


def retrace(errors: Array, discount: Array, traces: Array, continues: Array) -> Array:
    """Return D, the Retrace target minus Q, given one-step TD errors. All arrays are [T].

    D[t] = errors[t] + discount[t] * traces[t + 1] * D[t + 1]. Munos et al. 2016, arXiv 1606.02647.
    """
    return discounted_sums(errors, discount * continues * np.roll(traces, -1))

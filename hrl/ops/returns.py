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
    """`reward + discount * next_value`, kept within `bounds`. All are (rows,)."""
    target = reward.addcmul(discount, next_value)
    return target if bounds is None else target.clamp(*bounds)


def value_bounds(reward: Array, discount: Array) -> tuple[float, float]:
    """Bounds on any value that is built from these transitions; discounts must be under 1.

    If r <= high * (1 - d) for every transition, then V' <= high gives r + d * V' <= high.
    """
    forever = np.asarray(reward, np.float64) / (1 - np.asarray(discount, np.float64))
    return float(forever.min()), float(forever.max())


def advantages(errors: Array, carried: Array) -> Array:
    """Generalised advantage estimates: A[t] = errors[t] + carried[t] * A[t + 1]. All are (rows,).

    `errors` are one-step TD errors. `carried` is gamma times lambda, or 0 where the next row does
    not go on from this one. Schulman et al. 2016, arXiv 1506.02438.
    """
    total, reverse = 0.0, []
    for error, weight in zip(errors[::-1].tolist(), carried[::-1].tolist(), strict=True):
        reverse.append(total := error + weight * total)
    return np.array(reverse[::-1], np.float32)


def n_step_sums(terms: Tensor, discount: Tensor, continues: Array, n: int, last: Tensor) -> Tensor:
    """For each row of some sequences: up to `n` discounted `terms`, and then `last` of that row.

    All are (..., rows). A sum stops early where the next row does not go on from this one.
    """
    total, goes_on = terms + discount * last, torch.as_tensor(continues, device=terms.device)
    for _ in range(n - 1):
        total = terms + discount * total.roll(-1, -1).where(goes_on, last)
    return total


def retrace(errors: Array, discount: Array, traces: Array, continues: Array) -> Array:
    """What Retrace adds to each row's Q, given one-step TD errors. All are (rows,).

    D[t] = errors[t] + discount[t] * traces[t + 1] * D[t + 1]. Munos et al. 2016, arXiv 1606.02647.
    """
    return advantages(errors, discount * continues * np.roll(traces, -1))

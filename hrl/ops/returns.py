"""Value targets."""

import numpy as np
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

"""Objectives of policy gradients."""

from torch import Tensor


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """PPO's objective for each row, to be maximised. Schulman et al. 2017, arXiv 1707.06347."""
    return (ratio * advantage).minimum(ratio.clamp(1 - clip, 1 + clip) * advantage)

"""Comparing a few runs, along the last axis. Agarwal et al. 2021, arXiv 2108.13264."""

from collections.abc import Callable

import numpy as np

from hrl.core.spaces import Array

RESAMPLES, CONFIDENCE = 2000, 0.95


def interquartile_mean(scores: Array) -> Array:
    """The mean without the lowest and the highest quarter, each rounded down."""
    count = scores.shape[-1]
    return np.sort(scores, axis=-1)[..., count // 4 : count - count // 4].mean(-1)


def improvement(ours: Array, theirs: Array) -> Array:
    """The chance that one of our runs beats one of theirs. A tie counts half."""
    return (np.sign(ours[..., :, None] - theirs[..., None, :]).mean((-2, -1)) + 1) / 2


def interval(statistic: Callable[..., Array], *samples: Array) -> Array:
    """The percentile bootstrap's low and high end, (2, ...). NaN where a sample has one run."""
    rng = np.random.default_rng(0)
    drawn = [x[..., rng.integers(x.shape[-1], size=(RESAMPLES, x.shape[-1]))] for x in samples]
    ends = np.quantile(statistic(*drawn), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=-1)
    return ends if min(x.shape[-1] for x in samples) > 1 else np.full_like(ends, np.nan)

"""Statistics for comparing a few runs, after Agarwal et al. 2021, arXiv 2108.13264."""

import numpy as np

from hrl.core.spaces import Array

RESAMPLES, CONFIDENCE = 2000, 0.95


def interquartile_mean(scores: Array) -> Array:
    """The mean without the lowest and the highest quarter, each rounded down. (..., n) -> (...)."""
    return _middle(np.sort(scores, axis=-1)).mean(-1)


def interquartile_interval(scores: Array) -> Array:
    """The percentile bootstrap interval of the interquartile mean. (n,) -> (2,), NaN if n is 1."""
    (picks,) = _resample(len(scores))
    return _ends(interquartile_mean(scores[picks]), len(scores))


def interquartile_band(curves: Array) -> Array:
    """The same interval at each point of n curves. (points, n) -> (2, points).

    It resamples ranks in place of runs, which gives the same distribution. A resample's mean is
    then one weighting of the sorted values, and all points take a single matrix product.
    """
    count = curves.shape[-1]
    kept = _middle(np.sort(_resample(count)[0], axis=-1))
    return _ends(np.sort(curves, axis=-1) @ _shares(kept, count).T, count)


def improvement(ours: Array, theirs: Array) -> float:
    """The chance that one of our runs beats one of theirs. A tie counts half. (n,), (m,)."""
    return float(_beaten(ours, theirs, np.full((1, len(theirs)), 1 / len(theirs))).mean())


def improvement_interval(ours: Array, theirs: Array) -> Array:
    """The percentile bootstrap interval of `improvement`. (2,), NaN if n or m is 1."""
    our_picks, their_picks = _resample(len(ours), len(theirs))
    beaten = _beaten(ours, theirs, _shares(their_picks, len(theirs)))
    chances = np.take_along_axis(beaten, our_picks, axis=-1).mean(-1)
    return _ends(chances, min(len(ours), len(theirs)))


def _beaten(ours: Array, theirs: Array, weights: Array) -> Array:
    """For each weighting of their m runs, the weight that each of our n beats. (k, m) -> (k, n)."""
    order = np.argsort(theirs)
    below = np.pad(weights[:, order].cumsum(-1), ((0, 0), (1, 0)))
    left, right = theirs[order].searchsorted(ours), theirs[order].searchsorted(ours, "right")
    return np.minimum((below[:, left] + below[:, right]) / 2, 1)


def _middle(ordered: Array) -> Array:
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4]


def _resample(*counts: int) -> list[Array]:
    """For each sample size n, (RESAMPLES, n) indices drawn with replacement, always the same."""
    rng = np.random.default_rng(0)
    return [rng.integers(count, size=(RESAMPLES, count)) for count in counts]


def _shares(picks: Array, count: int) -> Array:
    """The share of each row of `picks` that each index has. (rows, k) -> (rows, count)."""
    cells = picks + count * np.arange(len(picks))[:, None]
    times = np.bincount(cells.ravel(), minlength=len(picks) * count)
    return times.reshape(-1, count) / picks.shape[1]


def _ends(estimates: Array, runs: int) -> Array:
    ends = np.quantile(estimates, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=-1)
    return ends if runs > 1 else np.full_like(ends, np.nan)

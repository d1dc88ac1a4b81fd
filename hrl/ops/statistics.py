"""Statistics for comparing a few runs, after Agarwal et al. 2021, arXiv 2108.13264.

Over several tasks, scores are a list with one array for each task, [seeds]. Every task has the
same weight, however many seeds it has, and a bootstrap draws each task's seeds from that task.
"""

from collections.abc import Sequence

import numpy as np

from hrl.core.spaces import Array

RESAMPLES, CONFIDENCE = 2000, 0.95


def interquartile_mean(scores: Array) -> Array:
    """The mean without the lowest and highest quarter, each rounded down. [..., n] -> [...]"""
    return _middle_half(np.sort(scores, axis=-1)).mean(-1)


def interquartile_interval(scores: Array) -> Array:
    """The percentile bootstrap interval of the interquartile mean. [n] -> [2], NaN if n is 1."""
    (picks,) = _resample(len(scores))
    return _percentile_interval(interquartile_mean(scores[picks]), len(scores))


def interquartile_band(curves: Array) -> Array:
    """The interval of the interquartile mean at each point of n curves. [points, n] -> [2, points]

    It resamples ranks in place of runs, which gives the same distribution. A resample's mean is
    then one weighting of the sorted values, and all points take a single matrix product.
    """
    count = curves.shape[-1]
    kept = _middle_half(np.sort(_resample(count)[0], axis=-1))
    return _percentile_interval(np.sort(curves, axis=-1) @ _frequencies(kept, count).T, count)


def improvement(ours: Array, theirs: Array) -> float:
    """The probability that one of our n runs beats one of their m. A tie counts half."""
    return float(_beaten(ours, theirs, np.full((1, len(theirs)), 1 / len(theirs))).mean())


def improvement_interval(ours: Array, theirs: Array) -> Array:
    """The percentile bootstrap interval of `improvement`. It is [2], and NaN if n or m is 1."""
    return mean_improvement_interval([ours], [theirs])


def stratified_iqm(tasks: Sequence[Array]) -> Array:
    """The interquartile mean of the runs of all tasks. Each task's [..., seeds] -> [...]

    With as many seeds on each task, it is `interquartile_mean` of all their runs.
    """
    scores = np.concatenate(tasks, axis=-1)
    counts = [task.shape[-1] for task in tasks]
    weights = np.repeat(1 / np.array(counts), counts) / len(tasks)
    order, cut = np.argsort(scores, axis=-1), sum(counts) // 4 / sum(counts)
    kept = np.diff(weights[order].cumsum(-1).clip(cut, 1 - cut), axis=-1, prepend=cut)
    return (np.take_along_axis(scores, order, axis=-1) * kept).sum(-1) / (1 - 2 * cut)


def stratified_interval(tasks: Sequence[Array]) -> Array:
    """The percentile interval of `stratified_iqm`. It is [2], and NaN if a task has one seed."""
    picks = _resample(*map(len, tasks))
    drawn = [task[own] for task, own in zip(tasks, picks, strict=True)]
    return _percentile_interval(stratified_iqm(drawn), min(map(len, tasks)))


def profile(tasks: Sequence[Array], levels: Array) -> Array:
    """The performance profile: the share of runs that score above each level. [k] -> [k]"""
    return np.mean([(task[:, None] > levels).mean(0) for task in tasks], axis=0)


def profile_band(tasks: Sequence[Array], levels: Array) -> Array:
    """The percentile interval of `profile` at each level, [2, k]. NaN if a task has one seed."""
    above = np.zeros((RESAMPLES, len(levels)))
    for task, picks in zip(tasks, _resample(*map(len, tasks)), strict=True):
        above += _frequencies(picks, len(task)) @ (task[:, None] > levels)
    return _percentile_interval(above.T / len(tasks), min(map(len, tasks)))


def mean_improvement(ours: Sequence[Array], theirs: Sequence[Array]) -> float:
    """The mean of `improvement` over tasks. Runs are compared only within a task."""
    return float(np.mean([improvement(*pair) for pair in zip(ours, theirs, strict=True)]))


def mean_improvement_interval(ours: Sequence[Array], theirs: Sequence[Array]) -> Array:
    """The percentile interval of `mean_improvement`. It is [2], and NaN if a task has one seed."""
    counts = [len(task) for task in (*ours, *theirs)]
    picks, chances = _resample(*counts), np.zeros(RESAMPLES)
    for index, (mine, others) in enumerate(zip(ours, theirs, strict=True)):
        beaten = _beaten(mine, others, _frequencies(picks[len(ours) + index], len(others)))
        chances += np.take_along_axis(beaten, picks[index], axis=-1).mean(-1)
    return _percentile_interval(chances / len(ours), min(counts))


def _beaten(ours: Array, theirs: Array, weights: Array) -> Array:
    """Return the weight of their runs that each of our n runs beats. [k, m] -> [k, n]"""
    order = np.argsort(theirs)
    below = np.pad(weights[:, order].cumsum(-1), ((0, 0), (1, 0)))
    left, right = theirs[order].searchsorted(ours), theirs[order].searchsorted(ours, "right")
    return np.minimum((below[:, left] + below[:, right]) / 2, 1)


def _middle_half(ordered: Array) -> Array:
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4]


def _resample(*counts: int) -> list[Array]:
    """For each sample size n, draw [RESAMPLES, n] indices with replacement, from a fixed seed."""
    rng = np.random.default_rng(0)
    return [rng.integers(count, size=(RESAMPLES, count)) for count in counts]


def _frequencies(picks: Array, count: int) -> Array:
    """The relative frequency of each index in each row of `picks`. [N, k] -> [N, count]"""
    cells = picks + count * np.arange(len(picks))[:, None]
    times = np.bincount(cells.ravel(), minlength=len(picks) * count)
    return times.reshape(-1, count) / picks.shape[1]


def _percentile_interval(estimates: Array, runs: int) -> Array:
    ends = np.quantile(estimates, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=-1)
    return ends if runs > 1 else np.full_like(ends, np.nan)

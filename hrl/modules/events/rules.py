"""Finding the regions of a feature space that real examples avoid."""

from collections.abc import Iterable

import numpy as np

from hrl.core.spaces import Array

MIN_EVIDENCE = 12.0
"""A region must be expected to hold this many examples. Chance leaves 6 in a million empty."""
EXCEPTIONS = 1 / 25
"""A region counts as empty if it holds less than this share of the examples that are expected."""
THRESHOLDS, FINEST = 12, 0.25
"""The most thresholds that are tried for a feature, and the least distance between two."""
FLUKES = 3
"""A condition that keeps no more real examples than this out of a box is left out if it can be."""
EXTENDED = 16
"""The number of pairs of conditions to which a third is added."""


def empty_boxes(real: Array, shuffles: Iterable[Array]) -> Array:
    """Find boxes that hold many shuffled examples, and next to no real ones.

    A box is three conditions `sign * x[feature] > threshold`, of which some may be the same. Boxes
    are chosen greedily, each for the shuffled examples that no earlier one holds.

    Args:
        real: The features of the real examples, [N, F].
        shuffles: Sets of shuffled examples, each [M, F]. Each stands for a way in which the N real
            ones could have come out, if nothing had constrained them.

    Returns:
        The boxes, [boxes, 4, 3]: the features, the signs, the thresholds, and three times over the
        box's evidence, which is its expected count for each real example in it, plus one.
    """
    boxes = np.zeros((0, 4, 3))
    for shuffled in shuffles:
        conditions = _conditions(np.vstack([real, shuffled]))
        weight, seen = len(real) / len(shuffled), _meets(real, conditions).astype(np.float32)
        left = shuffled[~inside(shuffled, boxes).any(1)]
        expected = _meets(left, conditions).astype(np.float32)
        seen_pairs, expected_pairs = seen.T @ seen, expected.T @ expected
        while expected.size:
            chosen = _best_box(seen, expected, seen_pairs, weight * expected_pairs, weight)
            chosen = _simplest(chosen, seen, expected, weight)
            held, count = expected[:, chosen].all(1), seen[:, chosen].all(1).sum()
            total = weight * _meets(shuffled, conditions[:, chosen]).all(1).sum()
            if min(total, 2 * weight * held.sum()) - count / EXCEPTIONS < MIN_EVIDENCE:
                break
            box = np.vstack([conditions[:, chosen], np.full(3, total / (count + 1))])
            boxes = np.concatenate([boxes, box[None]])
            expected_pairs -= expected[held].T @ expected[held]
            expected = expected[~held]
    return boxes


def inside(features: Array, boxes: Array) -> Array:
    """Whether each of N examples lies in each box, [N, boxes]."""
    return np.asarray(_meets(features, boxes[:, :3].swapaxes(0, 1)).all(-1))


def nearness(features: Array, boxes: Array, loose: int) -> Array:
    """How near each of N examples is to a box, [N]: 1 inside one, and 0 from a distance of 1.

    Only the first `loose` features count as distances. The others must meet their conditions.
    """
    gaps = _gaps(features, boxes[:, :3].swapaxes(0, 1))
    gaps = np.where(boxes[:, 0] < loose, gaps, gaps >= 0)
    return np.asarray(1 - gaps.max(-1).min(-1, initial=1).clip(min=0))


def _gaps(features: Array, conditions: Array) -> Array:
    """How far each example is from meeting each condition. It is below 0 if it meets it."""
    columns, signs, thresholds = conditions.astype(np.float32)
    return np.asarray(thresholds - features[:, columns.astype(np.int64)] * signs)


def _meets(features: Array, conditions: Array) -> Array:
    return _gaps(features, conditions) < 0


def _conditions(features: Array) -> Array:
    """Conditions on a grid over each feature, [3, C]. Of equivalent ones it keeps the middle."""
    found = []
    for column, values in enumerate(np.sort(features, axis=0).T):
        count = min(int((values[-1] - values[0]) / FINEST), THRESHOLDS)
        grid = np.linspace(values[0], values[-1], count + 2)[1:-1]
        _, first, repeats = np.unique(values.searchsorted(grid), True, return_counts=True)
        found += [(column, sign, sign * x) for x in grid[first + repeats // 2] for sign in (1, -1)]
    return np.array(found).reshape(-1, 3).T


def _simplest(chosen: list[int], seen: Array, expected: Array, weight: float) -> list[int]:
    """Drop the conditions that only trim a box around flukes. A search would exploit such a gap."""
    for dropped in dict.fromkeys(chosen):
        rest = [x for x in chosen if x != dropped]
        count, was = (seen[:, x].all(1).sum() for x in (rest, chosen))
        evidence = weight * expected[:, rest].all(1).sum() - count / EXCEPTIONS
        if rest and count <= was + FLUKES and evidence >= MIN_EVIDENCE:
            chosen = (rest * 3)[:3]
    return chosen


def _best_box(
    seen: Array, expected: Array, counts: Array, means: Array, weight: float
) -> list[int]:
    """The three conditions whose box has the most shuffled examples for its real ones.

    `counts` and `means`, both [C, C], are the real and the expected counts of all pairs.
    """
    # The Poisson deviance finds the pairs that are emptier than expected, if not yet empty.
    deviance = (means - counts + counts * np.log((counts + 1e-9) / (means + 1e-9))) * (
        means > counts
    )
    best = [(means - counts / EXCEPTIONS).argmax()]
    best += np.argpartition(-np.triu(deviance), min(EXTENDED, deviance.size - 1), None)[
        :EXTENDED
    ].tolist()
    first, second = np.unravel_index(best, counts.shape)
    real, shuffled = ((x[:, first] * x[:, second]).T @ x for x in (seen, expected))
    scores = weight * shuffled - real / EXCEPTIONS
    # A third condition must earn its place, or it would only trim the box to fit the sample.
    scores[np.arange(len(first)), first] += MIN_EVIDENCE / 4
    pair, third = np.unravel_index(scores.argmax(), scores.shape)
    return [int(first[pair]), int(second[pair]), int(third)]

"""How `latent-planner` finds its landmarks and moves: from all the steps in replay at once."""

from typing import Any

import numpy as np
import scipy  # which loads its parts only when they are used

from hrl.core.spaces import Array
from hrl.modules.planning.graph import LandmarkGraph
from hrl.modules.planning.risk import FAILURE_PSEUDOCOUNT, IRREVERSIBLE_WEIGHT, success_probability

GROWTH = 1.2
"""The factor by which the spacing grows while there are too many landmarks."""
JUMPS = {0.95: 5.0, 0.99: 2.0}
"""A step is a jump if it is longer than one of these quantiles of all steps, times its factor.

A learned space pulls the two ends of a portal together, to as little as three steps apart.
"""
REVERSE_COUNT = 0.1
"""A move that was made n times, and never in reverse, counts as reversed this / n times."""


def rate_moves(
    graph: LandmarkGraph, moves: Array, is_jump: Array, failures: Array, abandoned: Array
) -> tuple[Array, Array, Array]:
    """Return the edges [2, E] that N steps give, and each one's length and chance of working, [E].

    Args:
        graph: The landmarks. Its own edges are not read.
        moves: The landmarks before and after each step, [2, N].
        is_jump: Whether each step was a jump, [N].
        failures: The landmark at which each failure of the env happened.
        abandoned: The two landmarks of each move that was tried and given up, [2, M].
    """
    size, left = len(graph), moves[0] != moves[1]
    walks, jumps = (_counts(moves[:, left & x], size) for x in (~is_jump, is_jump))
    crashes, stayed = np.bincount(failures, minlength=size), walks.sum(1) + FAILURE_PSEUDOCOUNT
    jumped = success_probability(jumps.sum(1), crashes)
    safety = stayed / (stayed + (jumps.sum(1) + crashes))
    back = walks.T.tocsr().power(-1) * REVERSE_COUNT
    made = (walks + back - back * (walks > 0)).tocoo()
    made.eliminate_zeros()
    failed = _at(_counts(abandoned, size), made.row, made.col)
    chance = success_probability(made.data, failed, safety[made.row])
    length = graph.space.between(graph.points[made.row], graph.points[made.col])

    jumps = jumps.tocoo()
    kept = _at(walks + back, jumps.row, jumps.col) == 0
    lands = (_jump_consistency(graph, jumps) * jumped[jumps.row])[kept]
    edges = np.hstack([made.coords, np.array(jumps.coords)[:, kept]])
    length = np.append(length, np.full(kept.sum(), graph.spacing)).clip(min=1e-9)
    return edges, length, np.append(chance, lands**IRREVERSIBLE_WEIGHT)


def spread_out(
    points: Array, spacing: float, limit: int, rng: np.random.Generator
) -> tuple[Array, float]:
    """Choose the indices of at most `limit` points, so that every point is near a chosen one.

    Also returns the spacing that this needed, which is at least `spacing`.
    """
    order = rng.permutation(len(points))
    while len(chosen := _cover(points, order, spacing, limit)) > limit:
        spacing *= GROWTH
    return chosen, spacing


def jumps_among(lengths: Array) -> Array:
    """A mask of the steps that are jumps, given the lengths of all steps."""
    if not len(moving := lengths[lengths > 0]):
        return lengths > 0
    return lengths > min(times * np.quantile(moving, share) for share, times in JUMPS.items())


def _jump_consistency(graph: LandmarkGraph, jumps: Any) -> Array:
    """For each edge that is a jump, the share of jumps from nearby that land near its end.

    A single landmark has too few jumps to tell a reliable portal from luck.
    """
    starts, ends, around = graph.points[jumps.row], graph.points[jumps.col], 3 * graph.spacing
    shares = np.zeros(jumps.nnz)
    for kind, near in enumerate(scipy.spatial.KDTree(starts).query_ball_point(starts, around)):
        alike = graph.space.between(ends[near], ends[[kind]]) <= around
        shares[kind] = jumps.data[near] @ alike / jumps.data[near].sum()
    return shares


def _cover(points: Array, left: Array, spacing: float, limit: int) -> Array:
    """Greedily choose each point that is not yet covered. It stops early beyond `limit`."""
    chosen = left[:0]
    while len(left) and len(chosen) <= limit:
        batch = left[: max(len(chosen), 64)]
        taken = np.ones(len(batch), bool)
        close = scipy.spatial.KDTree(points[batch]).query_pairs(spacing, output_type="ndarray")
        for first, second in close[np.argsort(close[:, 0])].tolist():
            taken[second] &= not taken[first]
        chosen, left = np.append(chosen, batch[taken]), left[len(batch) :]
        tree = scipy.spatial.KDTree(points[batch[taken]])
        left = left[np.isinf(tree.query(points[left], distance_upper_bound=spacing)[0])]
    return chosen


def _counts(pairs: Array, size: int) -> Any:
    return scipy.sparse.csr_array((np.ones(pairs.shape[1]), tuple(pairs)), (size, size))


def _at(table: Any, rows: Array, columns: Array) -> Array:
    return table[rows, columns] if len(rows) else np.zeros(0)

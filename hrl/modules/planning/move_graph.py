"""A sparse, directed graph of the moves in replay, priced by their length and their risk."""

from collections import OrderedDict
from typing import Any

import numpy as np
import scipy  # which loads its parts only when they are used

from hrl.core.spaces import Array
from hrl.core.state import State, Stateful
from hrl.roles import GoalSpace

GROWTH = 1.2
"""By how much the spacing grows while there are too many landmarks."""
JUMPS = {0.95: 5.0, 0.99: 2.0}
"""A step is a jump if it is so many times as long as one of these quantiles of all steps.

A learned space draws the two ends of a portal together, to as little as three steps apart.
"""
DOUBT = 0.05
"""Every move counts as having failed this often, so that rare ones cost more."""
WAY_BACK = 0.1
"""A move that was made n times, and never backwards, counts as made backwards this / n times."""
GRAVE = 4
"""A failure or a jump astray cannot be taken back, so its risk counts this many times."""
OFF_GRAPH = 1e4
"""The cost of each unit of distance where there is no edge. Only a cut-off goal needs that."""
KEPT_SEARCHES = 128


class MoveGraph(Stateful):
    """Landmarks, which are raw goals, and the cost of each move between two of them.

    Time and memory grow about in proportion to the number of landmarks: neighbours are found in a
    k-d tree, and shortest paths are searched for one goal at a time.
    """

    unsaved = ("_points", "_tree", "_searches")

    def __init__(self, space: GoalSpace) -> None:
        self.space, self.spacing = space, 0.0
        self.goals = np.zeros((0, space.layout.size), space.layout.dtype)
        self.visits = np.zeros(0, np.int64)
        self.edges = np.zeros((2, 0), np.int64)
        """The landmark that each move leaves, and the one that it comes to. Sorted by the first."""
        self.length, self.risk = np.zeros(0), np.zeros(0)
        """Of each move. Its risk is minus the log of the chance that it works: see `GRAVE`."""
        self.penalty = 0.0
        self._points: Any = None
        self._tree: Any = None
        self._searches: OrderedDict[int, tuple[Array, Array]] = OrderedDict()

    def __len__(self) -> int:
        return len(self.goals)

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.forget_points()

    def forget_points(self) -> None:
        """Call it when the space has changed."""
        self._points = self._tree = None
        self._searches.clear()

    @property
    def points(self) -> Array:
        if self._points is None:
            self._points = self.space.points(self.goals)
        return self._points

    def nearest(self, points: Array) -> Array:
        """The landmark that is nearest to each of N points, [N]."""
        if self._tree is None:
            self._tree = scipy.spatial.KDTree(self.points)
        return self._tree.query(points)[1]

    def lay(self, goals: Array, spacing: float) -> None:
        """Start again with these landmarks. `join` must follow."""
        self.goals, self.spacing = goals, spacing
        self.forget_points()

    def join(
        self, moves: Array, is_jump: Array, mishaps: Array, in_vain: Array, penalty: float
    ) -> None:
        """Work out the edges from N steps.

        Args:
            moves: The landmarks before and after each step, [2, N].
            is_jump: Whether each step was a jump, [N].
            mishaps: The landmark of each failure of the env.
            in_vain: The two landmarks of each move that was tried and given up, [2, M].
            penalty: What a unit of risk costs, as a distance.
        """
        size, left = len(self), moves[0] != moves[1]
        walks, jumps = (_counts(moves[:, left & x], size) for x in (~is_jump, is_jump))
        lost = jumps.sum(1) + np.bincount(mishaps, minlength=size)
        jumped = jumps.sum(1) / (lost + DOUBT)
        safety = (walks.sum(1) + DOUBT) / (walks.sum(1) + DOUBT + lost)
        back = walks.T.tocsr().power(-1) * WAY_BACK
        made = (walks + back - back * (walks > 0)).tocoo()
        made.eliminate_zeros()
        failed = _at(_counts(in_vain, size), made.row, made.col)
        chance = safety[made.row] ** GRAVE * made.data / (made.data + failed + DOUBT)
        length = self.space.between(self.points[made.row], self.points[made.col])

        jumps = jumps.tocoo()
        kept = _at(walks + back, jumps.row, jumps.col) == 0
        edges = np.hstack([made.coords, np.array(jumps.coords)[:, kept]]).astype(np.int64)
        chance = np.append(chance, (self._alike(jumps) * jumped[jumps.row])[kept] ** GRAVE)
        length = np.append(length, np.full(kept.sum(), self.spacing)).clip(min=1e-9)
        order = np.argsort(edges[0], kind="stable")
        self.edges, self.length, self.risk = edges[:, order], length[order], -np.log(chance[order])
        self.visits, self.penalty = np.bincount(moves[1], minlength=size), penalty

    def way(self, here: int, there: int, most: int) -> tuple[list[int], float]:
        """Up to `most` next landmarks on the best way, and the cost of all of that way."""
        cost, following = self._search(there)
        way = [here]
        while len(way) <= most and following[way[-1]] < len(self):
            way.append(int(following[way[-1]]))
        return way[1:], float(cost[here])

    def exits(self, here: int) -> Array:
        """The landmarks that a move leads to."""
        return self.edges[1, slice(*self.edges[0].searchsorted([here, here + 1]))]

    def flat_layout(self) -> Array:
        """Places on a page, [L, 2], that are about as far apart as the landmarks are by road."""
        roads = scipy.sparse.csr_array((self.length, tuple(self.edges)), (len(self), len(self)))
        pivots = np.arange(0, len(self), len(self) // 32 + 1)
        far = scipy.sparse.csgraph.dijkstra(roads, directed=False, indices=pivots).T
        squares = np.minimum(far, far[np.isfinite(far)].max()) ** 2
        centred = squares - squares.mean(0) - squares.mean(1, keepdims=True) + squares.mean()
        axes, sizes, _ = np.linalg.svd(centred, full_matrices=False)
        return axes[:, :2] * np.sqrt(sizes[:2] / 2)

    def _search(self, there: int) -> tuple[Array, Array]:
        """Each landmark's cost to the goal, and its next landmark. The goal itself is number L."""
        if there not in self._searches:
            size, points = len(self), self.points
            last = OFF_GRAPH * self.space.between(points, points[[there] * size]) + 1e-9
            costs = np.append(self.length + self.penalty * self.risk, last)
            to, start = np.hstack([self.edges[::-1], [np.full(size, size), np.arange(size)]])
            backwards = scipy.sparse.csr_array((costs, (to, start)), (size + 1, size + 1))
            self._searches[there] = scipy.sparse.csgraph.dijkstra(backwards, True, size, True)
            if len(self._searches) > KEPT_SEARCHES:
                self._searches.popitem(last=False)
        self._searches.move_to_end(there)
        return self._searches[there]

    def _alike(self, jumps: Any) -> Array:
        """For each kind of jump, the share of all from around its start that end around its end.

        One landmark has too few jumps to tell luck from a rule.
        """
        starts, ends, around = self.points[jumps.row], self.points[jumps.col], 3 * self.spacing
        shares = np.zeros(jumps.nnz)
        for kind, near in enumerate(scipy.spatial.KDTree(starts).query_ball_point(starts, around)):
            alike = self.space.between(ends[near], ends[[kind]]) <= around
            shares[kind] = jumps.data[near] @ alike / jumps.data[near].sum()
        return shares


def spread_out(
    points: Array, spacing: float, limit: int, rng: np.random.Generator
) -> tuple[Array, float]:
    """The indices of at most `limit` points, with one within a spacing of every point.

    Also returns that spacing, which is `spacing` or more.
    """
    order = rng.permutation(len(points))
    while len(chosen := _cover(points, order, spacing, limit)) > limit:
        spacing *= GROWTH
    return chosen, spacing


def jumps_among(lengths: Array) -> Array:
    """Which steps, of these lengths, are jumps."""
    if not len(moving := lengths[lengths > 0]):
        return lengths > 0
    return lengths > min(times * np.quantile(moving, share) for share, times in JUMPS.items())


def _cover(points: Array, left: Array, spacing: float, limit: int) -> Array:
    """Takes each point in turn that is not yet covered, and gives up past `limit`."""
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

"""The graph of `latent-planner`: sparse, directed moves that are priced by length and risk."""

from collections import OrderedDict
from typing import Any

import numpy as np
import scipy  # which loads its parts only when they are used

from hrl.core.spaces import Array
from hrl.core.state import State, Stateful
from hrl.modules.planning.risk import FAILURE_PSEUDOCOUNT, IRREVERSIBLE_WEIGHT, success_probability
from hrl.roles import GoalSpace

GROWTH = 1.2
"""The factor by which the spacing grows while there are too many landmarks."""
JUMPS = {0.95: 5.0, 0.99: 2.0}
"""A step is a jump if it is longer than one of these quantiles of all steps, times its factor.

A learned space pulls the two ends of a portal together, to as little as three steps apart.
"""
REVERSE_COUNT = 0.1
"""A move that was made n times, and never in reverse, counts as reversed this / n times."""
OFF_GRAPH_COST = 1e4
"""The cost of a unit of distance off the graph. It matters only for an unreachable goal."""
CACHED_SEARCHES = 128


class MoveGraph(Stateful):
    """Landmarks, which are raw goals, and the cost of each move between two of them.

    Time and memory grow roughly linearly with the number of landmarks. Neighbours are found with a
    k-d tree, and shortest paths are computed for one goal at a time.
    """

    unsaved = ("_points", "_tree", "_searches")

    def __init__(self, space: GoalSpace) -> None:
        self.space, self.spacing = space, 0.0
        self.goals = np.zeros((0, space.layout.size), space.layout.dtype)
        self.visits = np.zeros(0, np.int64)
        self.edges = np.zeros((2, 0), np.int64)
        """The start and end landmark of each move, [2, moves], sorted by the start."""
        self.length, self.risk = np.zeros(0), np.zeros(0)
        """Each move's length, and its risk: minus the log of the probability that it works."""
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
        """Clear the cached embeddings and paths. Call it when the goal space has changed."""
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
        """Replace the landmarks. `join` must be called next."""
        self.goals, self.spacing = goals, spacing
        self.forget_points()

    def join(
        self, moves: Array, is_jump: Array, failures: Array, abandoned: Array, penalty: float
    ) -> None:
        """Compute the edges from N stored steps.

        Args:
            moves: The landmarks before and after each step, [2, N].
            is_jump: Whether each step was a jump, [N].
            failures: The landmark at which each failure of the env happened.
            abandoned: The two landmarks of each move that was tried and given up, [2, M].
            penalty: The cost of a unit of risk, as a distance.
        """
        size, left = len(self), moves[0] != moves[1]
        walks, jumps = (_counts(moves[:, left & x], size) for x in (~is_jump, is_jump))
        crashes = np.bincount(failures, minlength=size)
        jumped, stayed = (
            success_probability(jumps.sum(1), crashes),
            walks.sum(1) + FAILURE_PSEUDOCOUNT,
        )
        safety = stayed / (stayed + (jumps.sum(1) + crashes))
        back = walks.T.tocsr().power(-1) * REVERSE_COUNT
        made = (walks + back - back * (walks > 0)).tocoo()
        made.eliminate_zeros()
        failed = _at(_counts(abandoned, size), made.row, made.col)
        chance = success_probability(made.data, failed, safety[made.row])
        length = self.space.between(self.points[made.row], self.points[made.col])

        jumps = jumps.tocoo()
        kept = _at(walks + back, jumps.row, jumps.col) == 0
        edges = np.hstack([made.coords, np.array(jumps.coords)[:, kept]]).astype(np.int64)
        lands = (self._jump_consistency(jumps) * jumped[jumps.row])[kept]
        chance = np.append(chance, lands**IRREVERSIBLE_WEIGHT)
        length = np.append(length, np.full(kept.sum(), self.spacing)).clip(min=1e-9)
        order = np.argsort(edges[0], kind="stable")
        self.edges, self.length, self.risk = edges[:, order], length[order], -np.log(chance[order])
        self.visits, self.penalty = np.bincount(moves[1], minlength=size), penalty

    def path(self, here: int, end: int, limit: int) -> tuple[list[int], float]:
        """Return up to `limit` next landmarks on the cheapest path, and the whole path's cost."""
        cost, following = self._search(end)
        path = [here]
        while len(path) <= limit and following[path[-1]] < len(self):
            path.append(int(following[path[-1]]))
        return path[1:], float(cost[here])

    def exits(self, here: int) -> Array:
        """The landmarks that are one move away from `here`."""
        return self.edges[1, slice(*self.edges[0].searchsorted([here, here + 1]))]

    def flat_layout(self) -> Array:
        """Coordinates [L, 2] for a picture, by multidimensional scaling of path lengths."""
        graph = scipy.sparse.csr_array((self.length, tuple(self.edges)), (len(self), len(self)))
        pivots = np.arange(0, len(self), len(self) // 32 + 1)
        far = scipy.sparse.csgraph.dijkstra(graph, directed=False, indices=pivots).T
        squares = np.minimum(far, far[np.isfinite(far)].max()) ** 2
        centred = squares - squares.mean(0) - squares.mean(1, keepdims=True) + squares.mean()
        axes, sizes, _ = np.linalg.svd(centred, full_matrices=False)
        return axes[:, :2] * np.sqrt(sizes[:2] / 2)

    def _search(self, end: int) -> tuple[Array, Array]:
        """Each landmark's cost to `end`, and its next landmark. Node L is the path's end."""
        if end not in self._searches:
            size, points = len(self), self.points
            last = OFF_GRAPH_COST * self.space.between(points, points[[end] * size]) + 1e-9
            costs = np.append(self.length + self.penalty * self.risk, last)
            to, start = np.hstack([self.edges[::-1], [np.full(size, size), np.arange(size)]])
            backwards = scipy.sparse.csr_array((costs, (to, start)), (size + 1, size + 1))
            self._searches[end] = scipy.sparse.csgraph.dijkstra(backwards, True, size, True)
            if len(self._searches) > CACHED_SEARCHES:
                self._searches.popitem(last=False)
        self._searches.move_to_end(end)
        return self._searches[end]

    def _jump_consistency(self, jumps: Any) -> Array:
        """For each edge that is a jump, the share of jumps from nearby that land near its end.

        A single landmark has too few jumps to tell a reliable portal from luck.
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

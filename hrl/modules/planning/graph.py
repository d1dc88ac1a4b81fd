"""The landmark graph: places, the cost of the moves between them, and the cheapest paths."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy  # which loads its parts only when they are used

from hrl.core.spaces import Array
from hrl.core.state import State, Stateful
from hrl.modules.planning.risk import discount_for
from hrl.roles import GoalSpace

CACHED_LANDMARKS = 2**22
"""Searches are cached until their number times the number of landmarks exceeds this."""
Moves = tuple[tuple[int, int], ...]


class LandmarkGraph(Stateful):
    """Landmarks, which are raw goals, and directed moves that cost `length + penalty * risk`.

    Time and memory grow roughly linearly with the number of landmarks, since paths are computed for
    one end at a time. If it is `indexed`, the embedded landmarks are kept in a k-d tree until
    `forget_points` is called. Otherwise they are embedded whenever they are used.
    """

    unsaved = ("indexed", "_tree", "_rows", "_tables")

    def __init__(self, space: GoalSpace, indexed: bool = False) -> None:
        self.space, self.indexed, self.spacing = space, indexed, 0.0
        self.goals = np.zeros((0, space.layout.size), space.layout.dtype)
        self.generation = 0
        """The number of times that the landmarks' indices have changed their meaning."""
        self.edges = np.zeros((2, 0), np.int64)
        """The start and end landmark of each move, [2, moves], sorted by the start."""
        self.length, self.risk = np.zeros(0), np.zeros(0)
        """Each move's length, and its risk: minus the log of the probability that it works."""
        self.penalty = 0.0
        self._tree: Any = None
        self._rows: dict[Any, int] = {}
        self._tables: list[Any] = [None, None]

    def __len__(self) -> int:
        return len(self.goals)

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._tree, self._rows = None, {}

    def forget_points(self) -> None:
        """Clear the cached embeddings. Call it when the goal space has changed."""
        self._tree = None

    @property
    def points(self) -> Array:
        """The embedded landmarks, [L, size]."""
        return self._index().data if self.indexed else self.space.points(self.goals)

    def nearest(self, points: Array) -> Array:
        """The landmark that is nearest to each of N points, [N]."""
        if self.indexed:
            return self._index().query(points)[1]
        return self.space.nearest(points, self.points)[0]

    def lay(self, goals: Array, spacing: float) -> None:
        """Replace the landmarks. `join` must be called next."""
        self.generation += not np.array_equal(goals[: len(self)], self.goals)
        self.goals, self.spacing, self._tree = goals, spacing, None

    def join(self, edges: Array, length: Array, chance: Array, penalty: float) -> None:
        """Replace the moves, [2, M], given each one's length and probability of working, [M]."""
        order = np.argsort(edges[0], kind="stable")
        self.edges, self.length = edges[:, order].astype(np.int64), length[order]
        self.risk, self.penalty, self._rows = -np.log(chance[order]), penalty, {}

    def exits(self, here: int) -> Array:
        """The landmarks that are one move away from `here`."""
        return self.edges[1, slice(*self.edges[0].searchsorted([here, here + 1]))]

    def reachable(self, here: int) -> Array:
        """Whether there is a path from `here` to each landmark, [L]."""
        costs, _, (row,) = self.searches([here], forwards=True)
        return np.isfinite(costs[row])

    def ends(self, position: Array, target: Array) -> tuple[Array, Array]:
        """The first and the last landmark of each of N paths between two goals. Both are [N].

        The first is the nearest to `position`. The last is the reachable one nearest to `target`.
        """
        points = self.space.points(np.concatenate([position, target]))
        here, end = self.nearest(points).reshape(2, -1)
        costs, _, rows = self.searches(end.tolist())
        for n in np.isinf(costs[rows, here]).nonzero()[0]:
            gaps = self.space.pairwise(points[[len(here) + n]], self.points)[0]
            end[n] = np.where(self.reachable(here[n]), gaps, np.inf).argmin()
        return here, end

    def costs(self, end: int) -> Array:
        """The cost of the cheapest path from each landmark to `end`, or infinity, [L]."""
        costs, _, (row,) = self.searches([end])
        return costs[row].copy()

    def path(self, here: int, end: int, limit: int, failed: Moves = ()) -> list[int]:
        """Up to `limit` landmarks that follow `here` on the cheapest path to `end`."""
        (_, following, (row,)), path = self.searches([end], {0: failed}), [here]
        while len(path) <= limit and following[row, path[-1]] >= 0:
            path.append(int(following[row, path[-1]]))
        return path[1:]

    def searches(
        self, ends: list[int], failed: Mapping[int, Moves] = {}, forwards: bool = False
    ) -> tuple[Array, Array, Array]:
        """Find the cheapest paths to each of N `ends` or, with `forwards`, from them.

        Returns two tables, [searches, L], and each end's row in them, [N]. The first has each
        landmark's cost, or infinity. The second has its neighbour on the path, or a number below 0.

        `failed` has moves by the index of an end, which add to the risk. Each counts against all
        moves from its start to its end or to a neighbour of its end, since one obstacle is likely
        to block them all.
        """
        if len(self._rows) * len(self) > CACHED_LANDMARKS:
            self._rows = {}
        keys: list[Any] = [(x, "forwards") for x in ends] if forwards else list(ends)
        for n, moves in failed.items():
            keys[n] = (ends[n], moves) if moves else ends[n]
            self._add_searches({keys[n]: ends[n]}, moves, forwards)
        self._add_searches(dict(zip(keys, ends, strict=True)), (), forwards)
        return self._tables[0], self._tables[1], np.array([*map(self._rows.get, keys)])

    def flat_layout(self) -> Array:
        """Coordinates [L, 2] for a picture, by multidimensional scaling of path lengths."""
        graph = scipy.sparse.csr_array((self.length, tuple(self.edges)), (len(self), len(self)))
        pivots = np.arange(0, len(self), len(self) // 32 + 1)
        far = scipy.sparse.csgraph.dijkstra(graph, directed=False, indices=pivots).T
        squares = np.minimum(far, far[np.isfinite(far)].max()) ** 2
        centred = squares - squares.mean(0) - squares.mean(1, keepdims=True) + squares.mean()
        axes, sizes, _ = np.linalg.svd(centred, full_matrices=False)
        return axes[:, :2] * np.sqrt(sizes[:2] / 2)

    def _index(self) -> Any:
        if self._tree is None:
            self._tree = scipy.spatial.KDTree(self.space.points(self.goals))
        return self._tree

    def _add_searches(self, roots: dict[Any, int], failed: Moves, forwards: bool) -> None:
        """Search from those of the `roots` whose keys have no row in the tables yet."""
        if not (roots := {key: x for key, x in roots.items() if key not in self._rows}):
            return
        (start, end), repeats = self.edges, np.zeros(len(self.risk))
        for a, b in failed:
            repeats += (start == a) & np.isin(end, [b, *self.exits(b)])
        costs = self.length + self.penalty * (self.risk - np.log(discount_for(repeats)))
        pairs = (start, end) if forwards else (end, start)
        table = scipy.sparse.csr_array((costs, pairs), (len(self), len(self)))
        first, last = len(self._rows), len(self._rows) + len(roots)
        self._rows |= zip(roots, range(first, last), strict=True)
        for i, found in enumerate(
            scipy.sparse.csgraph.dijkstra(table, True, [*roots.values()], True)
        ):
            if not first or len(self._tables[i]) < last:
                self._tables[i] = np.resize(
                    self._tables[i] if first else found, (2 * last, len(self))
                )
            self._tables[i][first:last] = found

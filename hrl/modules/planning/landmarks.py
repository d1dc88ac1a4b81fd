"""A bounded graph of places that were visited, and shortest paths in it."""

import numpy as np
import scipy  # which loads its parts only when they are used

from hrl.core.batch import Observation, concatenate
from hrl.core.spaces import Array
from hrl.core.state import Stateful

GROWTH = 1.25
"""By how much the spacing grows when landmarks are merged."""
MANY = 1000
"""From this many points on, a tree is worth building."""


def pairwise(points: Array, others: Array) -> Array:
    return scipy.spatial.distance.cdist(points, others)


def nearest(points: Array, among: Array) -> tuple[Array, Array]:
    """For each point, the index of the nearest one `among` others, and its distance."""
    if len(points) >= MANY:
        return scipy.spatial.KDTree(among).query(points)[::-1]
    distances = pairwise(points, among)
    index = distances.argmin(1)
    return index, distances[np.arange(len(points)), index]


class Landmarks(Stateful):
    """Observations whose achieved goals lie at least `spacing` apart, and the moves between them.

    When there are too many, the spacing grows and neighbours merge, so no region is forgotten.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.spacing = 0.0
        self.seen: dict[str, Array] = {}
        self.visits = np.zeros(0, np.int64)
        self.travelled = np.zeros((0, 0), bool)
        self.failures = np.zeros((0, 0), np.int32)
        """How often in a row each move was tried in vain."""

    def __len__(self) -> int:
        return len(self.visits)

    @property
    def observations(self) -> Observation:
        return Observation(**self.seen)

    @property
    def points(self) -> Array:
        return self.seen["achieved_goal"]

    def walk(self, start: Observation, end: Observation, spacing: float) -> None:
        """Take in some moves. Landmarks are to be `spacing` apart, or as near to it as fits."""
        if spacing > GROWTH * self.spacing:
            self._merge(spacing)
        both = concatenate([start, end])
        index = self._cover(both)
        a, b = index[: len(start)], index[len(start) :]
        np.add.at(self.visits, b, 1)
        self.travelled[a, b] = True
        self.failures[a, b] = 0
        while len(self) > self.limit:
            gaps = pairwise(self.points, self.points)
            self._merge(GROWTH * max(self.spacing, float(gaps[gaps > 0].min())))

    def fail(self, start: Array, end: Array) -> None:
        """Count a failure for the moves between the landmarks at these points."""
        np.add.at(self.failures, (nearest(start, self.points)[0], nearest(end, self.points)[0]), 1)

    def _cover(self, observations: Observation) -> Array:
        """The nearest landmark of each, after those that are far from all became landmarks."""
        points = observations.achieved_goal
        if not len(self):
            self._append(observations[:1])
        index, gap = nearest(points, self.points)
        while gap.max() > self.spacing:
            self._append(observations[[gap.argmax()]])
            new = pairwise(points, self.points[-1:])[:, 0]
            index, gap = np.where(new < gap, len(self) - 1, index), np.minimum(new, gap)
        return index

    def _append(self, observation: Observation) -> None:
        new = {name: array.copy() for name, array in vars(observation).items()}
        self.seen = concatenate([self.seen, new]) if len(self) else new
        self.visits = np.append(self.visits, 0)
        self.travelled = np.pad(self.travelled, (0, 1))
        self.failures = np.pad(self.failures, (0, 1))

    def _merge(self, spacing: float) -> None:
        self.spacing = spacing
        if not len(self):
            return
        close = pairwise(self.points, self.points) <= spacing
        keep = np.zeros(len(self), bool)
        for i in range(len(self)):
            keep[i] = not close[i, keep].any()
        home, count = nearest(self.points, self.points[keep])[0], int(keep.sum())
        a, b = np.nonzero(self.travelled)
        self.travelled = np.zeros((count, count), bool)
        self.travelled[home[a], home[b]] = True
        self.failures = self.failures[np.ix_(keep, keep)]
        self.visits = np.bincount(home, self.visits, count).astype(np.int64)
        self.seen = vars(self.observations[keep])


class Routes(Stateful):
    """Shortest paths between landmarks, as they were when `plan` was last called."""

    def __init__(self, size: int) -> None:
        self.points, self.spacing = np.zeros((0, size), np.float32), 0.0
        self.cost = np.zeros((0, 0), np.float32)
        """From each landmark to each: infinite where there is no way."""
        self.next = np.zeros((0, 0), np.int16)
        """From each landmark, the next one on the way to each."""

    def plan(self, points: Array, edges: Array) -> None:
        """`edges[i, j]` is the cost of going straight from i to j, or 0 where there is no edge."""
        # On the reversed graph, the landmark before i on the way from j is the one after i to j.
        graph = scipy.sparse.csr_array(edges.T)
        cost, before = scipy.sparse.csgraph.dijkstra(graph, return_predecessors=True)
        stay = np.arange(len(points))[:, None]
        self.points = points.copy()
        self.cost = cost.T.astype(np.float32)
        self.next = np.where(before.T < 0, stay, before.T).astype(np.int16)

    def ends(self, position: Array, goal: Array) -> tuple[Array, Array]:
        """The nearest landmark, and of those that it leads to, the nearest to the goal."""
        here = nearest(position, self.points)[0]
        gaps = np.where(np.isfinite(self.cost[here]), pairwise(goal, self.points), np.inf)
        return here, gaps.argmin(1)

    def path(self, here: int, there: int) -> list[int]:
        path = [here]
        while (following := int(self.next[path[-1], there])) != path[-1]:
            path.append(following)
        return path

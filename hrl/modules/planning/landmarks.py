"""How `planner` finds its landmarks and moves: by counting them online, with no replay."""

import numpy as np

from hrl.core.batch import Observation, concatenate
from hrl.core.spaces import Array
from hrl.core.state import Stateful
from hrl.roles import GoalSpace

GROWTH = 1.25
"""The factor by which the spacing grows when landmarks are merged."""


class Landmarks(Stateful):
    """Observations whose achieved goals lie at least `spacing` apart, and the moves between them.

    Only raw observations are kept, and `space` embeds them whenever distances are needed. When
    there are more than `limit`, the spacing grows and neighbours merge, so no region is forgotten.
    """

    def __init__(self, limit: int, space: GoalSpace) -> None:
        self.limit, self.space = limit, space
        self.spacing = 0.0
        self.seen: dict[str, Array] = {}
        self.visits: Array = np.zeros(0, np.int64)
        self.travelled = np.zeros((0, 0), np.int32)
        """The number of times that the agent has gone straight from landmark i to landmark j."""
        self.failures: Array = np.zeros((0, 0), np.int32)
        """The number of consecutive failures of each move."""
        self.stalls: Array = np.zeros(0, np.int64)
        """The total number of failed moves from each landmark."""

    def __len__(self) -> int:
        return len(self.visits)

    @property
    def observations(self) -> Observation:
        return Observation(**self.seen)

    @property
    def points(self) -> Array:
        """The landmarks' achieved goals, not embedded, [L, goal]."""
        return self.seen["achieved_goal"]

    @property
    def departures(self) -> Array:
        """The number of moves from each landmark to another, [L]."""
        return self.travelled.sum(1) - self.travelled.diagonal()

    def gaps(self) -> Array:
        """The distance between each pair of landmarks, [L, L]."""
        points = self.space.points(self.points)
        gaps = self.space.pairwise(points, points).clip(min=1e-12)  # 0 would mean no edge
        np.fill_diagonal(gaps, 0)
        return gaps

    def nearest(self, goals: Array) -> tuple[Array, Array]:
        """The index of the landmark that is nearest to each goal, and its distance. Both [N]."""
        return self.space.nearest(self.space.points(goals), self.space.points(self.points))

    def walk(self, start: Observation, end: Observation, spacing: float) -> None:
        """Count N moves. A place farther than `spacing` from all landmarks becomes one.

        If new or merged landmarks change the one that the agent is at, the old one is joined to the
        new one. An unbroken trajectory therefore always gives a connected graph.
        """
        left, known = np.zeros(len(start), np.int64), np.zeros(len(start), bool)
        if len(self):
            left, gap = self.nearest(start.achieved_goal)
            known = gap <= self.spacing
        if spacing > GROWTH * self.spacing:
            left[known] = self._merge(spacing)[left[known]]
        a, b = np.split(self._cover(concatenate([start, end])), 2)
        np.add.at(self.visits, b, 1)
        np.add.at(self.travelled, (np.append(left[known], a), np.append(a[known], b)), 1)
        self.failures[a, b] = 0
        while len(self) > self.limit:
            gaps = self.gaps()
            left = self._merge(GROWTH * max(self.spacing, gaps[gaps > 0].min()))[b]
            b = self._cover(end)
            np.add.at(self.travelled, (left, b), 1)

    def fail(self, start: Array, end: Array, lasting: bool = True) -> None:
        """Count a failure of each move between the landmarks nearest to these goals, [N, goal].

        If it is `lasting`, it is added to `stalls` too.
        """
        np.add.at(self.failures, (left := self.nearest(start)[0], self.nearest(end)[0]), 1)
        np.add.at(self.stalls, left, lasting)

    def _cover(self, observations: Observation) -> Array:
        """Add landmarks until each observation is near one. Returns the nearest for each."""
        if not len(self):
            self._append(observations[:1])
        points = self.space.points(observations.achieved_goal)
        index, gap = self.space.nearest(points, self.space.points(self.points))
        new: list[int] = []
        while gap[farthest := int(gap.argmax())] > self.spacing:
            to_it = self.space.pairwise(points, points[[farthest]])[:, 0]
            to_it[farthest] = 0  # a learned distance need not be 0 from a point to itself
            index, gap = np.where(to_it < gap, len(self) + len(new), index), np.minimum(to_it, gap)
            new.append(farthest)
        if new:
            self._append(observations[new])
        return index

    def _append(self, observations: Observation) -> None:
        new = {name: array.copy() for name, array in vars(observations).items()}
        self.seen = concatenate([self.seen, new]) if len(self) else new
        for name in ("visits", "travelled", "failures", "stalls"):
            setattr(self, name, np.pad(getattr(self, name), (0, len(observations))))

    def _merge(self, spacing: float) -> Array:
        """Keep only landmarks that are `spacing` apart. Returns the new index of each old one."""
        self.spacing = float(spacing)
        if not len(self):
            return np.zeros(0, np.int64)
        gaps, keep = self.gaps(), np.zeros(len(self), bool)
        for i in range(len(self)):
            keep[i] = not (gaps[i, keep] <= spacing).any()
        new_index, count = gaps[:, keep].argmin(1), int(keep.sum())
        a, b = np.nonzero(self.travelled)
        times, self.travelled = self.travelled[a, b], np.zeros((count, count), np.int32)
        np.add.at(self.travelled, (new_index[a], new_index[b]), times)
        self.failures, self.stalls = self.failures[np.ix_(keep, keep)], self.stalls[keep]
        self.visits = np.bincount(new_index, self.visits, count).astype(np.int64)
        self.seen = vars(self.observations[keep])
        return new_index

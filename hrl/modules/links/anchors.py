"""A sample of past transitions, which maps points of a goal space back to real observations."""

import numpy as np

from hrl.core.spaces import Array
from hrl.core.state import Stateful
from hrl.roles import GoalSpace


class Anchors(Stateful):
    """A reservoir sample of up to `limit` transitions, each as a raw start goal and end goal."""

    def __init__(self, limit: int, space: GoalSpace) -> None:
        self.limit, self.space, self.added = limit, space, 0
        self.start = np.zeros((0, space.layout.size), space.layout.dtype)
        self.end, self.duration = self.start.copy(), np.zeros(0, np.int64)
        self.pace = self.extent = 0.0
        """At the last `embed`: the longest distance in one env step, and the rough diameter."""

    def __len__(self) -> int:
        return len(self.duration)

    def add(self, start: Array, end: Array, duration: Array, rng: np.random.Generator) -> None:
        """Offer N transitions. `start` and `end` are [N, goal], and `duration` [N] is env steps."""
        free = min(self.limit - len(self), len(duration))
        slots = rng.integers(self.added + 1 + np.arange(free, len(duration)))
        taken = slots < self.limit
        for name, new in {"start": start, "end": end, "duration": duration}.items():
            if free:
                setattr(self, name, np.concatenate([getattr(self, name), new[:free]]))
            getattr(self, name)[slots[taken]] = new[free:][taken]
        self.added += len(duration)

    def embed(self) -> tuple[Array, Array]:
        """Return the current embeddings of the starts and ends, and update `pace` and `extent`."""
        space = self.space
        start, end = space.points(self.start), space.points(self.end)
        self.pace = float((space.between(start, end) / self.duration).max())
        outermost = space.pairwise(start[:1], end).argmax()
        self.extent = float(space.pairwise(start, end[[outermost]]).max())
        return start, end

    def nearest(self, points: Array) -> Array:
        """For each point, the stored goal whose embedding is nearest to it, [N, goal]."""
        return self.end[self.space.nearest(points, self.space.points(self.end))[0]]

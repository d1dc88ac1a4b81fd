"""The events that were found in experience, and what is known of each kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy  # which loads its parts only when they are used

from hrl.core.spaces import Array
from hrl.core.state import State, Stateful
from hrl.modules.events.segments import Segments, Trajectories


class Events(Stateful):
    """E events of up to K kinds, over goals of G entries. A kind that is not in use has no mask.

    Goals are compared in *scaled* units, in which every entry's tolerance is 1. Entries that are
    not part of the world have an infinite tolerance, and so a scaled value of 0.
    """

    unsaved = ("_trees",)

    def __init__(self, size: int, kinds: int) -> None:
        self.tolerance = np.full(size, np.inf, np.float32)
        """The change of each entry that matters, [G]."""
        self.still = np.full(size, np.inf, np.float32)
        """The largest change of each entry in a step that counts as standing still, [G]."""
        self.center = np.zeros(size)
        """The middle of each entry's range, [G]."""
        self.wanted = np.zeros(size, bool)
        """The entries that a goal asks for, [G]. The task may ignore others, such as a lock."""
        self.settling = np.zeros(size, np.float32)
        """How far each entry moves by itself when an episode begins, as a block falls, [G]."""
        self.masks = np.zeros((kinds, size), bool)
        """The entries that each kind of event moves, [K, G]."""
        self.duration, self.slow_duration = np.zeros((2, kinds), np.int64)
        """The median and the 0.9 quantile of each kind's steps in the dataset, or 0, each [K]."""
        self.kind = np.zeros(0, np.int64)
        """The kind of each event, [E]."""
        self.before, self.after = np.zeros((2, 0, size), np.float32)
        """The scaled world before and after each event, each [E, G]."""
        self._trees: dict[int, Any] = {}

    def __len__(self) -> int:
        return len(self.kind)

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._trees = {}

    def emptied(self) -> "Events":
        """A table with the same scales, and no events."""
        new = Events(*self.masks.shape[::-1])
        for name in ("tolerance", "still", "center", "wanted", "settling"):
            setattr(new, name, getattr(self, name))
        return new

    def fill(self, steps: Trajectories, found: Segments, is_recorded: Array) -> None:
        """Take in the events found in `steps`. `is_recorded` marks those of a dataset, [E]."""
        self.masks, self.kind, self._trees = found.masks, found.kind, {}
        self.before = self.scaled(steps.before[found.first])
        self.after = self.scaled(steps.after[found.last])
        lengths, usual = found.last + 1 - found.lead, np.zeros((2, len(self.masks)), np.int64)
        for kind in np.unique(self.kind[is_recorded]):
            usual[:, kind] = np.quantile(lengths[is_recorded & (self.kind == kind)], [0.5, 0.9])
        self.duration, self.slow_duration = usual

    @property
    def counts(self) -> Array:
        """The number of events of each kind, [K]."""
        return np.bincount(self.kind, minlength=len(self.masks))

    @property
    def kinds(self) -> Array:
        """The kinds that are in use."""
        return np.flatnonzero(self.masks.any(1))

    def scaled(self, goals: Array) -> Array:
        return ((goals - self.center) / self.tolerance).astype(np.float32)

    def unscaled(self, points: Array, others: Array) -> Array:
        """Scaled points as goals. The entries that are not part of the world come from `others`."""
        is_world = np.isfinite(self.tolerance)
        goals = points * np.where(is_world, self.tolerance, 0) + self.center
        return np.where(is_world, goals, others).astype(others.dtype)

    def flips(self, kind: int) -> bool:
        """Whether nearly all events of a kind flip each of their entries between its two values."""
        before, after = (
            x[self.kind == kind][:, self.masks[kind]] for x in (self.before, self.after)
        )
        return bool((np.abs(before + after) < 0.1).all(1).mean() > 0.9)  # the center is at 0

    def most_alike(self, kind: int, points: Array, count: int) -> Array:
        """The events of a kind whose entries began nearest to those of N scaled `points`.

        Returns their indices, [N, at most `count`].
        """
        own, mask = np.flatnonzero(self.kind == kind), self.masks[kind]
        if kind not in self._trees:
            self._trees[kind] = scipy.spatial.KDTree(self.before[own][:, mask])
        ranks = [*range(1, min(count, len(own)) + 1)]
        return own[self._trees[kind].query(points[:, mask], ranks)[1]]

    def name(self, kind: int, entry_names: Sequence[str] | None = None) -> str:
        """A kind's name, from the names of its entries or else from their indices."""
        entries = np.flatnonzero(self.masks[kind])
        if entry_names is not None and len(entry_names) == self.masks.shape[1]:
            return ", ".join(dict.fromkeys(str(entry_names[x]) for x in entries.tolist()))
        runs = np.split(entries, np.flatnonzero(np.diff(entries) > 1) + 1)
        parts = [f"{x[0]}-{x[-1]}" if len(x) > 1 else str(*x) for x in runs]
        return f"{'entry' if len(entries) == 1 else 'entries'} {', '.join(parts)}"

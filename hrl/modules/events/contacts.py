"""Where the agent's body is when each kind of event begins."""

import numpy as np

from hrl.core.spaces import Array
from hrl.core.state import Stateful
from hrl.modules.events.segments import Line, best_line

MIN_FOR_LINE = 6
"""With fewer events of a kind, its contact is taken not to depend on where the object is."""
MIN_VARIANCE, MAX_VARIANCE = 0.005, 0.1
"""A body entry is part of a contact if little of its variance is left there. These are shares."""


class Contacts(Stateful):
    """For each kind of event, the values that some entries of the body have when it begins.

    Each value is a constant, as for a button, or follows an entry of the object, as for a block.
    """

    def __init__(self, kinds: int, slots: int) -> None:
        self.columns = np.zeros((2, kinds, slots), np.int64)
        """For each slot: the entry of the state, and that of the achieved goal which it follows."""
        self.lines = np.zeros((3, kinds, slots))
        """For each slot: the gain, the offset, and 1 over the spread. All are 0 if it is unused."""

    def fit(self, kind: int, state: Array, world: Array, entries: Array, variance: Array) -> None:
        """Fit one kind, from the states [E, S] and achieved goals [E, G] at its events' starts.

        `entries` are those of the object that vary. `variance`, [S], is that of all states for the
        body's entries, and 0 for the others.
        """
        self.lines[:, kind], slot = 0, 0
        for index in np.flatnonzero(variance):
            values, usual = state[:, index], np.ones(len(state), bool)
            for _ in range(2):  # the second fit leaves out the worst fifth, such as knocks
                line = best_line(world[usual][:, entries], values[usual])
                if len(state) < MIN_FOR_LINE or line.r_squared < 0.3:
                    line = Line(offset=values[usual].mean())
                column = entries[line.column] if line.gain else 0
                errors = np.square(line.gain * world[:, column] + line.offset - values)
                usual = errors <= np.quantile(errors, 0.8)
            if errors[usual].mean() < MAX_VARIANCE * variance[index] and slot < self.lines.shape[2]:
                spread = np.sqrt(errors[usual].mean() + MIN_VARIANCE * variance[index])
                self.columns[:, kind, slot] = index, column
                self.lines[:, kind, slot], slot = (line.gain, line.offset, 1 / spread), slot + 1

    def offsets(self, kind: Array, state: Array, world: Array) -> Array:
        """The way from each of N states to its kind's contact, in spreads, [N, slots]."""
        (own, followed), (gains, offsets, scales) = self.columns[:, kind], self.lines[:, kind]
        places = np.take_along_axis(world, followed, 1) * gains + offsets
        return (places - np.take_along_axis(state, own, 1)) * scales

"""Finding the ends of episodes in a table of steps, and whether each terminates or is cut."""

from dataclasses import dataclass

import numpy as np

from hrl.core.errors import InputError
from hrl.core.spaces import Array
from hrl.data.dataset import Columns, Location, count_steps

SPELLINGS = {
    "terminated": "terminateds termination terminations is_terminal is_terminated",
    "terminals": "terminal",
    "timeouts": "timeout time_out time_outs timed_out truncated truncateds truncation truncations "
    "is_truncated timelimit.truncated",
    "dones": "done dones_float is_done episode_end",
    "starts": "episode_start episode_starts is_first",
    "is_last": "",
    "valids": "",
    "masks": "not_done not_dones",
    "discounts": "discount",
}
"""Each flag, and its other names.

`terminated` is Gymnasium's flag and is always trusted. `terminals` is D4RL's and OGBench's, and its
meaning depends on the other arrays. `dones` marks any end. A row with `is_last`, or with `valids`
0, holds only an episode's last observation. Values do not bootstrap where `masks` or `discounts`
is 0.
"""


@dataclass
class EpisodeEnds:
    """What a table's flags mean. Each array is boolean, [rows]."""

    terminal: Array
    """The episode terminates at this row."""
    cut: Array
    """The episode ends at this row. Unless the row is also terminal, values bootstrap."""
    observation_only: Array
    """The row is no step, and only holds an episode's last observation."""
    solved: Array | None = None
    """The task is solved at this row, although the episode may continue."""

    @property
    def last(self) -> Array:
        return self.terminal | self.cut | self.observation_only


class Flags(dict[str, Array]):
    """The validated flags of a table, by their usual names, each [rows]."""

    def __init__(self, columns: Columns, name: str) -> None:
        super().__init__({k: np.asarray(columns[k][:]).ravel() for k in SPELLINGS if k in columns})
        self.rows = count_steps(columns)
        for key, values in self.items():
            if len(values) != self.rows:
                raise InputError(f"{name}: `{key}` must have one number for each step.")
        where = location_in_table(name, self.any("terminated", "terminals", "timeouts", "dones"))
        for key, values in self.items():
            if key in ("masks", "discounts"):
                where.reject(key, ~((values >= 0) & (values <= 1)), "must be from 0 to 1.")
            else:
                where.reject(key, (values != 0) & (values != 1), "must be 0 or 1.")
        if "dones" in self:
            unmarked = self.any("terminated", "terminals") & (self["dones"] == 0)
            where.reject("dones", unmarked, "is not set on a terminal step. Make the flags agree.")
        if "valids" in self and "terminals" in self:
            unmarked = (self["valids"] == 0) & (self["terminals"] == 0)
            where.reject("valids", unmarked, "is 0 inside an episode. Remove such rows.")

    def any(self, *keys: str, value: int = 1) -> Array:
        """Return the rows at which any of these flags has `value`. Missing flags are ignored."""
        found = [self[key] == value for key in keys if key in self]
        return np.logical_or.reduce([np.zeros(self.rows, bool), *found])

    @property
    def no_bootstrap(self) -> Array:
        return self.any("masks", "discounts", value=0)

    @property
    def stated_cuts(self) -> Array:
        """The rows that time out, or that come just before the start of an episode."""
        return self.any("timeouts") | np.append(self.any("starts")[1:], "starts" in self)

    def episode_ends(self, has_next_observations: bool) -> EpisodeEnds:
        """Interpret the flags by the conventions of the libraries that use their names."""
        stated, timeout, masked = self.any("terminated"), self.any("timeouts"), self.no_bootstrap
        if "valids" in self or ("is_last" in self and not has_next_observations):
            final = self["valids"] == 0 if "valids" in self else self["is_last"] == 1
            solved = masked & ~final
            terminal = final & (stated | np.append(False, (stated & ~final)[:-1]))
            return EpisodeEnds(terminal, final, final, solved if solved.any() else None)

        terminals, done = self.any("terminals"), self.any("dones", "is_last")
        flagged, none = stated | terminals | done | self.stated_cuts, np.zeros(self.rows, bool)
        if "masks" in self and self.keys() & {"terminated", "terminals", "dones", "is_last"}:
            if (masked & ~(stated if "terminated" in self else flagged)).any():
                return EpisodeEnds(stated, flagged, none, masked)
            terminal = stated | masked
        elif "terminated" in self:
            terminal = stated | masked
        elif "terminals" in self:
            # D4RL's reader drops a step that has both flags. If its next observation is recorded,
            # it terminates, unless `terminals` is set at every time-out and so only means "done".
            keeps_both = has_next_observations and not terminals[timeout].all()
            terminal = (terminals & (keeps_both | ~timeout)) | masked
        elif masked.any() or ("discounts" in self and (self["discounts"] == 1).all()):
            terminal = masked
        else:
            terminal = done & ~timeout
        return EpisodeEnds(terminal, flagged, none)


def location_in_table(name: str, last: Array) -> Location:
    """Locate rows for error messages, in a table whose episodes end at `last`, [rows]."""
    ends = np.append(np.flatnonzero(last[:-1]), len(last) - 1)
    return Location(name, 0, np.diff(ends, prepend=-1))

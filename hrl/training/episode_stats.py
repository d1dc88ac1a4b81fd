"""Adding up the return, length and success of episodes."""

import numpy as np

from hrl.core.spaces import Array
from hrl.core.state import Stateful

RETURN, LENGTH, SUCCESS, SUCCESS_ANY = range(4)
"""The columns of a table of episodes. Success is NaN until the env reports it."""
_EMPTY = (0.0, 0.0, np.nan, np.nan)


class EpisodeStats(Stateful):
    """Running totals for `count` episodes, in a table of shape [count, 4]."""

    def __init__(self, count: int) -> None:
        self.table = np.tile(_EMPTY, (count, 1))

    def add(self, episodes: Array, reward: Array, success: Array) -> None:
        """Add steps to these episodes, in order. An episode may be named several times."""
        total, length, last, ever = self.table.T
        np.add.at(total, episodes, reward)
        np.add.at(length, episodes, 1.0)
        last[episodes] = success
        ever[episodes[(success == 0) & (ever[episodes] != 1)]] = 0
        ever[episodes[success == 1]] = 1

    def add_steps(self, lanes: Array, reward: Array, success: Array, cut: Array) -> Array:
        """Add steps in order, with a row of the table for each lane. Pop the episodes that end."""
        finished, rest = np.empty((len(lanes), len(_EMPTY))), np.arange(len(lanes))
        while len(closing := rest[cut[rest]][::-1]):  # take each lane's steps up to its first end
            ends = np.full(len(self.table), len(lanes))
            ends[lanes[closing]] = closing
            now, rest = rest[rest <= ends[lanes[rest]]], rest[rest > ends[lanes[rest]]]
            self.add(lanes[now], reward[now], success[now])
            last = now[cut[now]]
            finished[last] = self.pop(lanes[last])
        self.add(lanes[rest], reward[rest], success[rest])
        return finished[cut]

    def pop(self, episodes: Array) -> Array:
        """Return the rows of these episodes, and clear them."""
        finished = self.table[episodes]
        self.table[episodes] = _EMPTY
        return finished


def reports_success(table: Array) -> bool:
    return not np.isnan(table[:, SUCCESS_ANY]).all()


def summarize(table: Array) -> dict[str, float]:
    """Average a table of episodes. Success is left out if the env never reported it."""
    table = table[table[:, LENGTH] > 0]
    names = ("return", "length", "success", "success_any")[: 4 if reports_success(table) else 2]
    return dict(zip(names, np.nan_to_num(table).mean(0).tolist(), strict=False))

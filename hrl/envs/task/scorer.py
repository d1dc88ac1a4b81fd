"""Calling somebody's reward or termination function on batches, whatever it was written for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hrl.core.batch import take
from hrl.core.errors import InputError, describe
from hrl.core.spaces import Array
from hrl.envs.stacks import rows_of

HAS = "<has>"
"""Before the name of an entry that `info` has only now and then: the rows that have it. An entry
that is usually there is stored as NaN where it is not."""


@dataclass
class Step:
    """What a reward, failure or success function is given, in the env's own units.

    It is one step, or, for a reward function that can take them, many along a first axis.
    """

    observation: Any
    action: Any
    next_observation: Any
    achieved_goal: Any
    """After the action."""
    goal: Any
    info: Mapping[str, Any]
    reward: float | None = None
    """The env's own. Only a success function is given it."""
    terminated: bool | None = None
    """The same."""

    def row(self, index: int | Array) -> "Step":
        return Step(**take(vars(self), index) | {"action": rows_of(self.action, index)})


class WatchedInfo(dict[str, Any]):
    """An `info` that adds each key that is asked for to `read`, whether or not it has that key."""

    def __init__(self, info: Mapping[str, Any], read: dict[str, Any]) -> None:
        super().__init__(info)
        self._read = read

    def __getitem__(self, key: str) -> Any:
        self._read.setdefault(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self._read.setdefault(key)
        return super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._read.setdefault(key)
        return super().get(key, default)


class Scorer:
    """Uses a function on whole batches only once it has been seen to agree with single rows.

    The keys of `info` that the function asks for are noted in `read`.
    """

    def __init__(
        self, name: str, function: Callable[[Step], Any], read: dict[str, Any] | None = None
    ) -> None:
        self.name = name
        self.takes_batches = False
        self._function, self._read = function, {} if read is None else read

    def one(self, step: Step) -> float:
        try:
            value = self._call(step)
        except Exception as error:
            raise InputError(f"{self.name} failed on a single step: {describe(error)}.") from error
        if value.size != 1:
            raise InputError(f"{self.name} must give one number a step, not shape {value.shape}.")
        return value.item()

    def many(self, steps: Step, count: int) -> Array:
        """[count] values. A row whose `info` has other keys than usual is scored alone."""
        if self.takes_batches and not steps.info:
            return self._call(steps).reshape(count)
        there, alone = _entries_there(steps.info, count)
        alone |= not self.takes_batches
        values = np.empty(count)
        for i in np.flatnonzero(alone).tolist():
            row = steps.row(i)
            row.info = {key: row.info[key] for key, has in there.items() if has[i]}
            values[i] = self.one(row)
        if len(rest := np.flatnonzero(~alone)):
            rows = steps if len(rest) == count else steps.row(rest)
            usual = {key: rows.info[key] for key in there if HAS + key not in steps.info}
            values[rest] = self._call(replace(rows, info=usual)).reshape(len(rest))
        return values

    def try_batches(self, steps: Step, count: int) -> None:
        self.takes_batches = False
        rows = self.many(steps, count)
        self.takes_batches = True
        try:
            whole = self.many(steps, count)
        except Exception:  # whatever went wrong, single rows work
            whole = np.full(count, np.nan)
        self.takes_batches = np.allclose(whole, rows, rtol=1e-5, atol=1e-6 * np.abs(rows).max())

    def _call(self, step: Step) -> Array:
        watched = replace(step, info=WatchedInfo(step.info, self._read))
        return np.asarray(self._function(watched), np.float64)


def _entries_there(info: Mapping[str, Array], count: int) -> tuple[dict[str, Array], Array]:
    """Which rows have each stored entry, and which rows differ from the usual in that."""
    there, unusual = {}, np.zeros(count, bool)
    for key, values in info.items():
        if HAS + key in info:
            there[key] = info[HAS + key] != 0
            unusual |= there[key]
        elif not key.startswith(HAS):
            there[key] = ~np.isnan(np.asarray(values, float).reshape(count, -1)).any(1)
            unusual |= ~there[key]
    return there, unusual

"""Calling somebody's reward or termination function on batches, whatever it was written for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hrl.core.batch import take
from hrl.core.errors import InputError, describe
from hrl.core.spaces import Array


@dataclass
class Step:
    """What a reward or failure function is given, in the env's own units.

    It is one step, or, for a reward function that can take them, many along a first axis.
    """

    observation: Any
    action: Any
    next_observation: Any
    achieved_goal: Any
    """After the action."""
    goal: Any
    info: Mapping[str, Any]

    def row(self, index: int) -> "Step":
        return Step(**take(vars(self), index))


class WatchedInfo(dict[str, Any]):
    """An `info` that notes which entries are read."""

    def __init__(self, info: Mapping[str, Any], read: set[str]) -> None:
        super().__init__(info)
        self._read = read

    def __getitem__(self, key: str) -> Any:
        self._read.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._read.add(key)
        return super().get(key, default)


class Scorer:
    """Uses a function on whole batches only once it has been seen to agree with single rows."""

    def __init__(self, name: str, function: Callable[[Step], Any]) -> None:
        self.name = name
        self.takes_batches = False
        self._function = function

    def one(self, step: Step) -> float:
        try:
            value = np.asarray(self._function(step), np.float64)
        except Exception as error:
            raise InputError(f"{self.name} failed on a single step: {describe(error)}.") from error
        if value.size != 1:
            raise InputError(f"{self.name} must give one number a step, not shape {value.shape}.")
        return value.item()

    def many(self, steps: Step, count: int) -> Array:
        if self.takes_batches:
            return np.asarray(self._function(steps), np.float64).reshape(count)
        return np.array([self.one(steps.row(i)) for i in range(count)])

    def try_batches(self, steps: Step, count: int) -> None:
        rows = self.many(steps, count)
        try:
            whole = np.asarray(self._function(steps), np.float64).reshape(count)
        except Exception:  # whatever went wrong, single rows work
            return
        self.takes_batches = np.allclose(whole, rows, rtol=1e-5, atol=1e-6 * np.abs(rows).max())

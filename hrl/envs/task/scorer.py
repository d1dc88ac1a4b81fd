"""Calling a reward or termination function on batches, even if it was written for one step."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import optree

from hrl.core.errors import InputError, describe
from hrl.core.spaces import Array
from hrl.envs.stacks import Stack, rows_of

HAS = "<has>"
"""Prefix of the mask that is stored for an entry that `info` has only on some steps."""
KeysRead = dict[str, Any]
"""The keys of `info` that a function has asked for, each with its shape once that is known."""


@dataclass
class Step:
    """The argument of a reward, failure or success function, in the env's own units.

    It is one step. A reward function that works on batches gets many steps, along the first axis.
    """

    observation: Any
    action: Any
    next_observation: Any
    achieved_goal: Any
    """The achieved goal after the action."""
    goal: Any
    info: Mapping[str, Any]
    reward: float | None = None
    """The env's own reward. Only a success function gets it."""
    terminated: bool | None = None
    """Whether the env terminated. Only a success function gets it."""


class RecordingInfo(dict[str, Any]):
    """An `info` that adds each requested key to `keys_read`, even if the key is missing."""

    def __init__(self, info: Mapping[str, Any], keys_read: KeysRead) -> None:
        super().__init__(info)
        self._keys_read = keys_read

    def __getitem__(self, key: str) -> Any:
        self._keys_read.setdefault(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self._keys_read.setdefault(key)
        return super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


@dataclass
class Scorer:
    """A user's or an env's function from a `Step` to a number."""

    name: str
    function: Callable[[Step], Any]
    keys_read: KeysRead = field(default_factory=dict)
    batched: bool = False

    def one(self, step: Step) -> float:
        try:
            value = self._call(step)
        except Exception as error:
            raise InputError(f"{self.name} failed on a single step: {describe(error)}.") from error
        if value.size != 1:
            raise InputError(f"{self.name} must give one number a step, not shape {value.shape}.")
        return value.item()

    def many(self, steps: Step, count: int) -> Array:
        """The values of `count` steps. A step whose `info` has unusual keys is scored alone."""
        if self.batched and not steps.info:
            return self._call(steps).reshape(count)
        present, alone = _entries_present(steps.info, count)
        alone |= not self.batched
        values = np.empty(count)
        arrays, structure = optree.tree_flatten(vars(steps))  # type: ignore[arg-type, var-annotated]
        for i in np.flatnonzero(alone).tolist():
            row = Step(**structure.unflatten([x[i] for x in arrays]))
            row.info = {key: row.info[key] for key, has in present.items() if has[i]}
            values[i] = self.one(row)
        if len(together := np.flatnonzero(~alone)):
            rows = steps if len(together) == count else Step(**rows_of(vars(steps), together))
            usual = {key: rows.info[key] for key in present if HAS + key not in steps.info}
            values[together] = self._call(replace(rows, info=usual)).reshape(len(together))
        return values

    def works_on_batches(self, steps: Step, count: int) -> bool:
        """Whether the function gives these steps the same values in a batch as one by one."""
        singly = replace(self, batched=False).many(steps, count)
        try:
            at_once = replace(self, batched=True).many(steps, count)
        except Exception:  # whatever went wrong, single steps work
            return False
        return np.allclose(at_once, singly, rtol=1e-5, atol=1e-6 * np.abs(singly).max())

    def _call(self, step: Step) -> Array:
        recorded = replace(step, info=RecordingInfo(step.info, self.keys_read))
        return np.asarray(self.function(recorded), np.float64)


def stored_info(infos: Stack, keys_read: KeysRead, usual: Collection[str]) -> dict[str, Array]:
    """The entries of N infos that replay stores, each [N, ...].

    A `usual` entry is NaN where it is missing. Any other entry gets a mask, under `HAS + key`.
    """
    stored, count = {}, len(infos)
    for key, shape in keys_read.items():
        has, given = infos.entry((key,))
        if shape is None and not len(given):
            continue
        try:
            values = np.array(given, np.float64)
            shape = keys_read[key] = values.shape[1:] if shape is None else shape
            stored[key] = np.full((count, *shape), np.nan if key in usual else 0.0)
            stored[key][slice(None) if has is None else has] = values.reshape(len(values), *shape)
        except (TypeError, ValueError):
            raise InputError(
                f"the reward function reads info[{key!r}], which replay cannot store. Make it a "
                "number, or an array of numbers of one shape."
            ) from None
        if key not in usual:
            stored[HAS + key] = np.ones(count, bool) if has is None else has
    return stored


def _entries_present(info: Mapping[str, Array], count: int) -> tuple[dict[str, Array], Array]:
    """Which rows have each stored entry, and which rows have other keys than usual, [count]."""
    present, unusual = {}, np.zeros(count, bool)
    for key, values in info.items():
        if HAS + key in info:
            present[key] = info[HAS + key] != 0
            unusual |= present[key]
        elif not key.startswith(HAS):
            present[key] = ~np.isnan(np.asarray(values, float).reshape(count, -1)).any(1)
            unusual |= ~present[key]
    return present, unusual

"""Inferring observation and action spaces from a dataset, for a run with no env."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from hrl.core.errors import InputError
from hrl.core.spaces import Array
from hrl.data.dataset import (
    Dataset,
    Stream,
    columns_of,
    columns_under,
    dataset_of,
    is_text,
    unflatten,
)
from hrl.envs.config import TaskConfig
from hrl.envs.contract.actions import UNBOUNDED, action_parts
from hrl.envs.contract.describe import MOST_IDS
from hrl.envs.offline.recorded import column_of

MAX_CATEGORIES = 4096
"""Integers with more values than this are not treated as categories."""
MAX_SENTENCE = 2**16


class DataSpaces:
    """Reads a whole dataset once, to find the range of every array.

    Integer actions are discrete. Float actions are continuous, within the range of the data. An
    observation of one integer is a category, and a uint8 grid is an image.
    """

    def __init__(self, stream: Stream, task: TaskConfig) -> None:
        self.name, self._task, self._declared = stream.name, task, stream.action_space
        self._low: dict[str, Array] = {}
        self._high: dict[str, Array] = {}
        self._has_fractions: set[str] = set()
        self.action_ids: dict[str, list[Array]] = {}
        """For each discrete action whose space is inferred: each entry's sorted distinct values."""
        self.time_limit: int | None = None
        """The length of the longest episode that was cut, if any was."""
        self.sample = next(iter(stream))[0]
        """The first few episodes."""
        for _, part in action_parts(self._declared) if self._declared is not None else ():
            if isinstance(part, spaces.Box) and np.abs([part.low, part.high]).max() > UNBOUNDED:
                self._declared = None
        for piece in _pieces_to_measure(stream, self.sample):
            for key, values in columns_of(piece).items():
                if is_text(values):
                    self._low[key] = values[:0]
                elif key.startswith(("observations", "actions")):
                    self._include(key, values.astype(np.int8) if values.dtype == bool else values)
            cut = piece.lengths[piece.terminated == 0]
            if stream.shows_cuts and not stream.ambiguous_ends and len(cut):
                self.time_limit = max(self.time_limit or 0, int(cut.max()))

    def observation_space(self) -> spaces.Space[Any]:
        parts = {x: self._observation_part(x) for x in columns_under("observations", self._low)}
        return _nested_space(unflatten(parts)["observations"], with_tuples=False)

    def action_space(self) -> spaces.Space[Any]:
        """The space that the file declares if its bounds are finite, or else the inferred one."""
        if self._declared is not None:
            return self._declared
        parts = {key: self._action_part(key) for key in columns_under("actions", self._low)}
        return _nested_space(unflatten(parts)["actions"], with_tuples=True)

    def _include(self, key: str, values: Array) -> None:
        low, high = values.min(0), values.max(0)
        self._low[key] = np.asarray(np.minimum(self._low.get(key, low), low))
        self._high[key] = np.asarray(np.maximum(self._high.get(key, high), high))
        if not key.startswith("actions") or self._declared is not None:
            return
        if values.dtype.kind != "f":
            entries = values.reshape(len(values), -1).T
            known = self.action_ids.get(key, entries[:, :1])
            self.action_ids[key] = list(map(np.union1d, known, entries))
        elif (values % 1).any():
            self._has_fractions.add(key)

    def _observation_part(self, key: str) -> spaces.Space[Any]:
        shape, dtype = self._low[key].shape, self._low[key].dtype
        if is_text(self._low[key]):
            return spaces.Text(MAX_SENTENCE, min_length=0)
        if dtype.kind == "f":
            return spaces.Box(-np.inf, np.inf, shape, np.result_type(dtype, np.float32).type)
        # The two goals share one encoding, so it must span the values of both.
        keys = {key, key.replace("/achieved_goal", "/desired_goal", 1)} & self._low.keys()
        low = min(int(self._low[x].min()) for x in keys)
        high = max(int(self._high[x].max()) for x in keys)
        if not shape and high - low < MAX_CATEGORIES:
            return spaces.Discrete(high - low + 1, start=low)
        if dtype == np.uint8:
            return spaces.Box(0, high if high < MOST_IDS else 255, shape, np.uint8)
        return spaces.Box(low, high, shape, dtype.type)

    def _action_part(self, key: str) -> spaces.Space[Any]:
        low, high = self._low[key], self._high[key]
        if low.dtype.kind == "f":
            dtype = np.result_type(low, np.float32).type
            if self._task.action_bounds is not None:  # which apply where a space has no bounds
                return spaces.Box(-np.inf, np.inf, low.shape, dtype)
            if key not in self._has_fractions and (low != high).any():
                raise InputError(
                    f"{self.name}: `{key}` holds only whole numbers, but as floats. If they are "
                    "ids, make them integers with data.transform. If they are continuous, give "
                    f"their range, as in 'task.action_bounds=[{low.min():g}, {high.max():g}]'."
                )
            return spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype)
        if (count := max(map(len, self.action_ids[key]))) > MAX_CATEGORIES:
            raise InputError(
                f"{self.name}: `{key}` holds integers, which count as discrete actions, but it has "
                f"{count:,} different ones. For amounts, make them floats with data.transform."
            )
        first = low.astype(np.int64)
        counts = high.astype(np.int64) - first + 1
        if low.size > 1:
            return spaces.MultiDiscrete(counts, start=first)
        if first.item() >= 0 and high.item() < (width := self.mask_width(key)):
            return spaces.Discrete(width)
        return spaces.Discrete(counts.item(), start=first.item())

    def mask_width(self, key: str) -> int:
        """The width of the recorded mask for the action column `key`, or 0 if it has none."""
        named, columns = self._task.action_mask, columns_of(self.sample)
        sources = ("action_mask", "info.action_mask") if named == "auto" else filter(None, [named])
        for root in map(column_of, sources):
            if (own := columns.get(root + key.removeprefix("actions"))) is not None:
                return own[0].size
            if root in columns and len(self.action_ids) > 1:
                raise InputError(
                    f"{self.name}: only an env can say which entries of `{root}` belong to which "
                    "action. Add --env, or unflatten the mask like the actions with data.transform."
                )
            if root in columns:
                return columns[root][0].size
        return 0


def _pieces_to_measure(stream: Stream, sample: Dataset) -> Iterator[Dataset]:
    """All pieces. Cameras are slow to decode and have a known range, so a white frame stands in."""
    for piece, where in stream.without_cameras():
        if not where.first_episode:
            columns, others = columns_of(sample), columns_of(piece)
            white = {k: np.full_like(x[:1], 255) for k, x in columns.items() if k not in others}
            piece = dataset_of(others | white)
        yield piece


def _nested_space(tree: Any, with_tuples: bool) -> spaces.Space[Any]:
    """Nested dicts of spaces as one space. A file stores a Tuple as a dict keyed by position."""
    if not isinstance(tree, dict):
        return tree
    parts = {key: _nested_space(item, with_tuples) for key, item in tree.items()}
    positions = list(map(str, range(len(parts))))
    if with_tuples and parts.keys() == set(positions):
        return spaces.Tuple([parts[key] for key in positions])
    return spaces.Dict(parts)

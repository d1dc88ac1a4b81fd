"""The spaces that a dataset shows, for a run with no env to declare them."""

from typing import Any

import numpy as np
from gymnasium import spaces

from hrl.core.errors import InputError
from hrl.core.spaces import Array
from hrl.data.dataset import Stream, actions_of, columns_of, nest
from hrl.envs.config import TaskConfig
from hrl.envs.contract.actions import UNBOUNDED, action_parts
from hrl.envs.contract.describe import MOST_IDS

MOST_OPTIONS = 4096
"""Integers that span more than this are not taken for categories."""


class DataSpaces:
    """Reads a whole dataset once, for the range of every array.

    Integer actions are choices, and float ones are continuous within the range that the data
    covers. An observation of one integer is a category, and one of uint8 grids an image.
    """

    def __init__(self, stream: Stream, task: TaskConfig) -> None:
        self.name, self._task, self._declared = stream.name, task, stream.action_space
        self._least: dict[str, Array] = {}
        self._most: dict[str, Array] = {}
        self._has_fractions: set[str] = set()
        self.time_limit: int | None = None
        """The length of the longest episode that was cut, if any was."""
        for number, (piece, _) in enumerate(stream):
            if number == 0:
                self.sample = piece
                """The first few episodes."""
            for key, values in columns_of(piece).items():
                if key.startswith(("observations", "actions")):
                    self._widen(key, values)
            if stream.shows_cuts and len(cut := piece.lengths[piece.terminated == 0]):
                self.time_limit = max(self.time_limit or 0, int(cut.max()))

    def observation_space(self) -> spaces.Space[Any]:
        keys = [key for key in self._least if key.startswith("observations")]
        return _nested(nest({key: self._observed(key) for key in keys})["observations"], False)

    def action_space(self) -> spaces.Space[Any]:
        """That which the file declares, if it has finite bounds, or else that which it shows."""
        if self._declared is not None and all(
            np.abs([x.low, x.high]).max() <= UNBOUNDED
            for _, x in action_parts(self._declared)
            if isinstance(x, spaces.Box)
        ):
            return self._declared
        parts = {key: self._acted(key) for key in actions_of(self._least)}
        return _nested(nest(parts)["actions"], True)

    def doubts(self) -> list[str]:
        """Notices of the actions that may be choices, though they are stored as floats."""
        return [
            f"{self.name}: `{key}` holds only whole numbers, but as floats, so they count as "
            "continuous. If they are choices, make them integers with data.transform."
            for key, least in actions_of(self._least).items()
            if least.dtype.kind == "f" and key not in self._has_fractions and self._declared is None
        ]

    def _widen(self, key: str, values: Array) -> None:
        values = values.astype(np.int8) if values.dtype == bool else values
        least, most = values.min(0), values.max(0)
        self._least[key] = np.asarray(np.minimum(self._least.get(key, least), least))
        self._most[key] = np.asarray(np.maximum(self._most.get(key, most), most))
        if key.startswith("actions") and (values % 1).any():
            self._has_fractions.add(key)

    def _observed(self, key: str) -> spaces.Space[Any]:
        shape, dtype = self._least[key].shape, self._least[key].dtype
        if dtype.kind == "f":
            return spaces.Box(-np.inf, np.inf, shape, np.result_type(dtype, np.float32).type)
        # The two goals share one encoding, so it must span the values of both.
        alike = {key, key.replace("/achieved_goal", "/desired_goal", 1)} & self._least.keys()
        least = min(int(self._least[x].min()) for x in alike)
        most = max(int(self._most[x].max()) for x in alike)
        if not shape and most - least < MOST_OPTIONS:
            return spaces.Discrete(most - least + 1, start=least)
        if dtype == np.uint8:
            return spaces.Box(0, most if most < MOST_IDS else 255, shape, np.uint8)
        return spaces.Box(least, most, shape, dtype.type)

    def _acted(self, key: str) -> spaces.Space[Any]:
        least, most = self._least[key], self._most[key]
        if least.dtype.kind == "f":
            dtype = np.result_type(least, np.float32).type
            if self._task.action_bounds is not None:  # which apply where a space has none
                return spaces.Box(-np.inf, np.inf, least.shape, dtype)
            return spaces.Box(least.astype(dtype), most.astype(dtype), dtype=dtype)
        first = least.astype(np.int64)
        if (counts := most.astype(np.int64) - first + 1).max() > MOST_OPTIONS:
            raise InputError(
                f"{self.name}: `{key}` holds integers, which count as choices, but they span "
                f"{counts.max():,} values. For amounts, make them floats with data.transform."
            )
        if least.size > 1:
            return spaces.MultiDiscrete(counts, start=first)
        width = self._mask_width(key)
        if first.item() >= 0 and most.item() < width:  # options that the data never takes
            return spaces.Discrete(width)
        return spaces.Discrete(counts.item(), start=first.item())

    def _mask_width(self, key: str) -> int:
        """That of the recorded mask of the choice in the column `key`, or 0 if it has none."""
        named = self._task.action_mask
        sources = ("action_mask", "info.action_mask") if named == "auto" else filter(None, [named])
        columns = columns_of(self.sample)
        choices = [x for x in actions_of(self._least).values() if x.dtype.kind != "f"]
        for source in sources:
            root = f"infos/{source[5:]}" if source.startswith("info.") else f"observations/{source}"
            if (own := columns.get(root + key.removeprefix("actions"))) is not None:
                return own[0].size
            if root in columns and len(choices) > 1:
                raise InputError(
                    f"{self.name}: only an env can say which entries of `{root}` belong to which "
                    "choice. Add --env, or nest the mask as the actions are with data.transform."
                )
            if root in columns:
                return columns[root][0].size
        return 0


def _nested(tree: Any, with_tuples: bool) -> spaces.Space[Any]:
    """A file keeps a Tuple as a dict whose keys are its positions."""
    if not isinstance(tree, dict):
        return tree
    parts = {key: _nested(item, with_tuples) for key, item in tree.items()}
    positions = list(map(str, range(len(parts))))
    if with_tuples and parts.keys() == set(positions):
        return spaces.Tuple([parts[key] for key in positions])
    return spaces.Dict(parts)

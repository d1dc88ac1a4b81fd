"""Turning the frames of a LeRobot dataset into episodes.

A frame holds an observation, the action that was taken there and, under `next.`, what came of it.
No observation follows an episode's last frame. So unless the episode terminates there, that frame
is only its last observation.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hrl.core.errors import InputError
from hrl.core.spaces import Array
from hrl.data import dataset
from hrl.data.dataset import TEXT, Columns, Dataset, Stream, reading
from hrl.data.formats.lerobot import cameras
from hrl.data.formats.lerobot.catalog import Catalog, Episode, read_table
from hrl.data.time_limit import piles_up_at_maximum

_BOOKKEEPING = ("timestamp", "frame_index", "episode_index", "index", "task_index")
_REWARD, _DONE, _TRUNCATED, _SUCCESS = "next.reward", "next.done", "next.truncated", "next.success"
_CAMERAS, _NUMBERS = ("video", "image"), ("float", "int", "uint", "bool")


def read(root: Path, image_size: cameras.Size = None) -> Stream:
    """Open the dataset in `root`. Videos are decoded one episode at a time, whenever it is read."""
    return _Reader(root, image_size).stream()


class _Reader:
    def __init__(self, root: Path, image_size: cameras.Size) -> None:
        self._root, self._size, self._catalog = root, image_size, Catalog(root)
        self._features, self._notices = self._catalog.features, list[str]()
        self._names = self._column_names()
        """The column of a `Dataset` that each feature becomes."""
        if "actions" not in {name.partition("/")[0] for name in self._names.values()}:
            raise InputError(f"{root / 'meta/info.json'} has no feature `action`. Record one.")
        self._last_read: tuple[Any, Any] = (None, None)
        self._terminated = self._terminations()

    def stream(self) -> Stream:
        lengths = np.array([x.frames for x in self._catalog.episodes], int) - 1 + self._terminated
        counts = int(lengths[lengths > 0].sum()), int((lengths > 0).sum())
        pieces = functools.partial(self._select, itertools.repeat(True), True)
        return Stream(
            str(self._root), "lerobot", *counts, pieces, self._notices, select=self._select
        )

    def _column_names(self) -> dict[str, str]:
        features, names = self._features, {}
        has_prefix = any(key.startswith("observation.") for key in features)
        for key, feature in features.items():
            kind, (first, _, rest) = feature["dtype"], key.partition(".")
            is_observed = first == "observation" or kind in _CAMERAS
            is_known = kind.startswith((*_NUMBERS, *_CAMERAS)) or (is_observed and kind == "string")
            if key in _BOOKKEEPING or first == "next" or not is_known:
                continue
            # A name cannot be both an array and a group, as `action` and `action.gripper` would be.
            is_part = any(key.startswith(f"{other}.") for other in features)
            path = (rest if first == "observation" and rest else key).replace(".", "/_"[is_part])
            if kind in _CAMERAS and 3 not in (feature["shape"][0], feature["shape"][-1]):
                self._notices.append(f"{self._root}: `{key}` is no colour image, and is left out.")
            elif first in ("action", "actions") and not is_part:
                names[key] = "/".join(["actions", *key.split(".")[1:]])
            elif is_observed or (key == "state" and not has_prefix):
                names[key] = f"observations/{path}"
            else:
                names[key] = f"infos/{path}"
        return names | ({_REWARD: "rewards"} if _REWARD in features else {})

    def _terminations(self) -> Array:
        """Whether each episode terminates, [E]. Recorders set `next.done` at time-outs too."""
        flags = [key for key in (_DONE, _TRUNCATED, _SUCCESS) if key in self._features]
        episodes, ends = self._catalog.episodes, []
        for episode in episodes:  # this also finds a damaged table before any video is decoded
            with reading(str(episode.table)):
                rows = self._rows(episode, flags)
                last = {key: bool(_numbers(rows[key])[-1:].any()) for key in flags}
            ends.append(last.get(_DONE) and not last.get(_TRUNCATED) and last.get(_SUCCESS, True))
        terminated = np.array(ends, bool) & (_REWARD in self._features)
        frames = np.array([x.frames for x in episodes], int)
        if flags == [_DONE] and piles_up_at_maximum(frames[terminated]):
            self._notices.append(
                f"{self._root}: many episodes end after exactly {frames[terminated].max():,} "
                f"frames, so those count as time-outs. A feature `{_TRUNCATED}` would settle it."
            )
            terminated &= frames < frames[terminated].max()
        return terminated

    def _select(self, chosen: Iterable[bool], with_cameras: bool) -> Iterator[Dataset]:
        kinds = {key: self._features[key]["dtype"] for key in self._names}
        keys = [key for key, kind in kinds.items() if with_cameras or kind not in _CAMERAS]
        ends = zip(self._catalog.episodes, self._terminated.tolist(), strict=True)
        with_steps = ((episode, flag) for episode, flag in ends if episode.frames + flag > 1)
        wanted = itertools.compress(with_steps, chosen)
        return dataset.in_pieces(self._episode(episode, flag, keys) for episode, flag in wanted)

    def _episode(self, episode: Episode, terminated: bool, keys: list[str]) -> Columns:
        stored = [key for key in keys if key not in episode.videos]
        stored += ["timestamp", "task_index", *[_SUCCESS] * (_SUCCESS in self._features)]
        steps = episode.frames - 1 + terminated
        columns = {"lengths": np.array([steps]), "terminated": np.array([terminated])}
        with reading(str(episode.table)):
            rows = self._rows(episode, stored)
            # A terminal step's next observation is never used, so the last frame stands in for it.
            rows = rows.take(np.minimum(np.arange(steps + 1), episode.frames - 1))
            for key in keys:
                name, values = self._names[key], self._values(episode, rows, key)
                columns[name] = values if dataset.is_per_observation(name) else values[:steps]
            columns.setdefault("observations/task", self._tasks(episode, rows))
            if _SUCCESS in stored:
                columns["infos/is_success"] = np.append(False, _numbers(rows[_SUCCESS])[:steps])
        if "rewards" in columns:
            columns["rewards"] = columns["rewards"].ravel()
        return columns

    def _rows(self, episode: Episode, keys: list[str]) -> Any:
        """An episode's rows of its table. The last file stays open for the next episode."""
        if self._last_read[0] != (episode.table, keys):
            table = read_table(episode.table, ["episode_index", *keys])
            self._last_read = (episode.table, keys), (table, _numbers(table["episode_index"]))
        table, indices = self._last_read[1]
        if len(found := np.flatnonzero(indices == episode.index)) != episode.frames:
            raise InputError(
                f"{episode.table} has {len(found):,} frames of episode {episode.index}, and the "
                f"dataset's meta folder says {episode.frames:,}. Copy or download it again."
            )
        return table.take(found)

    def _values(self, episode: Episode, rows: Any, key: str) -> Array:
        match self._features[key]["dtype"]:
            case "video":
                seconds, fps = _numbers(rows["timestamp"]).ravel().astype(float), self._catalog.fps
                return cameras.from_video(*episode.videos[key], seconds, fps, self._size)
            case "image":
                return cameras.from_images(rows[key], self._size)
            case "string":
                return np.array(rows[key].to_pylist(), TEXT)
        return _numbers(rows[key])

    def _tasks(self, episode: Episode, rows: Any) -> Array:
        tasks, indices = self._catalog.tasks, _numbers(rows["task_index"]).ravel().tolist()
        if missing := set(indices) - tasks.keys():
            raise InputError(
                f"{self._catalog.tasks_file} lacks task {min(missing)}, which episode "
                f"{episode.index} has. Copy or download it again."
            )
        return np.array([tasks[index] for index in indices], TEXT)


def _numbers(column: Any) -> Array:
    """A Parquet column of numbers, or of lists of them to any depth, as [rows, ...]."""
    values, shape = column.combine_chunks(), [len(column)]
    while hasattr(values.type, "value_type") and not values.null_count:
        sizes = np.unique(values.value_lengths())
        if len(sizes) > 1:
            raise ValueError("the rows of a column differ in length")
        values, shape = values.flatten(), [*shape, int(sizes.sum())]
    if values.null_count:
        raise ValueError("a column has empty cells")
    return values.to_numpy(zero_copy_only=False, writable=True).reshape(shape)

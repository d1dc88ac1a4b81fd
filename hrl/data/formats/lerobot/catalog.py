"""A LeRobot dataset's `meta` folder: its features, its tasks, and the files of each episode."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hrl.core import machine
from hrl.core.errors import InputError
from hrl.data.dataset import reading

Row = dict[str, Any]
_FIELD = re.compile(r"\{(\w+)(?::0(\d)d)?\}")


@dataclass(frozen=True)
class Episode:
    """Where one episode is stored. In format 3, it shares its files with other episodes."""

    index: int
    frames: int
    table: Path
    videos: dict[str, tuple[Path, float]]
    """For each camera: its file, and the second of it at which the episode begins."""


def is_dataset(path: Path) -> bool:
    """Whether `path` is a LeRobot dataset's folder, or what is left of one."""
    return (path / "meta/info.json").exists() or (path / "data/chunk-000").is_dir()


def read_table(path: Path, columns: list[str] | None = None) -> Any:
    """Read a Parquet file, or these columns of it, as a `pyarrow.Table`."""
    parquet = machine.extra("lerobot", "pyarrow.parquet", "a LeRobot dataset")
    errors = machine.extra("lerobot", "pyarrow", "a LeRobot dataset").ArrowException
    with reading(str(_existing(path)), errors), parquet.ParquetFile(path) as file:
        if missing := [x for x in columns or () if x not in file.schema_arrow.names]:
            raise InputError(f"{path} has no column `{missing[0]}`. Copy or download it again.")
        return file.read(columns, use_threads=False)


class Catalog:
    """Reads `meta`, and checks that every file which it names is there."""

    def __init__(self, root: Path) -> None:
        self._root, self._info_file = root, _existing(root / "meta/info.json")
        with reading(str(self._info_file)):
            self._info = info = json.loads(self._info_file.read_text(encoding="utf-8-sig"))
            self.features: dict[str, Row] = {key: dict(x) for key, x in info["features"].items()}
            self.fps, version = float(info["fps"]), str(info["codebase_version"])
            self._cameras = [key for key, x in self.features.items() if x["dtype"] == "video"]
            stated = int(info["total_episodes"]), int(info["total_frames"])
        storage = info.get("storage_format") or "lerobot"
        if not version.startswith(("v2.", "v3.")) or storage != "lerobot":
            raise InputError(
                f"{self._info_file} has the format {version!r} with {storage!r} storage. hrl reads "
                "LeRobot's formats 2 and 3, in Parquet and MP4 files. Convert it with LeRobot."
            )
        self.tasks: dict[int, str] = {}
        """The text of each task, by its `task_index`."""
        self.episodes: list[Episode] = []
        listing = self._read_format_2() if version.startswith("v2.") else self._read_format_3()
        self.episodes.sort(key=lambda x: x.index)
        listed = len({x.index for x in self.episodes}), sum(x.frames for x in self.episodes)
        if listed != stated:
            raise InputError(
                f"{listing} lists {listed[0]:,} episodes with {listed[1]:,} frames, and "
                f"{self._info_file} says {stated[0]:,} with {stated[1]:,}. The dataset is partial. "
                "Copy or download it again."
            )

    def _read_format_2(self) -> Path:
        self.tasks_file = self._root / "meta/tasks.jsonl"
        with reading(str(self.tasks_file)):
            self.tasks = {x["task_index"]: str(x["task"]) for x in _lines(self.tasks_file)}
        with reading(str(listing := self._root / "meta/episodes.jsonl")):
            for row in _lines(listing):
                index = int(row["episode_index"])
                with reading(str(self._info_file)):
                    chunk = index // max(self._info["chunks_size"], 1)
                place = {"episode_index": index, "episode_chunk": chunk}
                table = self._path("data_path", **place)
                videos = {
                    key: (self._path("video_path", video_key=key, **place), 0.0)
                    for key in self._cameras
                }
                self.episodes.append(Episode(index, int(row["length"]), table, videos))
        return listing

    def _read_format_3(self) -> Path:
        self.tasks_file = self._root / "meta/tasks.parquet"
        with reading(str(self.tasks_file)):
            for row in read_table(self.tasks_file).to_pylist():
                text = row["task" if "task" in row else "__index_level_0__"]  # pandas' own name
                self.tasks[row["task_index"]] = str(text)
        groups, where = [f"videos/{key}" for key in self._cameras], ("chunk_index", "file_index")
        columns = [f"{group}/{name}" for group in ("data", *groups) for name in where]
        columns += ["episode_index", "length", *(f"{group}/from_timestamp" for group in groups)]

        def file_of(row: Row, group: str) -> Path:
            place = {name: int(row[f"{group}/{name}"]) for name in where}
            template = "data_path" if group == "data" else "video_path"
            return self._path(template, video_key=group.removeprefix("videos/"), **place)

        for path in sorted((listing := self._root / "meta/episodes").glob("*/*.parquet")):
            with reading(str(path)):
                for row in read_table(path, columns).to_pylist():
                    videos = {
                        key: (file_of(row, group), float(row[f"{group}/from_timestamp"]))
                        for key, group in zip(self._cameras, groups, strict=True)
                    }
                    index, frames = int(row["episode_index"]), int(row["length"])
                    self.episodes.append(Episode(index, frames, file_of(row, "data"), videos))
        return listing

    def _path(self, template: str, **values: Any) -> Path:
        """Fill in a path of `info.json`. It may come from anyone, so `str.format` is not used."""
        with reading(str(self._info_file)):
            text = self._info[template]
            path = Path(_FIELD.sub(lambda x: str(values[x[1]]).zfill(int(x[2] or 0)), text))
        if path.is_absolute() or ".." in path.parts:
            raise InputError(f"{self._info_file}: `{template}` leads out of the dataset's folder.")
        return _existing(self._root / path)


def _lines(path: Path) -> list[Row]:
    lines = _existing(path).read_text(encoding="utf-8-sig").split("\n")
    return [json.loads(line) for line in lines if line.strip()]


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise InputError(
            f"{path} is missing, so the dataset is partial. Copy or download it again."
        )
    return path

"""The run folder: its lock, its record of the run, and its metrics."""

import contextlib
import importlib.metadata
import json
import math
import platform
import secrets
import subprocess
import sys
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL.Image import Image

from hrl.core import code, yaml_io
from hrl.core.config import parse
from hrl.core.errors import InputError, OtherConfig
from hrl.run.config import RunConfig
from hrl.run.storage import checkpoints, files

FORMAT = 2
PACKAGES = ("hrl", "torch", "numpy", "gymnasium", "gymnasium-robotics", "mujoco", "wandb")
FREE_KEYS = (
    "steps", "threads", "device", "imports", "eval", "video", "checkpoint", "log", "wandb",
    "collect.workers", "collect.hang_after", "collect.restarts", "collect.address",
)  # fmt: skip
"""What may differ when a run is resumed."""
Row = dict[str, Any]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_file = path / "config.yaml"
        self.record_file = path / "run.json"
        self.metrics_file = path / "metrics.jsonl"
        self.policy = path / "policy"
        self.best = path / "best"
        self.checkpoints = path / "checkpoints"
        self.videos = path / "videos"
        self.pictures = path / "pictures"
        self.record: dict[str, Any] = {}

    @classmethod
    def existing(cls, path: str | Path) -> "RunFolder":
        folder = cls(Path(path).expanduser())
        if not folder.record_file.is_file():
            raise InputError(f"{path} is not a run folder: it has no run.json.")
        folder.record = files.read_versioned(folder.record_file, FORMAT)
        return folder

    @classmethod
    def with_policy(cls, path: str | Path) -> tuple["RunFolder", Path]:
        """A run and its latest policy, or for `RUN/best` its best."""
        path = Path(path).expanduser()
        if path.name in ("best", "policy") and (path / "policy.json").is_file():
            return cls.existing(path.parent), path
        return cls.existing(path), path / "policy"

    def last_video(self) -> Path | None:
        return max(self.videos.glob("step-*.mp4"), default=None)

    def check(self, config: RunConfig) -> None:
        """Refuse a folder that holds a different run, or files that a run would overwrite."""
        if (self.path / "sweep.json").exists():
            raise InputError(f"{self.path} holds a sweep, not one run. Choose another --out.")
        if not self.record_file.exists():
            ours = (
                self.config_file,
                self.metrics_file,
                self.policy,
                self.best,
                self.checkpoints,
                self.videos,
            )
            if taken := [path.name for path in ours if path.exists()]:
                raise InputError(
                    f"{self.path} is not a run folder, and a run would overwrite its "
                    f"{', '.join(taken)}. Choose another --out."
                )
            return
        self.record = files.read_versioned(self.record_file, FORMAT)
        was_saved = self.record.get("status") != "running" and self.record.get("step", 0) > 0
        goes_on = self.record.get("status") != "done" or config.steps > self.record["step"]
        if was_saved and goes_on and not checkpoints.exist(self.checkpoints):
            raise InputError(
                f"{self.path} has lost its checkpoints, so it cannot go on, and starting over "
                "would erase it. Restore them, or choose another --out."
            )
        if not self.config_file.exists():
            return
        stored = yaml_io.read_file(self.config_file)
        with contextlib.suppress(InputError):  # fill in the keys that are newer than the run
            stored = parse(RunConfig, stored).to_data()
        if isinstance(then := stored.get("data"), dict):  # what is still to come may change
            ends = [
                x for x in (then.get("offline_steps"), config.data.offline_steps) if x is not None
            ]
            if min(ends, default=0) >= self.record["step"] > 0:
                then["offline_steps"] = config.data.offline_steps
                then["share"] = config.data.share
        if config.dataset and stored.get("dataset") and not Path(stored["dataset"]).exists():
            stored["dataset"] = config.dataset  # it has moved, and a checksum will tell if not
        if changes := list(_differences(stored, config.to_data())):
            listed = "".join(f"\n  {change}" for change in changes[:12])
            raise OtherConfig(
                f"{self.path} holds a run with another config:{listed}\n"
                "Undo the change to resume it, or choose another --out."
            )

    def begin(self, config: RunConfig) -> None:
        self.record = {
            "id": secrets.token_hex(8),
            "step": 0,
            **self.record,
            "format": FORMAT,
            "versions": versions(),
            "git_commit": git_commit(),
            "host": platform.node(),
            "command": sys.argv,
        }
        self.note(status="running", error=None)
        files.write_text(self.config_file, yaml_io.to_text(config.to_data()))

    def note(self, **changes: Any) -> None:
        self.record |= changes
        files.write_json(self.record_file, self.record)

    def append(self, row: Row) -> None:
        finite = {k: v if math.isfinite(v) else None for k, v in row.items()}
        with self.metrics_file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(finite) + "\n")

    def save(self, picture: Image, name: str, step: int) -> Path:
        self.pictures.mkdir(exist_ok=True)
        path = self.pictures / f"{urllib.parse.quote(name, safe='')}-{step:09d}.png"
        with files.replacing(path) as partial:
            picture.save(partial, "PNG")
        return path

    def rows(self) -> list[Row]:
        if not self.metrics_file.exists():
            return []
        try:
            lines = self.metrics_file.read_text(encoding="utf-8-sig").split("\n")
            return [json.loads(x) for x in lines[:-1] if x.strip()]  # the last may be cut short
        except ValueError as error:
            raise InputError(f"{self.metrics_file} is damaged ({error}). Mend that line.") from None

    def metrics_size(self) -> int:
        files.sync(self.metrics_file)
        return self.metrics_file.stat().st_size

    def rewind_metrics(self, size: int) -> None:
        """Drop the rows after a checkpoint, which the run is about to log again."""
        with self.metrics_file.open("ab") as file:
            file.truncate(min(size, file.tell()))


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def git_commit() -> str | None:
    """The commit of the working directory's repository, if there is one."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return result.stdout.strip() or None


def _differences(old: Any, new: Any, path: str = "") -> Iterator[str]:
    if path[:-1] in FREE_KEYS:
        return
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from _differences(old.get(key), new.get(key), f"{path}{key}.")
    elif code.identity(old) != code.identity(new):
        yield f"{path[:-1]}: was {json.dumps(old):.100}, is now {json.dumps(new):.100}"

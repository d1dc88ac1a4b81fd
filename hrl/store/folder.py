"""The run folder: its lock, its record of the run, and its metrics."""

import contextlib
import json
import logging
import math
import platform
import secrets
import sys
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL.Image import Image

from hrl.config.run import RunConfig
from hrl.core import code, yaml_io
from hrl.core.config import parse
from hrl.core.errors import InputError, OtherConfig
from hrl.core.secrets import mask
from hrl.store import checkpoints, files, formats, record

FREE_KEYS = (
    "steps", "threads", "device", "precision", "imports", "eval", "video", "checkpoint", "log",
    "wandb", "collect.workers", "collect.hang_after", "collect.restarts", "collect.address",
    "task.strict",
)  # fmt: skip
"""What may differ when a run is resumed."""
FREE_LEVEL_KEYS = ("device_replay", "graphs", "compile")
"""The same in any level of the agent. Like `device`, they say how to compute, and not what."""
Row = dict[str, Any]
log = logging.getLogger("hrl")


class RunFolder:
    """The paths in a run folder. `record` is its `run.json`, after `existing` or `check`."""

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
        self.wandb_sent = path / "wandb" / "hrl-sent.txt"
        self.record: dict[str, Any] = {}
        self.damage: str | None = None
        """What is wrong with `run.json`, if `record` had to be pieced together without it."""

    @classmethod
    def existing(cls, path: str | Path) -> "RunFolder":
        folder = cls(Path(path).expanduser())
        if not folder._holds_run():
            raise InputError(f"{path} is not a run folder: it has no run.json.")
        folder._read_record()
        return folder

    @classmethod
    def with_policy(cls, path: str | Path) -> tuple["RunFolder", Path]:
        """A run and its latest policy, or for `RUN/best` its best."""
        path = Path(path).expanduser()
        is_inside = path.name in ("best", "policy") and (path / "policy.json").is_file()
        is_lost = path.name == "best" and not is_inside and not cls(path)._holds_run()
        if is_lost and cls(path.parent)._holds_run():
            raise InputError(f"{path} holds no policy. For the latest one, give {path.parent}.")
        folder = cls.existing(path.parent if is_inside else path)
        return folder, path if is_inside else folder.policy

    def config(self) -> dict[str, Any]:
        """The contents of `config.yaml`, migrated to today's keys. It imports nothing."""
        data = yaml_io.read_file(self.config_file)
        return formats.migrate("config", data, self.record.get("format", 1))

    def last_video(self) -> Path | None:
        return max(self.videos.glob("step-*.mp4"), default=None)

    def check(self, config: RunConfig) -> None:
        """Refuse a folder that holds a different run, or files that a run would overwrite."""
        if (self.path / "sweep.json").exists():
            raise InputError(f"{self.path} holds a sweep, not one run. Choose another --out.")
        if not self._holds_run():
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
        self._read_record()
        was_saved = self.record.get("status") != "running" and self.record.get("step", 0) > 0
        goes_on = self.record.get("status") != "done" or config.steps > self.record["step"]
        if was_saved and goes_on and not checkpoints.exist(self.checkpoints):
            raise InputError(
                f"{self.path} has lost its checkpoints, so it cannot go on, and starting over "
                "would erase it. Restore them, or choose another --out."
            )
        if not self.config_file.exists():
            return
        stored = self.config()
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

    def begin(self, config: RunConfig, step: int, data_note: str = "") -> None:
        """Record a launch that trains from `step` on."""
        if self.damage:
            log.warning("%s It is made again from the last checkpoint.", self.damage)
        if original := self._copied_from():
            log.info("%s is a copy of %s, and goes on as a run of its own.", self.path, original)
            self.wandb_sent.unlink(missing_ok=True)
            for key in ("id", "wandb", "wandb_run", "wandb_behind"):
                self.record.pop(key, None)
        self.record.setdefault("id", secrets.token_hex(8))
        self.record |= {"data_note": data_note} if data_note else {}
        if self.record_file.exists():  # the config must not be older than run.json says
            files.write_text(self.config_file, yaml_io.to_text(config.to_data()))
        self.note(
            format=formats.VERSIONS["run"], status="running", step=step, error=None,
            versions=record.versions(), git_commit=record.git_commit(), host=platform.node(),
            path=str(self.path.resolve()), command=mask(sys.argv),
        )  # fmt: skip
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
            rows = [json.loads(x) for x in lines[:-1] if x.strip()]  # the last may be cut short
            if odd := [row for row in rows if not isinstance(row, dict) or "step" not in row]:
                raise ValueError(f"{odd[0]!r:.60} has no step")
            return rows
        except ValueError as error:
            raise InputError(f"{self.metrics_file} is damaged ({error}). Mend that line.") from None

    def metrics_size(self) -> int:
        files.sync(self.metrics_file)
        return self.metrics_file.stat().st_size

    def rewind_metrics(self, size: int) -> None:
        """Drop the rows after a checkpoint, which the run is about to log again."""
        with self.metrics_file.open("ab") as file:
            if file.tell() < size:
                log.warning("%s has lost rows, so the run's curves have a gap.", self.metrics_file)
            file.truncate(self.metrics_file.read_bytes().rfind(b"\n", 0, size) + 1)

    def _holds_run(self) -> bool:
        is_saved = checkpoints.exist(self.checkpoints) or (self.policy / "policy.json").is_file()
        return self.record_file.is_file() or (is_saved and self.config_file.is_file())

    def _read_record(self) -> None:
        try:
            self.record, self.damage = record.read(self.record_file), None
        except files.Damaged as error:
            self.damage = str(error)
            step, lasting = checkpoints.newest_label(self.checkpoints)
            step = step or max((row["step"] for row in self.rows()), default=0)
            self.record = {**lasting, "status": "failed", "step": step, "error": self.damage}
            for launch in self.path.glob("wandb/*run-*/run-*.wandb"):  # older checkpoints lack it
                self.record.setdefault("id", launch.stem.removeprefix("run-"))

    def _copied_from(self) -> Path | None:
        """The folder where this run was last trained, if that is another and still holds it."""
        if place := self.record.get("path"):
            with contextlib.suppress(InputError, OSError):
                is_there = RunFolder.existing(place).record.get("id") == self.record.get("id")
                if is_there and not self.path.samefile(place):
                    return Path(place)
        return None


def _differences(old: Any, new: Any, path: str = "") -> Iterator[str]:
    level, _, last = path[:-1].replace(".below", "").rpartition(".")
    if path[:-1] in FREE_KEYS or (level == "agent" and last in FREE_LEVEL_KEYS):
        return
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from _differences(old.get(key), new.get(key), f"{path}{key}.")
    elif code.identity(old) != code.identity(new):
        yield f"{path[:-1]}: was {json.dumps(old):.100}, is now {json.dumps(new):.100}"

"""The run folder. Everything that reads a stored run begins with `RunFolder.open`."""

import contextlib
import hashlib
import json
import logging
import platform
import secrets
import sys
import urllib.parse
from pathlib import Path
from typing import Any, Self

from PIL.Image import Image

from hrl.core import yaml_io
from hrl.core.errors import InputError
from hrl.core.secrets import mask
from hrl.store import checkpoints, files, formats, hub, record

Row = dict[str, Any]
log = logging.getLogger("hrl")


def is_evaluation(row: Row) -> bool:
    """Whether a row of metrics holds scores: of episodes in an env, or of held-out episodes."""
    return "eval/return" in row or "eval/loss" in row


def read_env(policy: Path) -> dict[str, Any]:
    """The config keys in a policy's `env.json`."""
    data = formats.open_json(file, "config") if (file := policy / "env.json").exists() else {}
    return {key: value for key, value in data.items() if key != "format"}


class RunFolder:
    """The files of one run. The constructor only names them; `open` reads an existing run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path)
        """What the user calls it: its path, or its address on Hugging Face."""
        self.config_file = path / "config.yaml"
        self.record_file = path / "run.json"
        self.metrics_file = path / "metrics.jsonl"
        self.policy = path / "policy"
        self.best = path / "best"
        self.checkpoints = path / "checkpoints"
        self.videos = path / "videos"
        self.pictures = path / "pictures"
        self.wandb_sent = path / "wandb" / "hrl-sent.txt"
        self.chosen_policy = self.policy
        """The policy folder that was opened: `best` for `RUN/best`, and otherwise `policy`."""
        self.record: dict[str, Any] = {}
        """The contents of `run.json`, once they have been read."""
        self.damage: str | None = None
        """What is wrong with `run.json`, if `record` had to be recovered from other files."""

    @classmethod
    def open(cls, path: str | Path, policy_only: bool = False) -> Self:
        """Open `RUN`, `RUN/best` or `RUN/policy`. It runs no code that the run names.

        With `policy_only`, the folder need hold nothing but a policy, and may be at `hf://`.
        """
        path = hub.download(path) if policy_only and hub.is_address(path) else Path(path)
        path = path.expanduser()
        folder, parent = cls(path), cls(path.parent)
        is_policy = (path / "policy.json").is_file() or (path / "weights.safetensors").is_file()
        if (is_policy or path.name in ("best", "policy")) and not folder.holds_run():
            if parent.holds_run() and path.name == "best" and not is_policy:
                raise InputError(f"{path} holds no policy. For the latest one, give {path.parent}.")
            folder = parent if parent.holds_run() else folder
            folder.chosen_policy = path
        if folder.holds_run():
            folder.read_record()
        elif not policy_only:
            raise InputError(f"{path} is not a run folder: it has no run.json.")
        elif not folder.chosen_policy.exists():
            raise InputError(
                f"{path} is not a run folder, and holds no policy. Name a run, a policy's folder, "
                "or one on Hugging Face as hf://OWNER/NAME."
            )
        elif (description := folder.chosen_policy / "policy.json").is_file():
            run = formats.open_json(description, "policy").get("run")
            folder.record = {"id": run or hashlib.sha256(description.read_bytes()).hexdigest()}
        if address := hub.address_of(folder.path):  # trust goes to a commit, whatever it claims
            folder.record["id"], folder.name = address, address
        return folder

    def holds_run(self) -> bool:
        is_saved = checkpoints.exist(self.checkpoints) or (self.policy / "policy.json").is_file()
        return self.record_file.is_file() or (is_saved and self.config_file.is_file())

    def read_record(self) -> None:
        """Read `run.json` or, if it is damaged, recover what the last checkpoint kept of it."""
        try:
            self.record, self.damage = record.read(self.record_file), None
        except files.Damaged as error:
            self.damage = str(error)
            step, kept = checkpoints.newest_label(self.checkpoints)
            step = step or max((row["step"] for row in self.rows()), default=0)
            self.record = {**kept, "status": "failed", "step": step, "error": self.damage}
            for launch in self.path.glob("wandb/*run-*/run-*.wandb"):  # W&B knows the id too
                self.record.setdefault("id", launch.stem.removeprefix("run-"))

    def config(self) -> dict[str, Any]:
        """The contents of `config.yaml`, with today's keys. Call `trust.require` before use.

        Outside a run, these are the keys that a policy keeps about its env. Older ones keep none.
        """
        if not self.holds_run() and (self.chosen_policy / "policy.json").is_file():
            return read_env(self.chosen_policy)
        data = yaml_io.read_file(self.config_file, stored=True)
        return formats.migrate("config", data, self.record.get("format", 1))

    def checkpoint(self) -> dict[str, Any]:
        """The training state in the newest usable checkpoint."""
        if self.chosen_policy == self.best:
            raise InputError(
                f"{self.best} holds only a policy, for load_policy. For the last checkpoint, give "
                f"{self.path}."
            )
        if (saved := checkpoints.load(self.checkpoints)) is None:
            raise InputError(f"{self.path} has no checkpoint. If it has a policy, use load_policy.")
        return saved["training"]

    def last_video(self) -> Path | None:
        return max(self.videos.glob("step-*.mp4"), default=None)

    def begin(self, config: dict[str, Any], step: int, data_note: str = "") -> None:
        """Record a launch that trains with `config` from `step` on."""
        if self.damage:
            log.warning("%s It is made again from the last checkpoint.", self.damage)
        if original := self._copied_from():
            log.info("%s is a copy of %s, and continues as a separate run.", self.path, original)
            self.wandb_sent.unlink(missing_ok=True)
            for key in ("id", "wandb", "wandb_run", "wandb_behind"):
                self.record.pop(key, None)
        self.record.setdefault("id", secrets.token_hex(8))
        self.record |= {"data_note": data_note} if data_note else {}
        self.record.setdefault("format", formats.VERSIONS["run"])
        self.note(
            status="running", step=step, error=None, versions=record.versions(),
            git_commit=record.git_commit(), host=platform.node(), path=str(self.path.resolve()),
            command=mask(sys.argv),
        )  # fmt: skip
        files.write_text(self.config_file, yaml_io.to_text(config))
        self.note(format=formats.VERSIONS["run"])  # last, since it is the config's version too

    def note(self, **changes: Any) -> None:
        """Change entries of `run.json`."""
        self.record |= changes
        files.write_json(self.record_file, self.record)

    def append(self, row: Row) -> None:
        """Add a row to `metrics.jsonl`."""
        files.append_numbers(self.metrics_file, row)

    def save(self, picture: Image, name: str, step: int) -> Path:
        """Add a PNG file to `pictures/`, and return its path."""
        self.pictures.mkdir(exist_ok=True)
        path = self.pictures / f"{urllib.parse.quote(name, safe='')}-{step:09d}.png"
        with files.replacing(path) as partial:
            picture.save(partial, "PNG")
        return path

    def rows(self) -> list[Row]:
        """The rows of `metrics.jsonl`, without a last line that was only partly written."""
        if not self.metrics_file.exists():
            return []
        try:
            lines = self.metrics_file.read_text(encoding="utf-8-sig").split("\n")
            rows = [json.loads(x) for x in lines[:-1] if x.strip()]
            if odd := [row for row in rows if not isinstance(row, dict) or "step" not in row]:
                raise ValueError(f"{odd[0]!r:.60} has no step")
            return rows
        except ValueError as error:
            raise InputError(f"{self.metrics_file} is damaged ({error}). Fix that line.") from None

    def metrics_size(self) -> int:
        """The bytes of `metrics.jsonl`, after flushing it to the disk."""
        files.sync(self.metrics_file)
        return self.metrics_file.stat().st_size

    def rewind_metrics(self, size: int) -> None:
        """Drop the rows after a checkpoint, which the run is about to log again."""
        with self.metrics_file.open("ab") as file:
            if file.tell() < size:
                log.warning("%s has lost rows, so the run's curves have a gap.", self.metrics_file)
            file.truncate(self.metrics_file.read_bytes().rfind(b"\n", 0, size) + 1)

    def _copied_from(self) -> Path | None:
        """The folder where this run was last trained, if that is another and still holds it."""
        if place := self.record.get("path"):
            with contextlib.suppress(InputError, OSError):
                is_there = RunFolder.open(place).record.get("id") == self.record.get("id")
                if is_there and not self.path.samefile(place):
                    return Path(place)
        return None

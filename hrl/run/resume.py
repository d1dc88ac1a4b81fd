"""Deciding whether a config may start a run in a folder, or resume the run that is there."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hrl.config.run import RunConfig
from hrl.core import code
from hrl.core.config import parse
from hrl.core.errors import InputError, OtherConfig
from hrl.evaluation import held_out
from hrl.store import checkpoints
from hrl.store.folder import RunFolder

FREE_KEYS = (
    "steps", "threads", "device", "precision", "imports", "eval", "video", "checkpoint", "log",
    "wandb", "collect.workers", "collect.hang_after", "collect.restarts", "collect.address",
    "task.strict",
)  # fmt: skip
"""The config keys that may change when a run is resumed."""
FREE_LEVEL_KEYS = ("device_replay", "graphs", "compile")
"""The keys of an agent's level that may change too. They say how to compute, and not what."""


def check(folder: RunFolder, config: RunConfig) -> None:
    """Refuse a folder that holds a different run, or files that a run would overwrite.

    If the folder holds a run, this also reads its `record`.
    """
    if (folder.path / "sweep.json").exists():
        raise InputError(f"{folder.path} holds a sweep, not one run. Choose another --out.")
    if not folder.holds_run():
        names = ("config.yaml", "metrics.jsonl", "policy", "best", "checkpoints", "videos")
        if taken := [name for name in names if (folder.path / name).exists()]:
            raise InputError(
                f"{folder.path} is not a run folder, and a run would overwrite its "
                f"{', '.join(taken)}. Choose another --out."
            )
        return
    folder.read_record()
    status, step = folder.record["status"], folder.record["step"]
    was_saved, continues = status != "running" and step > 0, status != "done" or config.steps > step
    if was_saved and continues and not checkpoints.exist(folder.checkpoints):
        raise InputError(
            f"{folder.path} has lost its checkpoints, so it cannot go on, and starting over "
            "would erase it. Restore them, or choose another --out."
        )
    if folder.config_file.exists() and (changes := _changes(folder.config(), config, step)):
        listed = "".join(f"\n  {change}" for change in changes[:12])
        raise OtherConfig(
            f"{folder.path} holds a run with another config:{listed}\n"
            "Undo the change to resume it, or choose another --out."
        )


def with_held_out(folder: RunFolder, config: RunConfig) -> RunConfig:
    """Fill in `data.held_out`. A run keeps the share that it began with, however it evaluates."""
    if config.data.held_out is not None or not config.dataset:
        return config
    if folder.config_file.exists():
        share = folder.config().get("data", {}).get("held_out")
    else:
        share = held_out.default_share(config)
    return config.model_copy(update={"data": config.data.model_copy(update={"held_out": share})})


def _changes(stored: dict[str, Any], config: RunConfig, step: int) -> list[str]:
    """The differences that would make a run which has reached `step` another run."""
    with contextlib.suppress(InputError):  # a key that needed no migration takes its default
        stored = parse(RunConfig, stored).to_data()
    if isinstance(data := stored.get("data"), dict):  # the online phase may change until it begins
        data["held_out"] = None if config.data.held_out is None else data.get("held_out") or 0
        ends = [x for x in (data.get("offline_steps"), config.data.offline_steps) if x is not None]
        if min(ends, default=0) >= step > 0:
            data |= {"offline_steps": config.data.offline_steps, "share": config.data.share}
    if config.dataset and stored.get("dataset") and not Path(stored["dataset"]).exists():
        stored["dataset"] = config.dataset  # it was moved; the checkpoint has its checksum
    return list(_differences(stored, config.to_data()))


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

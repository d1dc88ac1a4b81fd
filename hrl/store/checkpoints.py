"""Numbered checkpoint folders, each renamed into place when it is whole."""

import contextlib
import logging
import shutil
from pathlib import Path
from typing import Any

from hrl.core import state_file
from hrl.core.errors import InputError
from hrl.store import files, formats

KEPT = 2
log = logging.getLogger("hrl")


def save(folder: Path, step: int, tree: dict[str, Any], run: dict[str, Any] | None = None) -> None:
    """Add a checkpoint, and drop the oldest. `run` goes into its label, `checkpoint.json`."""
    partial = folder / ".partial"
    shutil.rmtree(partial, ignore_errors=True)
    # The serial number comes first, since a run can be saved twice at one step.
    serial = max((_serial(path) for path in _newest_first(folder)), default=0) + 1
    try:
        partial.mkdir(parents=True)
        state_file.write(tree, partial / "state.safetensors")
        files.sync(partial / "state.safetensors")
        label = {"format": formats.VERSIONS["checkpoint"], "step": step, "run": run or {}}
        files.write_json(partial / "checkpoint.json", label)
        partial.rename(folder / f"{serial:06d}-step-{step}")
        for old in _newest_first(folder)[KEPT:]:
            shutil.rmtree(old.rename(partial))
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def exist(folder: Path) -> bool:
    return bool(_newest_first(folder))


def newest_label(folder: Path) -> tuple[int, dict[str, Any]]:
    """The `step` and the `run` that the newest checkpoint was saved with, or 0 and nothing."""
    for path in _newest_first(folder):
        with contextlib.suppress(InputError, KeyError):
            label = formats.open_json(path / "checkpoint.json", "label")
            return label["step"], label["run"]
    return 0, {}


def load(folder: Path) -> dict[str, Any] | None:
    """The newest checkpoint that is whole, or None if none was ever saved."""
    faults = []
    for path in _newest_first(folder):
        try:
            version = formats.open_json(path / "checkpoint.json", "label")["format"]
            tree = state_file.read(path / "state.safetensors")
        except InputError as error:
            faults.append(str(error))
            continue
        for fault in faults:
            log.warning("%s Going back to %s.", fault, path.name)
        parts = formats.migrate("checkpoint", tree, version)["training"]
        objects = [*parts["modules"].values(), *parts["replays"].values()]
        formats.migrate_states([parts["training"], parts["task"], *objects], version)
        return tree
    if faults:
        raise InputError(f"{faults[0]} No checkpoint is usable; train again with another --out.")
    return None


def _newest_first(folder: Path) -> list[Path]:
    found = [path for path in folder.glob("*-step-*") if path.name.partition("-")[0].isdecimal()]
    return sorted(found, key=_serial, reverse=True)


def _serial(path: Path) -> int:
    return int(path.name.partition("-")[0])

"""What has become of runs, read from their folders."""

import contextlib
import platform
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hrl.core import yaml_io
from hrl.core.errors import InputError
from hrl.run.storage import files
from hrl.run.storage.folder import Row, RunFolder
from hrl.study.folder import Member, SweepFolder

SILENCE = 600.0
"""Seconds without a sign of life after which a run on another machine counts as gone."""
MAX_DEPTH, RECENT_ROWS = 4, 20


@dataclass(frozen=True)
class RunStatus:
    variant: str
    seed: int
    path: Path
    state: str
    """`waiting`, `running`, `stopped`, `failed` or `done`."""
    cause: str | None
    step: int
    steps: int | None
    """The budget."""
    scores: dict[str, float]
    """Of the latest evaluation."""
    seconds_left: float | None


def status(folder: str | Path) -> list[RunStatus]:
    """Of one run, of a sweep's runs, or of all runs under a folder."""
    return [status_of(member) for member in find_runs(folder)]


def find_runs(folder: str | Path) -> list[Member]:
    path = Path(folder).expanduser()
    if not (members := list(_under(path, 0)) if path.is_dir() else []):
        raise InputError(f"there is no run or sweep in {folder}. Name the folder given to --out.")
    return members


def status_of(member: Member) -> RunStatus:
    folder, rows = RunFolder(member.path), list[Row]()
    try:
        if folder.record_file.exists():
            folder = RunFolder.existing(member.path)
            rows = folder.rows()
        state, cause = _state(member, folder)
    except InputError as error:
        state, cause = "failed", str(error)
    planned = member.config_file if member.in_sweep else folder.config_file
    step, steps = folder.record.get("step", 0), _setting(planned, "steps")
    if state == "done" and member.in_sweep and step < (steps or 0):
        state, cause = "failed" if member.error() else "waiting", member.error()  # to be extended
    latest = next((row for row in reversed(rows) if "eval/return" in row), {})
    scores = {key[5:]: value for key, value in latest.items() if key.startswith("eval/")}
    left = _seconds_left(rows, steps) if state == "running" else None
    return RunStatus(
        member.variant, member.seed, member.path, state, cause, step, steps, scores, left
    )


def _state(member: Member, folder: RunFolder) -> tuple[str, str | None]:
    state = folder.record.get("status", "waiting")
    if state == "running":
        # File locks do not reach across every shared file system.
        elsewhere = folder.record.get("host") != platform.node()
        quiet_for = time.time() - folder.record_file.stat().st_mtime
        if files.has_writer(folder.path) or (
            elsewhere and quiet_for < SILENCE and not member.error()
        ):
            return state, None
    if state != "done" and (error := member.error()):
        return "failed", error
    if state == "running":
        return "stopped", "its process is gone"
    return state, folder.record.get("error")


def _seconds_left(rows: list[Row], steps: int | None) -> float | None:
    recent = [{"step": 0, "time": 0.0}, *rows][-RECENT_ROWS:]
    made, took = (recent[-1][key] - recent[0][key] for key in ("step", "time"))
    return max(steps - recent[-1]["step"], 0) * took / made if steps and made > 0 else None


def _under(path: Path, depth: int) -> Iterator[Member]:
    if (path / "sweep.json").is_file():
        yield from SweepFolder(path).members()
    elif (path / "run.json").is_file():
        yield _alone(path)
    elif depth < MAX_DEPTH:
        with contextlib.suppress(PermissionError):
            for child in sorted(path.iterdir()):
                if child.is_dir() and not child.name.startswith("."):
                    yield from _under(child, depth + 1)


def _alone(path: Path) -> Member:
    """Runs whose folders differ only in their seed, as `NAME-s1` and `NAME-s2`, are one variant."""
    seed, whole = _setting(path / "config.yaml", "seed") or 0, path.resolve()
    name = re.sub(rf"(^|[-_])(s|seed[-_]?){seed}$", "", whole.name) or whole.parent.name
    return Member(name, seed, path, in_sweep=False)


def _setting(config: Path, key: str) -> Any:
    with contextlib.suppress(InputError):
        return yaml_io.read_file(config).get(key)
    return None

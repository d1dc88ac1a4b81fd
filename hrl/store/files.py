"""Writing files so that a kill or a full disk leaves the old version whole."""

import contextlib
import errno
import json
import math
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from hrl.core.errors import InputError

LEASE = 60.0
"""Without `flock`, the seconds after which a dead process on another host loses a lock."""
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL)


class Damaged(InputError):
    """A file that hrl wrote is missing, or cannot be read."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which replaces `path` if the write succeeds."""
    partial = path.with_name(f".partial-{path.name}")
    try:
        yield partial
        if partial.is_file():
            sync(partial)
        partial.replace(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
        partial.unlink(missing_ok=True)


def sync(path: Path) -> None:
    with path.open("ab") as file:
        os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, data: Any) -> None:
    write_text(path, json.dumps(data, indent=2) + "\n")


def append_numbers(path: Path, row: dict[str, float]) -> None:
    """Add a line of JSON to a file. JSON has no NaN or infinity, so those become null."""
    finite = {name: x if math.isfinite(x) else None for name, x in row.items()}
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(finite) + "\n")


@contextlib.contextmanager
def only_writer(folder: Path, doing: str) -> Iterator[None]:
    """Hold the folder's lock. A process that dies loses it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = _acquire(folder, timeout=1)  # a reader may be looking
    except filelock.Timeout as error:
        hint = f" If it was killed, wait {LEASE:.0f} s." * error.lock_file.endswith(".lease")
        raise InputError(
            f"another process is {doing} in {folder}. Stop it, or choose another --out.{hint}"
        ) from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


def has_writer(folder: Path) -> bool:
    if not (folder / ".lock").exists():
        return False
    try:
        _acquire(folder, timeout=0).release()
    except OSError as error:  # which a time-out is too
        return isinstance(error, filelock.Timeout)
    return False


def _acquire(folder: Path, timeout: float) -> filelock.BaseFileLock:
    """Lustre and some NFS mounts have no `flock`. There the lock is a file that is kept fresh."""
    lock: filelock.BaseFileLock = filelock.FileLock(folder / ".lock", fallback_to_soft=False)
    try:
        lock.acquire(timeout)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        lock = filelock.SoftFileLease(folder / ".lease", lease_duration=LEASE)
        lock.acquire(timeout)
    return lock

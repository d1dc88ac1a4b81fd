"""Writing files so that a kill or a full disk leaves the old version whole."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from hrl.core.errors import InputError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` if all goes well."""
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


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """A JSON file that carries a `format` version."""
    try:
        data = json.loads(path.read_text(encoding="utf-8-sig"))
        version = int(data["format"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is missing or damaged ({error}).") from None
    if version > newest:
        raise InputError(
            f"{path} has format {version}, and this hrl reads up to {newest}. Upgrade hrl."
        )
    return data


@contextlib.contextmanager
def only_writer(folder: Path, doing: str) -> Iterator[None]:
    """The system frees the lock when a process dies."""
    lock = filelock.FileLock(folder / ".lock", timeout=1)  # a reader may be looking
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"another process is {doing} in {folder}. Stop it, or choose another --out."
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
        with filelock.FileLock(folder / ".lock", timeout=0):
            return False
    except OSError as error:  # which a time-out is too
        return isinstance(error, filelock.Timeout)

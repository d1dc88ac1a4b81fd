"""`run.json`: what it must hold, and what it says about the software that made a run."""

import contextlib
import importlib.metadata
import platform
import subprocess
from pathlib import Path
from typing import Any

import pydantic

from hrl.store import formats

PACKAGES = ("hrl", "torch", "numpy", "gymnasium", "gymnasium-robotics", "mujoco", "wandb")
LASTING = ("id", "path", "code", "wandb", "wandb_run", "data_note")
"""The entries that a checkpoint keeps too, so that a damaged `run.json` can be recovered."""


class _CodeVersion(pydantic.BaseModel, strict=True):
    step: int
    files: dict[str, str] | None


class _Record(pydantic.BaseModel, strict=True):
    """The entries that hrl reads back."""

    status: str
    step: int
    id: str = ""
    path: str = ""
    data_note: str = ""
    code: list[_CodeVersion] = []
    wandb: str | None = None
    wandb_run: dict[str, str | None] = {}


def read(path: Path) -> dict[str, Any]:
    """Raises `files.Damaged` if the file is missing, or is not such a record."""
    return formats.open_json(path, "run", _Record)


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

"""Reading the configs of many runs quickly, for display. Nothing that they name is imported."""

import contextlib
import copy
import functools
import re
from pathlib import Path
from typing import Any

from hrl.core import secrets, yaml_io
from hrl.core.errors import InputError
from hrl.store import formats


def read(file: Path, version: int = 1, skip: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return a config that hrl wrote, migrated and with secrets masked, or {} if it is unreadable.

    Args:
        file: A run's `config.yaml`, or the config that a sweep keeps beside the run's folder.
        version: The format of the run.
        skip: Top-level keys that are not needed, and so are not parsed.
    """
    config: dict[str, Any] = {}
    with contextlib.suppress(OSError):
        for entry in re.finditer(r"^(\w+):.*(\n[ -].*)*", yaml_io.decode(file.read_bytes()), re.M):
            config |= {} if entry[1] in skip else _parse(entry[0])
    return formats.migrate("config", copy.deepcopy(config), version)


def value_at(data: Any, key: str) -> Any:
    """Return the value at a dotted key, or None if there is none."""
    for part in key.split("."):
        if isinstance(data, list):
            data = {str(index): item for index, item in enumerate(data)}
        data = data.get(part) if isinstance(data, dict) else None
    return data


@functools.lru_cache(maxsize=1024)
def _parse(entry: str) -> dict[str, Any]:
    """Parse YAML through a cache, since a sweep's runs share most top-level entries."""
    with contextlib.suppress(InputError):
        if isinstance(data := yaml_io.read_text(entry, "config.yaml"), dict):
            return secrets.mask(data)
    return {}

"""`paper=true`: a published method's own settings, in place of a preset's.

In a config file, `paper` is either that switch or the mapping of settings that it turns on. Its
key `by_env` holds the values that differ between tasks, as overrides under patterns of env names.
"""

import logging
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import pydantic

from hrl import presets
from hrl.core import yaml_io
from hrl.core.errors import InputError

Layer = tuple[Path | None, dict[str, Any]]
"""A config's keys, and its file if it has one."""


def choose(layers: list[Layer], override: Any) -> list[dict[str, Any]]:
    """The mappings to merge, in order: each config and, if they are on, its paper's settings."""
    found = [data.pop("paper", None) for _, data in layers]
    switches = [x for x in found if not isinstance(x, dict)] + [override]
    if not [False, *(_read(x) for x in switches if x is not None)][-1]:
        return [data for _, data in layers]
    chosen, has_paper = [], False
    for (path, data), settings in zip(layers, found, strict=True):
        chosen.append(data)
        if isinstance(settings, dict):
            chosen.append(settings)
            has_paper = True
        elif path in presets.files().values():  # skew-fit's paper is not that of its parent
            has_paper = False
    if not has_paper:
        names = [name for name, x in presets.files().items() if "paper" in yaml_io.read_file(x)]
        raise InputError(
            "paper=true, but this config has no settings from a paper. These presets have them: "
            f"{', '.join(names)}."
        )
    return chosen


def for_env(table: Any, env: Any) -> list[tuple[str, Any]]:
    """The overrides in `by_env` under every key that matches: globs, with spaces between them."""
    if table is None or env is None:
        return []
    if not isinstance(table, dict) or not all(isinstance(x, dict) for x in table.values()):
        raise InputError("by_env: this should map patterns to overrides, as `cube-*: {steps: 5}`.")
    name = str(env).rpartition(":")[2]
    found = [x for key, x in table.items() if any(fnmatchcase(name, p) for p in str(key).split())]
    if not found:
        logging.getLogger("hrl").warning(
            "paper=true has no values of its own for %s, so it uses the method's defaults.", name
        )
    return [(str(key), value) for overrides in found for key, value in overrides.items()]


def _read(switch: Any) -> bool:
    try:
        return pydantic.TypeAdapter(bool).validate_python(switch)
    except pydantic.ValidationError:
        raise InputError(f"paper: this should be true or false, but is {switch!r:.80}.") from None

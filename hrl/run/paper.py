"""`paper=true`: a published method's own settings, in place of a preset's.

In a config file, `paper` is either that switch or the mapping of settings that it turns on.
"""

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


def _read(switch: Any) -> bool:
    try:
        return pydantic.TypeAdapter(bool).validate_python(switch)
    except pydantic.ValidationError:
        raise InputError(f"paper: this should be true or false, but is {switch!r:.80}.") from None

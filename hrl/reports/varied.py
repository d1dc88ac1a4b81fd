"""Finding the settings that differ between a report's runs."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hrl.config.run import RunConfig
from hrl.core import code, yaml_io
from hrl.study import settings

NOT_SETTINGS = ("seed", "wandb")
"""Every table has the seed already, and `wandb` holds only what the run is called there."""
ABSENT: Any = ""
Key = tuple[str | int, ...]


def is_setting(column: str) -> bool:
    """Whether a column in a table of curves is a config key. The column `task` is a name."""
    first = column.partition(".")[0]
    return first in RunConfig.model_fields and first not in NOT_SETTINGS and column != "task"


def read(configs: Sequence[Path], also: Sequence[str] = ()) -> list[dict[str, Any]]:
    """For each config, the settings that differ among them, and those of `also`, by dotted key.

    Where the runs have different modules, that is one difference, in `type`. A module's own
    settings count only where the runs that have them disagree.
    """
    entries = [_entries(config) for config in configs]
    names = [x for x in RunConfig.model_fields if len({own.get(x) for own in entries if own}) > 1]
    names += [key.partition(".")[0] for key in also]
    found: list[dict[str, Any]] = [{} for _ in configs]
    for name in dict.fromkeys(x for x in names if x not in NOT_SETTINGS):
        # Parsing YAML is slow, so each different text is parsed once.
        holders = {own[name]: x for own, x in zip(entries, configs, strict=True) if name in own}
        values = {text: portable(settings.read(config, name)) for text, config in holders.items()}
        lacking = [ABSENT] * any(own and name not in own for own in entries)
        keys = [*_differing((name,), [*values.values(), *lacking])]
        keys += [tuple(key.split(".")) for key in also if key.partition(".")[0] == name]
        cells = {
            text: {".".join(map(str, key)): _cell(_at(value, key[1:])) for key in keys}
            for text, value in values.items()
        }
        for own, row in zip(entries, found, strict=True):
            row |= cells.get(own.get(name, ""), {})
    return found


def portable(value: Any) -> Any:
    """Without the folders of the user's files, which may have moved."""
    if isinstance(value, dict):
        return {key: portable(item) for key, item in value.items()}
    return [portable(x) for x in value] if isinstance(value, list) else code.identity(value)


def _entries(config: Path) -> dict[str, str]:
    """The text of each top-level key. A run that has no config has none."""
    try:
        text = yaml_io.decode(config.read_bytes())
    except OSError:
        return {}
    return {x[1]: x[0] for x in re.finditer(r"^(\w+):.*(\n[ -].*)*", text, re.M)}


def _differing(key: Key, values: list[Any]) -> Iterator[Key]:
    """The keys at or under `key` where `values` are not all the same."""
    if all(value == values[0] for value in values):
        return
    given = [value for value in values if value not in (None, ABSENT, {}, [])]
    if not given:  # a run lacks the keys that are newer than it
        return
    if all(isinstance(x, dict) for x in given):
        names = dict.fromkeys(name for x in given for name in x)
        kinds = [_at(x, ("type",)) for x in values]
        if "type" in names and any(kind != kinds[0] for kind in kinds):
            yield (*key, "type")
            for name in (x for x in names if x != "type"):
                yield from _differing((*key, name), [x[name] for x in given if name in x])
        elif key[-1] == "below" and len(given) < len(values):  # only some have this level
            for name in names:
                own = [_at(x, (name,)) for x in values]
                yield from (x for x in _differing((*key, name), own) if x[-1] == "type")
            yield from _differing(key, given)
        else:
            for name in names:
                yield from _differing((*key, name), [_at(x, (name,)) for x in values])
    elif all(isinstance(x, list) and all(isinstance(y, dict) for y in x) for x in given):
        for index in range(max(map(len, given))):
            yield from _differing((*key, index), [_at(x, (index,)) for x in values])
    else:
        yield key


def _at(value: Any, key: Key) -> Any:
    """A module that is turned off has the type None."""
    for part in key:
        if isinstance(value, list) and str(part).isdecimal() and int(part) < len(value):
            value = value[int(part)]
        elif isinstance(value, dict):
            value = value.get(part, ABSENT)
        else:
            value = None if value is None and part == "type" else ABSENT
    return value


def _cell(value: Any) -> Any:
    """Numbers and text as they are, and all else as an override would write it."""
    is_plain = isinstance(value, str | int | float) and not isinstance(value, bool)
    return value if is_plain else json.dumps(value, ensure_ascii=False)

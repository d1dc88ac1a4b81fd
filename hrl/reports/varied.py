"""Finding the settings that differ between the runs of a report."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from hrl.config.run import RunConfig
from hrl.core import code

SETTINGS = [key for key in RunConfig.model_fields if key not in ("seed", "wandb")]
"""The top-level keys that count. Every table has the seed, and `wandb` only names the run."""
ABSENT: Any = ""
EMPTY: tuple[Any, ...] = (None, ABSENT, {}, [])
Key = tuple[str | int, ...]


def is_setting(column: str) -> bool:
    """Tell whether a column of `curves.csv` is a config key. The column `task` is a name."""
    return column.partition(".")[0] in SETTINGS and column != "task"


def varied_settings(configs: Sequence[dict], also: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Return each config's values for the dotted keys that differ among them, and for `also`.

    Different modules count as one difference, in `type`. A module's own settings count only where
    the runs that have that module disagree.
    """
    keys: list[Key] = []
    for name in SETTINGS:
        distinct = {repr(value := config.get(name, ABSENT)): value for config in configs}
        keys += _differing((name,), [without_folders(value) for value in distinct.values()])
    keys += [tuple(key.split(".")) for key in also]
    return [{".".join(map(str, key)): _cell(_at(x, key)) for key in keys} for x in configs]


def without_folders(value: Any) -> Any:
    """Drop the folders from the paths of the user's files, since a project may have moved."""
    if isinstance(value, dict):
        return {key: without_folders(item) for key, item in value.items()}
    return list(map(without_folders, value)) if isinstance(value, list) else code.identity(value)


def _differing(key: Key, values: list[Any]) -> Iterator[Key]:
    """Yield the keys at or under `key` where `values` are not all the same."""
    given = [value for value in values if value not in EMPTY]
    if not given or all(value == values[0] for value in values):
        return
    if all(isinstance(x, dict) for x in given):
        names = dict.fromkeys(name for x in given for name in x)
        kinds = [_at(x, ("type",)) for x in values]
        if "type" in names and any(kind != kinds[0] for kind in kinds):
            yield (*key, "type")
            for name in (x for x in names if x != "type"):
                yield from _differing((*key, name), [x[name] for x in given if name in x])
            return
        inner = (y for x in names for y in _differing((*key, x), [_at(z, (x,)) for z in values]))
        if key[-1] == "below" and len(given) < len(values):  # only some runs have this level
            yield from (x for x in inner if x[-1] == "type")
            yield from _differing(key, given)
        else:
            yield from inner
    elif all(isinstance(x, list) and all(isinstance(y, dict) for y in x) for x in given):
        for index in range(max(map(len, given))):
            yield from _differing((*key, index), [_at(x, (index,)) for x in values])
    else:
        yield key


def _at(value: Any, key: Key) -> Any:
    """Return the value at `key`, or `ABSENT`. The `type` of an empty slot is None."""
    for part in key:
        if isinstance(value, list) and str(part).isdecimal() and int(part) < len(value):
            value = value[int(part)]
        elif isinstance(value, dict):
            value = value.get(part, ABSENT)
        else:
            value = None if value is None and part == "type" else ABSENT
    return value


def _cell(value: Any) -> Any:
    """Keep numbers and text, and write anything else as an override would."""
    value = without_folders(value)
    is_plain = isinstance(value, str | int | float) and not isinstance(value, bool)
    return value if is_plain else json.dumps(value, ensure_ascii=False)

"""The parts of a config that W&B cannot filter or group by, in a form that it can.

W&B makes a column of every entry of a nested mapping, but none of what lies in a list.
"""

import hashlib
import json
from typing import Any

from hrl.agent.config import LIST_SLOTS
from hrl.config.run import RunConfig
from hrl.core.secrets import mask
from hrl.store.folder import FREE_KEYS, FREE_LEVEL_KEYS

MODULE_LISTS = (*LIST_SLOTS, "wrappers")


def of(config: RunConfig) -> dict[str, Any]:
    """`variant`, `levels`, and each list of the config under its own path, as text or by type.

    For example, `agent.explore.types` is "ou, warmup", `agent.explore.ou.std` is that module's
    setting, and `agent.learner.hidden` is "256, 256".
    """
    data = mask(config.to_data())
    levels, level = 0, data["agent"]
    while level:
        levels, level = levels + 1, level["below"]
    return {"variant": _variant(mask(config.to_data())), "levels": levels, **_lists(data)}


def _variant(data: dict[str, Any]) -> str:
    """A short name that runs share if they differ only in their seed, or in what a resume may."""
    for key in ("seed", *FREE_KEYS):
        group, _, name = key.rpartition(".")
        (data[group] if group else data).pop(name, None)
    level = data["agent"]
    acting = (level["policy"] or level["learner"])["type"]
    while level:
        for key in FREE_LEVEL_KEYS:
            del level[key]
        level = level["below"]
    return f"{acting}-{hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:6]}"


def _lists(data: dict[str, Any]) -> dict[str, Any]:
    """Only the branches that lead to a list."""
    found = {}
    for key, value in data.items():
        if isinstance(value, list):
            found[key] = _modules(value) if key in MODULE_LISTS else _text(value)
        elif isinstance(value, dict) and (below := _lists(value)):
            found[key] = below
    return found


def _modules(items: list[Any]) -> dict[str, Any]:
    """By type, so that a module has the same columns wherever it comes in the list."""
    by_type: dict[str, Any] = {}
    for item in items:
        settings = dict(item) if isinstance(item, dict) else {"type": item}
        first = name = str(settings.pop("type", "")).rpartition("/")[2].replace(".", "_")
        count = 1
        while name in by_type or name == "types":
            name = f"{first}_{(count := count + 1)}"
        by_type[name] = {k: _text(x) if isinstance(x, list) else x for k, x in settings.items()}
    return {"types": _text(list(by_type))} | {name: x for name, x in by_type.items() if x}


def _text(items: list[Any]) -> str:
    return ", ".join(x if isinstance(x, str) else json.dumps(x) for x in items) or "none"

"""Extra config entries that let W&B filter and group runs.

W&B makes a column for each entry of a nested mapping, but none for the items of a list.
"""

import hashlib
import json
from typing import Any

from hrl.agent.config import LIST_SLOTS
from hrl.config.run import RunConfig
from hrl.core.config import levels
from hrl.core.secrets import mask
from hrl.run.resume import FREE_KEYS, FREE_LEVEL_KEYS

MODULE_LISTS = (*LIST_SLOTS, "wrappers")


def of(config: RunConfig) -> dict[str, Any]:
    """Return `variant`, `levels`, and each list in the config as text or by module type.

    For example, `agent.explore.types` is "ou, warmup", `agent.explore.ou.std` is that module's
    setting, and `agent.learner.hidden` is "256, 256".
    """
    data = mask(config.to_data())
    lists = _lists(data)
    return {"variant": _variant(data), "levels": len(list(levels(data))), **lists}


def _variant(data: dict[str, Any]) -> str:
    """A name shared by runs that differ only in seed, or in keys that may change on a resume."""
    for key in ("seed", *FREE_KEYS):
        group, _, name = key.rpartition(".")
        (data[group] if group else data).pop(name, None)
    for _, level in levels(data):
        for key in FREE_LEVEL_KEYS:
            del level[key]
    acting = (data["agent"]["policy"] or data["agent"]["learner"])["type"]
    return f"{acting}-{hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:6]}"


def _lists(data: dict[str, Any]) -> dict[str, Any]:
    """The branches of `data` that end in a list, with each list converted to columns."""
    found = {}
    for key, value in data.items():
        if isinstance(value, list):
            found[key] = _modules(value) if key in MODULE_LISTS else _text(value)
        elif isinstance(value, dict) and (below := _lists(value)):
            found[key] = below
    return found


def _modules(items: list[Any]) -> dict[str, Any]:
    """Key modules by type, so that their columns do not depend on their place in the list."""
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

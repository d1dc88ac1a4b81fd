"""Changing a config while it is still plain data: merging in another, or setting a dotted key."""

from collections.abc import Mapping
from typing import Any

from hrl.agent.config import LIST_SLOTS
from hrl.core import registry, yaml_io
from hrl.core.config import Config, levels
from hrl.core.errors import InputError, warn_once

Data = dict[str, Any]


def as_data(value: Any, depth: int = 0) -> Any:
    """Return a copy of `value` in which configs and mappings are dicts, and tuples are lists."""
    if depth > yaml_io.MAX_DEPTH:
        raise InputError(f"a config can be nested {yaml_io.MAX_DEPTH} deep, and this is deeper.")
    if isinstance(value, Config):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return {key: as_data(item, depth + 1) for key, item in value.items()}
    return [as_data(x, depth + 1) for x in value] if isinstance(value, list | tuple) else value


def merge(base: Any, change: Any) -> Any:
    """Return `base` with `change` applied. Mappings are merged, and other values are replaced.

    If a module's `type` changes, it keeps those of its settings that the new type also has.
    """
    if isinstance(base, str) and isinstance(change, dict) and registry.knows(base):
        base = {"type": base}
    if not (isinstance(base, dict) and isinstance(change, dict)):
        return change
    kind = change.get("type")
    if isinstance(kind, str) and kind != base.get("type") and registry.knows(kind):
        known = registry.lookup(kind).Config.model_fields
        base = {key: value for key, value in base.items() if key in known}
    return {**base, **{key: merge(base.get(key), value) for key, value in change.items()}}


def override(data: Data, key: str, value: Any) -> None:
    """Set one dotted key in place. A list's item is chosen by its position or its module's name."""
    if (depth := key.count(".") + 1) > yaml_io.MAX_DEPTH:
        raise InputError(
            f"the key {key:.40}... has {depth:,} parts, and the most is {yaml_io.MAX_DEPTH}."
        )

    def change(node: Any, path: list[str], parent: str = "") -> Any:
        if not path:
            return as_data(value, depth)
        first, rest = path[0], path[1:]
        if parent in LIST_SLOTS and _is_named(node, first):
            node = [node]
        if isinstance(node, list):
            index = _position(node, first, key, by_name=parent in LIST_SLOTS)
            old = node[index] if index < len(node) else None
            return [*node[:index], change(old, rest), *node[index + 1 :]]
        if node is None and first == "0":
            return [change(None, rest)]
        if isinstance(node, str):
            node = {"type": node}
        node = node if isinstance(node, dict) else {}
        new = change(node.get(first), rest, first)
        return merge(node, {first: new}) if first == "type" else {**node, first: new}

    changed = change(data, key.split("."))
    data.clear()
    data.update(changed)
    add_to_lists(data)


def adds(key: str) -> bool:
    """Whether a dotted key adds to a list of modules, at its end or at its start."""
    return key.endswith("+") or key.rpartition(".")[2].startswith("+")


def add_to_lists(data: Data) -> None:
    """Move the modules under `stages+` to the end of `stages`, and `+stages` to its start."""
    for path, level in levels(data):
        for slot in (x for x in LIST_SLOTS if level.keys() & {f"+{x}", f"{x}+"}):
            if level.get("load") and slot not in level:
                raise InputError(
                    f"{path}.{slot}: a level with `load` may take its modules from that run, so "
                    "none can be added. Write the whole list, with no `+`."
                )
            parts = (level.pop(key, None) for key in (f"+{slot}", slot, f"{slot}+"))
            level[slot] = [module for part in parts for module in as_list(part)]


def listed_modules(data: Data) -> dict[str, list[str]]:
    """The names of the modules in each list slot, by the slot's dotted key."""
    return {
        f"{path}.{slot}": [_name(x) for x in as_list(level.get(slot)) if x is not None]
        for path, level in levels(data)
        for slot in LIST_SLOTS
    }


def warn_of_dropped(before: Mapping[str, list[str]], data: Data) -> None:
    """Warn if a list has both gained and lost modules, since the user may have meant to add one.

    Explorers are not checked, because they are normally chosen as a whole.
    """
    for key, now in listed_modules(data).items():
        dropped = [x for x in before.get(key, ()) if x not in now]
        if dropped and set(now) - set(before[key]) and not key.endswith(".explore"):
            level, _, slot = key.rpartition(".")
            warn_once(
                f"{key} replaces the list, and so drops {', '.join(dropped)}. To keep what it had, "
                f"add at its end with {key}+=NAME, or at its start with {level}.+{slot}=NAME."
            )


def as_list(slot: Any) -> list[Any]:
    return slot if isinstance(slot, list) else [] if slot is None else [slot]


def _name(module: Any) -> str:
    return registry.plain_name(str(module.get("type") if isinstance(module, dict) else module))


def _is_named(module: Any, part: str) -> bool:
    """Whether `part` of a key names the only module of a list slot, and not one of its settings."""
    if not isinstance(module, str | dict) or _name(module) != part or not registry.knows(part):
        return False
    return part not in registry.lookup(part).Config.model_fields


def _position(items: list[Any], part: str, key: str, by_name: bool) -> int:
    """The index in `items` that `part` of a key selects, by number or by a module's name."""
    names = [_name(x) if by_name and x is not None else None for x in items]
    if part.isdecimal() and int(part) <= len(items):
        return int(part)
    if names.count(part) == 1:
        return names.index(part)
    unique = [x for x in names if x and names.count(x) == 1]
    hint = f" A module's name works too: {', '.join(unique)}." if unique else ""
    raise InputError(
        f"{key}: that is a list of {len(items)}, so {part!r} should be a position from 0 to "
        f"{len(items) - 1}, or {len(items)} to add to it.{hint}"
    )

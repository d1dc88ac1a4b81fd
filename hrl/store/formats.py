"""The version of each stored format, and the one place where older files are migrated."""

import functools
import json
from pathlib import Path
from typing import Any

import pydantic

from hrl.core import state
from hrl.core.errors import InputError
from hrl.store.files import Damaged
from hrl.store.migration_types import Data, Migration
from hrl.store.migrations import MIGRATIONS

VERSIONS = {
    "run": 3,  # run.json
    "config": 3,  # config.yaml, whose version is in the run.json beside it
    "label": 3,  # checkpoint.json
    "checkpoint": 3,  # state.safetensors, whose version is in its label
    "policy": 3,  # policy.json, and the weights beside it
    "sweep": 2,
    "search": 1,
}
"""The version that this release writes, by kind of file."""


def open_json(path: Path, kind: str, schema: type[pydantic.BaseModel] | None = None) -> Data:
    """Read a JSON file that has a `format` entry, and migrate it. That entry stays as it was.

    Raises:
        Damaged: The file is missing, cannot be parsed, or does not match `schema`.
        InputError: A later release wrote it.
    """
    try:
        data = json.loads(path.read_text(encoding="utf-8-sig"))
        if (version := int(data["format"])) <= VERSIONS[kind]:
            migrate(kind, data, version)
            if schema is not None:
                schema.model_validate(data)
    except pydantic.ValidationError as error:
        raise Damaged(f"{path} is damaged, in its entry {error.errors()[0]['loc'][0]!r}.") from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise Damaged(f"{path} is missing or damaged ({error}).") from None
    if version > VERSIONS[kind]:
        raise InputError(
            f"{path} has format {version}, and this hrl reads up to {VERSIONS[kind]}. Upgrade hrl."
        )
    return data


def migrate(kind: str, data: Data, version: int) -> Data:
    """Bring the contents of a file from `version` up to date, in place, and return them."""
    for migration in _after(version):
        migration.edit_file(kind, data)
    return data


def migrate_states(states: list[state.State], version: int) -> None:
    """Have `state.load` migrate these saved objects, and all that are nested in them.

    That has to wait until they are loaded, since stored state does not say what class it is for.
    """
    if migrations := _after(version):
        pending = functools.partial(_migrate_state, migrations)
        for saved in [*states, *_nested_objects(states)]:
            saved.setdefault(state.HEADER, {"absent": True})["pending"] = pending


def _after(version: int) -> list[Migration]:
    return [entry for to, entries in MIGRATIONS.items() if to > version for entry in entries]


def _migrate_state(migrations: list[Migration], owner: state.Stateful, saved: state.State) -> None:
    for migration in migrations:
        migration.edit_state(owner, saved)


def _nested_objects(tree: Any) -> list[state.State]:
    if not isinstance(tree, dict | list):
        return []
    if isinstance(tree, dict) and tree.keys() == {"object"}:
        return [tree["object"], *_nested_objects(list(tree["object"].values()))]
    items = tree.values() if isinstance(tree, dict) else tree
    return [found for item in items for found in _nested_objects(item)]

"""The kinds of entry in `migrations.MIGRATIONS`.

An entry leaves alone any data that is already in its new form, so it is safe to apply twice.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from hrl.core import registry
from hrl.core.config import levels
from hrl.core.state import HEADER, State, Stateful, capture

Data = dict[str, Any]
INITIAL: Any = object()
"""A value for `NewAttribute` that stands for whatever a newly built object has."""


class Migration:
    """One change to what is stored. A subclass overrides one of the two methods."""

    def edit_file(self, kind: str, data: Data) -> None:
        """Change the contents of a file in place. `kind` is a key of `formats.VERSIONS`."""

    def edit_state(self, owner: Stateful, state: State) -> None:
        """Change saved state in place, just before it is loaded into `owner`."""


@dataclass
class EditFile(Migration):
    """Any change to one kind of file. `edit(data)` works in place."""

    kind: str
    edit: Callable[[Data], None]

    def edit_file(self, kind: str, data: Data) -> None:
        if kind == self.kind:
            self.edit(data)


@dataclass
class EditState(Migration):
    """Any change to the state of a class and its subclasses, made by `edit(owner, state)`."""

    cls: type
    edit: Callable[[Any, State], None]

    def edit_state(self, owner: Stateful, state: State) -> None:
        if isinstance(owner, self.cls):
            self.edit(owner, state)


@dataclass
class RenamedAttribute(Migration):
    """A saved attribute of a class and its subclasses has a new name."""

    cls: type
    old: str
    new: str

    def edit_state(self, owner: Stateful, state: State) -> None:
        if isinstance(owner, self.cls):
            if self.old in state and self.new not in state:
                state[self.new] = state.pop(self.old)
            for names in (state[HEADER].get("late", []), state[HEADER].get("gone", [])):
                names[:] = [self.new if name == self.old else name for name in names]


@dataclass
class NewAttribute(Migration):
    """A class saves one more attribute. `value` keeps an old run as it was."""

    cls: type
    name: str
    value: Any = INITIAL

    def edit_state(self, owner: Stateful, state: State) -> None:
        is_absent = isinstance(owner, self.cls) and self.name not in state
        if is_absent and self.name in (initial := owner.state_dict()):
            state[self.name] = initial[self.name] if self.value is INITIAL else capture(self.value)


@dataclass
class RemovedAttribute(Migration):
    """A class no longer saves an attribute. A subclass that does save it keeps it."""

    cls: type
    name: str

    def edit_state(self, owner: Stateful, state: State) -> None:
        is_saved = isinstance(owner, self.cls) and self.name in state
        if is_saved and self.name not in owner.state_dict():
            del state[self.name]


@dataclass
class _KeyMigration(Migration):
    section: str | type
    """Where the key is: "" for the top of a run's config, a dotted path such as "eval", "level"
    for every level of the agent, a path such as "level.network", or the class of a module."""

    def sections(self, kind: str, data: Data) -> Iterator[Data]:
        if kind not in ("config", "policy"):
            return
        if isinstance(self.section, type):
            for node in _mappings(data.get("agent")):
                cls = registry.modules().get(str(node.get("type")))
                if cls is not None and issubclass(cls, self.section):
                    yield node
            return
        path = self.section.split(".") if self.section else []
        nodes: list[Any] = [data] if kind == "config" else []
        if path[:1] == ["level"]:
            nodes, path = [level for _, level in levels(data)], path[1:]
        for key in path:
            nodes = [node[key] for node in nodes if isinstance(node.get(key), dict)]
        yield from nodes


@dataclass
class NewKey(_KeyMigration):
    """A config key is new, and `value` keeps an old run as it was.

    A key whose default does that already needs no entry.
    """

    key: str
    value: Any

    def edit_file(self, kind: str, data: Data) -> None:
        for section in self.sections(kind, data):
            section.setdefault(self.key, self.value)


@dataclass
class RenamedKey(_KeyMigration):
    """A config key has a new name."""

    old: str
    new: str

    def edit_file(self, kind: str, data: Data) -> None:
        for section in self.sections(kind, data):
            if self.old in section:
                section[self.new] = section.pop(self.old)


@dataclass
class RemovedKey(_KeyMigration):
    """A config key is gone."""

    key: str

    def edit_file(self, kind: str, data: Data) -> None:
        for section in self.sections(kind, data):
            section.pop(self.key, None)


@dataclass
class MovedCode(Migration):
    """A part of hrl that stored files name has moved: `package.module` or `package.module:name`."""

    old: str
    new: str

    def edit_file(self, kind: str, data: Data) -> None:
        if kind in ("config", "policy"):
            data |= self._moved(data)

    def _moved(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._moved(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._moved(item) for item in value]
        if isinstance(value, str) and self.old in (value, value.partition(":")[0]):
            return self.new + value.removeprefix(self.old)
        return value


def _mappings(node: Any) -> Iterator[Data]:
    if isinstance(node, dict):
        yield node
    if isinstance(node, dict | list):
        for item in list(node.values() if isinstance(node, dict) else node):
            yield from _mappings(item)

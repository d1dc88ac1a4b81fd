"""The registry of modules by name: built-in ones, users' own, and those of installed packages.

A user's module may take the name of a built-in one. The built-in module is then called `hrl.NAME`,
which is the name that presets and stored configs use for it.
"""

import functools
import importlib
import importlib.metadata
import inspect
import logging
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import pydantic

from hrl.core.config import ModuleConfig
from hrl.core.errors import InputError, describe, unknown
from hrl.core.module import Module
from hrl.core.network import Head, Network

ENTRY_POINT_GROUP = "hrl.modules"
M = TypeVar("M", bound=type[Module] | type[Network] | type[Head])
_modules: dict[str, Any] = {}


def register(name: str) -> Callable[[M], M]:
    """Return a class decorator that makes a module or a network available as `type: name`.

    If a built-in module has that name, your configs get your module, and presets keep theirs.
    """
    if not isinstance(name, str):
        raise InputError("register needs the module's name: @hrl.register('my-idea').")

    def add(cls: M) -> M:
        if not (isinstance(cls, type) and issubclass(cls, Module | Network | Head)):
            raise InputError(f"{name!r} must subclass hrl.Network, or hrl.Module or a role.")
        if not issubclass(cls.Config, ModuleConfig):
            raise InputError(f"{cls.__name__}.Config must subclass hrl.ModuleConfig.")
        if inspect.isabstract(cls):
            missing = ", ".join(sorted(vars(cls)["__abstractmethods__"]))
            raise InputError(f"{cls.__name__} must define: {missing}.")
        if not _is_built_in(cls):
            _load_built_ins()
        old = _modules.get(name)
        if old and _is_built_in(old) and not _is_built_in(cls):
            register(f"hrl.{name}")(old)
        # Running a file or a notebook cell again redefines the same class, which is no clash.
        elif old and old.__qualname__ != cls.__qualname__:
            raise InputError(f"{name!r} already names {old.__module__}.{old.__name__}. Rename it.")
        if "Config" not in vars(cls):
            cls.Config = pydantic.create_model("Config", __base__=cls.Config)
        cls.Config.type_name = name
        _modules[name] = cls
        return cls

    return add


def modules() -> dict[str, Any]:
    """Return every registered class, by name."""
    _load_built_ins()
    _load_plugins()
    return dict(sorted(_modules.items()))


def built_in_name(name: str) -> str:
    """The name that the built-in module `name` has now: another one, if a user has taken it."""
    return f"hrl.{name}" if f"hrl.{name}" in _modules else name


def plain_name(name: str) -> str:
    """A module's name as its author registered it, even if a user's module has taken that name."""
    return name.removeprefix("hrl.")


def knows(name: str) -> bool:
    return name in _modules or plain_name(name) in _modules or plain_name(name) in modules()


def lookup(name: str) -> Any:
    if not knows(name):
        hint = "A module of your own needs its file under `imports`."
        raise InputError(f"{unknown('module type', name, _modules)} {hint}")
    return _modules.get(name) or _modules[plain_name(name)]


def slot(role: Any) -> pydantic.BeforeValidator:
    """Return the validator of a config field that holds a module with the given role."""

    def read(value: Any) -> ModuleConfig:
        if isinstance(value, str):
            value = {"type": value}
        if isinstance(value, ModuleConfig):
            value = {"type": value.type_name, **dict(value)}
        if not isinstance(value, Mapping) or not isinstance(value.get("type"), str):
            raise ValueError("a module needs a `type`; `hrl list modules` shows them.")
        cls = lookup(value["type"])
        if not issubclass(cls, role):
            fitting = ", ".join(name for name, m in modules().items() if issubclass(m, role))
            raise ValueError(f"{value['type']!r} is no {role.__name__}. These are: {fitting}.")
        return cls.Config.model_validate({k: v for k, v in value.items() if k != "type"})

    return pydantic.BeforeValidator(read)


def _is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("hrl.")


def _load_built_ins() -> None:
    importlib.import_module("hrl.modules")


@functools.cache
def _load_plugins() -> None:
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry.load()
        except Exception as error:  # one broken package must not disable the others
            logging.getLogger("hrl").warning("skipped plug-in %s: %s", entry.name, describe(error))

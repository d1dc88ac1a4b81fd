"""Deciding what an unquoted `no`, `None` or `100.000` means when it is bound for an env.

hrl's own keys have types, which decide. Arguments of envs and wrappers, and reset options, have
none. For those the default of the parameter decides, and where there is none, the user is told.
"""

import contextlib
import functools
import inspect
import json
import logging
import re
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from hrl.core import code
from hrl.core.config import two_readings
from hrl.core.errors import InputError
from hrl.core.yaml_io import WORDS, Bare, Grouped
from hrl.envs.make import find_maker

_ARGUMENT = re.compile(
    r"(env_kwargs|reset_options|eval\.env_kwargs|eval\.(scenarios|tasks))\..+"
    r"|agent\.phases\.(tasks|unseen)\..+"
    r"|wrappers\.\d+\.(?!type$).+"
)
_FALSE = ("false", "no", "off", "f", "n", "0")
"""Text that hrl's own keys read as false, in any case, and that Python takes for true."""
log = logging.getLogger("hrl")


def settle(data: Any, ask_env: bool = False) -> Any:
    """A copy of a config's data in which every `Bare` and `Grouped` value has one meaning.

    Args:
        data: Nested dicts and lists. Their keys may be dotted.
        ask_env: Whether the env and its wrappers may be imported, to look at their parameters.
    """

    def copy(value: Any, path: str) -> Any:
        if isinstance(value, dict):
            return {key: copy(item, f"{path}{key}.") for key, item in value.items()}
        if isinstance(value, list):
            return [copy(item, f"{path}{index}.") for index, item in enumerate(value)]
        if not isinstance(value, Bare | Grouped):
            seems_false = ask_env and isinstance(value, str) and value.lower() in _FALSE
            if seems_false and _expected_type(data, path[:-1]) is bool:
                log.warning(
                    "%s: %r is text, which Python takes for true. Write false, with no quotes.",
                    path[:-1], value,
                )  # fmt: skip
            return value
        if not _ARGUMENT.fullmatch(key := path[:-1]):
            return str(value) if isinstance(value, Bare) else value
        return _meaning(key, value, _expected_type(data, key) if ask_env else None)

    return copy(data, "")


def _meaning(key: str, value: Bare | Grouped, expected: type | None) -> Any:
    if isinstance(value, Grouped):
        if expected is int:
            raise InputError(f"{key}: {two_readings(value)}")
        if expected is not float:
            log.warning("%s is read as %s, but %s", key, float(value), two_readings(value))
        return float(value)
    if expected is str:
        return str(value)
    if value not in WORDS:
        problem = f"{key}: {value} is text, not a number. Write numbers as 0.5, 1e4, .inf or [1, 2]"
        if expected in (int, float, tuple, list):
            raise InputError(f"{problem}.")
        log.warning("%s, and text in quotes.", problem)
        return str(value)
    if expected is not bool:
        read = json.dumps(WORDS[value])
        log.warning("%s: %s is read as %s. For text, put it in quotes.", key, value, read)
    return WORDS[value]


def _expected_type(data: dict[str, Any], key: str) -> type | None:
    """The type of the env's or the wrapper's parameter that `key` sets, if that can be told."""
    with contextlib.suppress(InputError, ImportError, AttributeError, TypeError, ValueError):
        match key.split("."):
            case ["env_kwargs", name]:
                return _env_parameter(data.get("env"), name)
            case ["eval", "env_kwargs", name]:
                return _env_parameter(data["eval"].get("env") or data.get("env"), name)
            case ["wrappers", index, name] if isinstance(data["wrappers"], list):
                kind = data["wrappers"][int(index)].get("type")
                if isinstance(kind, str):
                    kind = code.resolve(kind) if ":" in kind else getattr(gymnasium.wrappers, kind)
                return _parameter(kind, name)
    return None


def _env_parameter(env: Any, name: str) -> type | None:
    maker = find_maker(env) if isinstance(env, str) else env
    if isinstance(maker, functools.partial) and maker.func is gymnasium.make:
        if name == "max_episode_steps":
            return int
        if (spec := gymnasium.registry.get(maker.args[0])) is None:
            return None
        if spec.kwargs.get(name) is not None:
            return type(spec.kwargs[name])
        entry = spec.entry_point
        maker = load_env_creator(entry) if isinstance(entry, str) else entry
    return _parameter(maker, name)


def _parameter(maker: Callable[..., Any], name: str) -> type | None:
    """Base classes count too, since `**kwargs` are passed on to them."""
    for each in inspect.getmro(maker) if inspect.isclass(maker) else [maker]:
        if (parameter := inspect.signature(each).parameters.get(name)) is None:
            continue
        if parameter.default is not None and parameter.default is not parameter.empty:
            return type(parameter.default)
        return next((x for x in (bool, int, float, str) if parameter.annotation is x), None)
    return None

"""Keeping keys, tokens and passwords out of everything that is uploaded or reported.

A config can refer to an environment variable as `${env:NAME}`. Only the reference is stored, and
`expand` replaces it at the moment when the env is made. `mask` hides the secrets that were written
out in full.
"""

import os
import re
from collections.abc import Mapping
from typing import Any

from hrl.core.errors import InputError

MASK = "***"
_REFERENCE = re.compile(r"\$\{env:(\w+)\}")
_SECRET_NAME = re.compile(
    r"pass(word|wd|phrase|code)|secret|credential|authorization|cookie"
    r"|(api|access|private|licen[cs]e|auth|account|client|session|subscription)_?key"
    r"|(^|_)(pass|pwd|pw|pat|auth|bearer|jwt|sig|signature)$"
)
"""Names whose values are always secret. Names are matched in snake_case."""
_TOKEN_NAME = re.compile(r"token$|(^|_)(tokens|key|key_id)$")
"""Names whose values are secret if they are text: `max_tokens: 5` is no secret."""
_DICT_KEY = re.compile(
    r"(^|_)(obs|observation|goal|state|image|pixels?|info|mask|success|reward|action|filter)_key$"
)
"""Names that choose an entry of an observation or of `info`, such as `goal_key`."""
_URL_LOGIN = re.compile(
    r"(?<=://)(?!\$\{env:\w+\}@)(?P<user>[^\s/:@$]*:)?"
    r"(?P<value>[^\s/]+|(?<=:)(?!\d+/)[^\s@]+)(?=@)"  # a slash is allowed, unless after a port
)
_NAME_IN_TEXT = re.compile(r"""(?<![\w.-])([\w.-]+)(=|["']: *|: +)""")
_VALUE_IN_TEXT = re.compile(
    r""""[^"]*"|'[^']*'|\[[^]]*]|\$\{env:\w+\}|\{.*}|((Bearer|Basic|Token) )?[^\s&;}"']+"""
)
_BEARER = re.compile(r"(?<=\bBearer )(?P<value>[\w.~+/=-]{8,})")
_ORDINARY = re.compile(r".{0,5}|[a-z_]{1,15}")
"""Values that are too short or too common to be replaced wherever they occur."""
_seen: set[str] = set()
"""The secrets met in this process, which an env's error message may repeat with no name."""


def variables(data: Any) -> list[str]:
    """Return the names of the environment variables that `data` refers to, at any depth."""
    return _REFERENCE.findall(str(data))


def expand(data: Any) -> Any:
    """Return a copy of `data` in which each `${env:NAME}` is replaced by the variable's text.

    Its secrets are remembered, so that `mask` finds them in the messages of whatever receives it.
    """
    if isinstance(data, Mapping):
        mask(data)
        return {key: expand(item) for key, item in data.items()}
    if isinstance(data, list):
        return [expand(item) for item in data]
    return _REFERENCE.sub(_read_variable, data) if isinstance(data, str) else data


def mask(data: Any) -> Any:
    """Return a copy of `data` (text, or nested lists and mappings) with `***` for each secret.

    A secret is a value under a name such as `api_key`, `token` or `password`, or the login in a
    URL. Names are also found inside text, as in `env_kwargs.token=abc` and `?token=abc`.
    """
    if isinstance(data, Mapping):
        return {
            key: _hide(item) if _is_secret(str(key), item) else mask(item)
            for key, item in data.items()
        }
    if isinstance(data, list | tuple):
        return [mask(item) for item in data]
    return _mask_text(data) if isinstance(data, str) else data


def _read_variable(reference: re.Match[str]) -> str:
    if (value := os.environ.get(name := reference[1])) is None:
        raise InputError(
            f"the config refers to the environment variable {name}, which is not set. "
            f"Run `export {name}=...` on every machine that makes the env."
        )
    _remember(value)
    return value


def _is_secret(name: str, value: Any) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", name).lower()
    parts = name.split(".")
    if any(map(_SECRET_NAME.search, parts)):
        return True
    items = list(value.values()) if isinstance(value, Mapping) else value
    is_text = any(isinstance(x, str) for x in (items if isinstance(items, list) else [items]))
    return is_text and bool(_TOKEN_NAME.search(parts[-1])) and not _DICT_KEY.search(parts[-1])


def _hide(value: Any) -> Any:
    """Replace everything in `value` with the mask, except what cannot be a secret."""
    if isinstance(value, Mapping):
        return {key: _hide(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_hide(item) for item in value]
    if isinstance(value, bool | None) or _REFERENCE.fullmatch(text := str(value).strip("\"'")):
        return value
    _remember(text)
    return MASK


def _remember(secret: str) -> None:
    if not _ORDINARY.fullmatch(secret):
        _seen.add(secret)


def _mask_text(text: str) -> str:
    # An override is one word of a command line, so all of its value is secret, spaces included.
    name, equals, value = text.partition("=")
    if equals and re.fullmatch(r"[\w-]+(\.[\w-]+)+", name) and _is_secret(name, _typed(value)):
        return f"{name}={_hide(value)}"
    text = _URL_LOGIN.sub(lambda x: f"{x['user'] or ''}{_hide(x['value'])}", text)
    text = _BEARER.sub(lambda x: _hide(x["value"]), text)
    position = 0
    while named := _NAME_IN_TEXT.search(text, position):
        position, found = named.end(), _VALUE_IN_TEXT.match(text, named.end())
        opener = text[: named.start()].rstrip()[-1:]  # prose also says "key: value" and KEY=VALUE
        is_prose = named[1] == "KEY" or (named[1] == "key" and opener not in tuple("?&{,'\""))
        if found and not is_prose and _is_secret(named[1], _typed(found[0])):
            text = text[:position] + _hide(found[0]) + text[found.end() :]
    for secret in sorted(_seen, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def _typed(text: str) -> Any:
    """Tell short numbers and switches from text, as YAML would."""
    return None if re.fullmatch(r"[\d.,]{1,5}|(true|false|null),?", text) else text

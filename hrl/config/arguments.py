"""Reading the values that a config passes on to an env or a wrapper.

hrl's own keys have types, so `wandb.mode: off` is text and `frozen: no` is false. An env's
arguments have none, so one rule applies: unquoted `yes`, `no`, `on`, `off` and `None` are true,
false and null, and anything that only looks like a number is refused.
"""

import json
import re
from typing import Any

from hrl.core import secrets
from hrl.core.config import two_readings
from hrl.core.errors import InputError, warn_once
from hrl.core.yaml_io import GROUPED, WORDS, Ambiguous

_ENV_ARGUMENT = re.compile(r"(eval\.)?(env_kwargs|wrappers)(\..+)?(?<!\.type)")
_RESET_OPTION = re.compile(
    r"(reset_options|eval\.(scenarios|tasks)|agent\.phases\.(tasks|unseen))\..+"
)


def settle(data: Any, path: str = "") -> Any:
    """Return a copy of a config's data, nested or by dotted key, with no `Ambiguous` value left."""
    if isinstance(data, dict):
        return {key: settle(item, f"{path}{key}.") for key, item in data.items()}
    if isinstance(data, list):
        return [settle(item, f"{path}{index}.") for index, item in enumerate(data)]
    if not isinstance(data, str):
        return data
    is_env_argument = _ENV_ARGUMENT.fullmatch(key := path[:-1])
    if not is_env_argument and secrets.variables(data):
        raise InputError(
            f"{key}: ${{env:NAME}} works only in the arguments of envs and wrappers. Write the "
            "value here, or read os.environ in your own code."
        )
    if isinstance(data, Ambiguous) and (is_env_argument or _RESET_OPTION.fullmatch(key)):
        return _read_argument(key, data)
    return str(data) if isinstance(data, Ambiguous) else data


def _read_argument(key: str, text: str) -> bool | None:
    if text in WORDS:
        read = json.dumps(WORDS[text])
        warn_once(f"{key}: {text} is read as {read}. For text, put it in quotes.")
        return WORDS[text]
    if GROUPED.fullmatch(text):
        raise InputError(f"{key}: {two_readings(float(text))}")
    raise InputError(
        f"{key}: {text} is text, not a number. Write a number as 0.5, 1e4, .inf or [1, 2]. For "
        f"text, put it in quotes: \"{key}='{text}'\" on the command line."
    )

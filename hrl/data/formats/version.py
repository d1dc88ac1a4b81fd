"""The version that every dataset written here carries."""

from typing import Any

from hrl.core.errors import InputError

VERSION_KEY, VERSION = "hrl_format", 1


def check_version(found: Any, name: str) -> None:
    if int(found) > VERSION:
        raise InputError(
            f"{name} has format {found}, and this hrl reads up to {VERSION}. Upgrade hrl."
        )

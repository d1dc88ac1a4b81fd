"""The version that every dataset written here carries, and the note on where it came from."""

from typing import Any

from hrl.core.errors import InputError

VERSION_KEY, VERSION = "hrl_format", 1
ORIGIN_KEY = "hrl_origin"


def check_version(found: Any, name: str) -> None:
    if int(found) > VERSION:
        raise InputError(
            f"{name} has format {found}, and this hrl reads up to {VERSION}. Upgrade hrl."
        )


def one_line(origin: Any) -> str:
    """A stored origin, fit to show. Anybody may have written it."""
    return "".join(filter(str.isprintable, " ".join(str(origin).split())))[:500]

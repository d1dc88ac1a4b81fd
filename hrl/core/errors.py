"""The errors that hrl raises on purpose, each with a message that needs no traceback."""

import difflib
import functools
import logging
from collections.abc import Iterable


class InputError(ValueError):
    """The user's input is wrong. The message names the cause and the fix."""


class OtherConfig(InputError):
    """A folder holds a run that was begun with another config."""


class RunError(RuntimeError):
    """A run cannot go on, for a cause that the message names."""


class Stopped(BaseException):
    """A signal stopped the run, after a checkpoint."""

    def __init__(self, signal: int) -> None:
        super().__init__(f"stopped by signal {signal}")
        self.signal = signal


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """Return a message for a name that is not in `known`, with the closest matches."""
    by_lower = {option.lower(): option for option in known}
    near = difflib.get_close_matches(str(name).lower(), by_lower, n=3, cutoff=0.6)
    message = f"unknown {kind} {name!r}."
    if near:
        return f"{message} Did you mean {' or '.join(repr(by_lower[n]) for n in near)}?"
    if 0 < len(by_lower) <= 40:
        return f"{message} Choose from: {', '.join(sorted(by_lower.values()))}."
    return message


@functools.cache
def warn_once(message: str) -> None:
    """Log a warning once in each process, since a config is read many times."""
    logging.getLogger("hrl").warning("%s", message)


def describe(error: BaseException) -> str:
    """Format an exception's type and message on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())

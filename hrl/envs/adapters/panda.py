"""Making panda-gym's envs without the lines that PyBullet prints for each one."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from hrl.core import machine


def is_id(name: str) -> bool:
    return bool(re.fullmatch(r"(panda_gym:)?Panda[A-Z]\w+-v3", name))


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Discard standard output in the block. PyBullet writes from C, past `sys.stdout`."""
    with Path(os.devnull).open("wb") as null, machine.stdout_to(null.fileno()):
        yield

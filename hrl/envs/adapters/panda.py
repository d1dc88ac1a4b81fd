"""Making panda-gym's envs without the lines that PyBullet prints for each one."""

import contextlib
import ctypes
import os
import re
import sys
from collections.abc import Iterator


def is_id(name: str) -> bool:
    return bool(re.fullmatch(r"(panda_gym:)?Panda[A-Z]\w+-v3", name))


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Discard standard output in the block. PyBullet writes from C, past `sys.stdout`."""
    sys.stdout.flush()
    kept, null = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    try:
        yield
    finally:
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(kept, 1)
        os.close(kept)
        os.close(null)

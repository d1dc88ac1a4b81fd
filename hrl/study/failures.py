"""Telling from the cause of a failed run whether its settings were at fault, or the machine."""

import errno
import os
import re

SCHEDULER = "the scheduler could not run it:"
"""Starts the cause that an executor records when Slurm or Ray fails."""
CRASH = "its process ended with"
"""Starts the cause that is recorded for a process that died without a message."""
_SYSTEM_ERRORS = (
    errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS, errno.ESTALE, errno.ENFILE,
)  # fmt: skip
_AMBIGUOUS = rf"{CRASH}|\[Errno \d+]|OSError|MemoryError|out of memory|allocate memory|CUDA error"


def is_outage(cause: str) -> bool:
    """Tell whether the disk or the scheduler failed, which says nothing about the settings."""
    signs = [SCHEDULER, *(x for n in _SYSTEM_ERRORS for x in (os.strerror(n), f"[Errno {n}]"))]
    return any(sign in cause for sign in signs)


def may_be_transient(cause: str) -> bool:
    """Tell whether another try may succeed, as after an outage, a kill or a lack of memory."""
    return is_outage(cause) or re.search(_AMBIGUOUS, cause) is not None

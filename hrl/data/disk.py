"""Arrays that live in a temporary file, for images that need not fit in memory."""

import math
import mmap
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from hrl.core.errors import InputError
from hrl.core.spaces import Array

MIN_BYTES = 2**27
"""A dataset's images are kept in a file if they take at least this much."""
RESERVE = 2**28
"""The bytes of the disk that are left free."""


def folder() -> Path:
    """The folder of the files. It is not the system's temporary one, which is often in memory."""
    try:
        return platformdirs.user_cache_path("hrl", ensure_exists=True)
    except OSError:
        return Path(tempfile.gettempdir())


def has_room(size: int) -> bool:
    return size + RESERVE <= shutil.disk_usage(folder()).free


def require_room(size: int, name: str, fix: str = "") -> None:
    """Refuse to write `size` bytes of the images of `name` if the disk has no room for them."""
    if not has_room(size):
        free = shutil.disk_usage(folder()).free
        raise InputError(
            f"the decoded images of {name} need {size / 1e9:,.1f} GB more in {folder()}, which has "
            f"{free / 1e9:,.1f} GB free. Make them smaller, as with 'data.image_size=[96, 128]', "
            f"or set XDG_CACHE_HOME to a folder on a larger disk.{fix}"
        )


def zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """An array in a file that has no name, and so goes when the array or the process does.

    Only the parts that are written take room, so call `require_room` before writing.
    """
    with tempfile.TemporaryFile(dir=folder()) as file:
        file.truncate(size := math.prod(shape) * np.dtype(dtype).itemsize)
        pages = mmap.mmap(file.fileno(), size)
    if hasattr(mmap, "MADV_RANDOM"):  # reading ahead would fetch frames that nobody asked for
        pages.madvise(mmap.MADV_RANDOM)
    return np.ndarray(shape, dtype, pages)


def release(array: Array) -> None:
    """Hand an array's pages back to the system, which caches them while it has memory to spare.

    It does nothing to an array that `zeros` did not make.
    """
    if isinstance(pages := array.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        pages.madvise(mmap.MADV_DONTNEED)

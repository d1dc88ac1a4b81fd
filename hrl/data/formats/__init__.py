"""Dataset formats. To add one, write a module and call it from `opened` and `write`."""

import contextlib
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py

from hrl.core import code
from hrl.core.errors import InputError, unknown
from hrl.data.dataset import Stream, reading
from hrl.data.formats import hdf5, minari, npz, robomimic
from hrl.data.formats.lerobot import catalog, reader

FORMATS = ("hrl", "d4rl", "ogbench", "arrays", "minari")
_BY_SUFFIX = {"": "minari", ".h5": "hrl", ".hdf5": "hrl", ".npz": "ogbench"}


def locate(name: str, folder: Path) -> str:
    """Find a dataset in `folder`, the working directory or Minari's home, as an absolute path."""
    path, by_id = code.locate(name, folder), minari.home() / name
    return str(by_id) if not Path(path).exists() and minari.folder_of(by_id) else path


@contextlib.contextmanager
def opened(path: Path, image_size: tuple[int, int] | None = None) -> Iterator[Stream]:
    """Open a dataset of any format. The format is detected from the content, not the name.

    A LeRobot dataset's cameras are scaled to `image_size`, (height, width), if it is given.
    """
    with contextlib.ExitStack() as stack:
        with reading(str(path)):
            if not path.exists():
                raise InputError(f"there is no dataset {path}. `hrl data collect` makes one.")
            if catalog.is_dataset(path):
                stream = reader.read(path, image_size)
            elif image_size is not None:
                raise InputError(
                    f"data.image_size is for LeRobot datasets, and {path} is none. Resize its "
                    "images with data.transform."
                )
            elif (folder := minari.folder_of(path)) is not None:
                stream = minari.read(folder)
            elif path.is_file() and h5py.is_hdf5(path):
                file = stack.enter_context(h5py.File(path, "r", rdcc_nbytes=0))
                stream = (robomimic if robomimic.is_dataset(file) else hdf5).read(file, str(path))
            elif path.is_file() and zipfile.is_zipfile(path):
                stream = npz.read(stack.enter_context(zipfile.ZipFile(path)), str(path))
            else:
                raise InputError(
                    f"{path} is no dataset, or is cut short. A dataset is an HDF5 file, an .npz "
                    "file, or a Minari or LeRobot folder; pickles are never loaded."
                )
        yield stream


def check_target(out: str | Path, format: str | None) -> Path:
    """Refuse an output path or format that `write` could not use, before any work is done."""
    path = Path(out).expanduser()
    if format not in (None, *FORMATS):
        raise InputError(unknown("format", format, FORMATS))
    if format is None and path.suffix.lower() not in _BY_SUFFIX:
        raise InputError(f"{path} should end in .h5 or .npz, or be given a --format.")
    if path.exists():
        raise InputError(f"{path} exists already. Remove it, or choose another name.")
    if (format or _BY_SUFFIX[path.suffix.lower()]) == "minari":
        minari.library()
    return path


def write(stream: Stream, path: Path, final: Path, format: str | None, env: Any) -> None:
    """Write to `path`, which will be renamed to `final`. The default format follows its suffix."""
    if format is None and (format := _BY_SUFFIX[final.suffix.lower()]) == "ogbench":
        piece = next(iter(stream))[0]
        if isinstance(piece.observations, dict) or isinstance(piece.actions, dict):
            format = "arrays"
    if format == "minari":
        minari.write(stream, path, final, env)
    else:
        (hdf5 if format in ("hrl", "d4rl") else npz).write(stream, path, format)

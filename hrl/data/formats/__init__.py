"""Dataset formats. Each has a module with `read` and `write`, and `opened` picks the reader."""

import contextlib
import zipfile
from collections.abc import Iterator
from pathlib import Path

import h5py

from hrl.core import code
from hrl.core.errors import InputError
from hrl.data.dataset import Stream, reading
from hrl.data.formats import hdf5, minari, npz

FORMATS = ("hrl", "d4rl", "ogbench", "arrays", "minari")


def locate(name: str, folder: Path) -> str:
    """Find a dataset in `folder`, the working directory or Minari's home, as an absolute path."""
    path, by_id = code.locate(name, folder), minari.home() / name
    return str(by_id) if not Path(path).exists() and minari.folder_of(by_id) else path


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Stream]:
    """Open a dataset of any format. The format is detected from the content, not the name."""
    with contextlib.ExitStack() as stack:
        with reading(str(path)):
            if not path.exists():
                raise InputError(f"there is no dataset {path}. `hrl data collect` makes one.")
            if (folder := minari.folder_of(path)) is not None:
                stream = minari.read(folder)
            elif path.is_file() and h5py.is_hdf5(path):
                file = stack.enter_context(h5py.File(path, "r", rdcc_nbytes=0))
                stream = hdf5.read(file, str(path))
            elif path.is_file() and zipfile.is_zipfile(path):
                stream = npz.read(stack.enter_context(zipfile.ZipFile(path)), str(path))
            else:
                raise InputError(
                    f"{path} is no dataset, or is cut short. A dataset is an HDF5 file, an .npz "
                    "file or a Minari folder; pickles are never loaded."
                )
        yield stream

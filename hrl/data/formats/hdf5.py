"""HDF5 files: hrl's own, which hold the fields of a `Dataset`, and D4RL's."""

from pathlib import Path
from typing import Any

import h5py

from hrl.core.errors import InputError
from hrl.data.dataset import Columns, Stream, columns_of, piece_rows, stream_of
from hrl.data.formats import tables
from hrl.data.formats.version import ORIGIN_KEY, VERSION, VERSION_KEY, check_version, one_line


def read(file: h5py.File, name: str) -> Stream:
    columns: Columns = {}

    def note(key: str, item: Any) -> None:  # links to other files are not followed
        if isinstance(item, h5py.Dataset):
            if item.external or item.is_virtual:
                raise InputError(f"{name}: `{key}` is kept in another file. Store it in this one.")
            columns[key] = item

    file.visititems(note)
    check_version(file.attrs.get(VERSION_KEY, VERSION), name)
    if VERSION_KEY in file.attrs and "lengths" in columns:
        stream = stream_of(columns, name, "hrl")
    else:
        if VERSION_KEY in file.attrs and "terminals" in columns:
            columns["terminated"] = columns.pop("terminals")  # written here, so true ends
        stream = tables.read(columns, name, "d4rl")
    stream.origin = one_line(file.attrs.get(ORIGIN_KEY, ""))
    stream.written_here = VERSION_KEY in file.attrs
    return stream


def write(stream: Stream, path: Path, format: str) -> None:
    with h5py.File(path, "w") as file:
        file.attrs[VERSION_KEY] = VERSION
        if stream.origin:
            file.attrs[ORIGIN_KEY] = stream.origin
        for piece, _ in stream:
            columns = columns_of(piece) if format == "hrl" else tables.transitions(piece)
            for key, values in columns.items():
                shape = values.shape[1:]
                if key not in file:
                    chunk = (max(min(len(values), piece_rows(columns) // 8), 1), *shape)
                    file.create_dataset(
                        key, (0, *shape), values.dtype, maxshape=(None, *shape), chunks=chunk
                    )
                file[key].resize(len(file[key]) + len(values), axis=0)
                file[key][-len(values) :] = values

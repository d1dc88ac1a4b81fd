"""HDF5 files: hrl's own format, which holds the fields of a `Dataset`, and D4RL's."""

from pathlib import Path
from typing import Any

import h5py

from hrl.core.errors import InputError
from hrl.data.dataset import Columns, Stream, columns_of, is_text, rows_per_piece, stream_of
from hrl.data.formats import header, tables


def arrays_in(group: h5py.Group, name: str) -> Columns:
    """The arrays under a group, by their path and still on disk."""
    columns: Columns = {}

    def add_column(key: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            if item.external or item.is_virtual:
                raise InputError(f"{name}: `{key}` is kept in another file. Store it in this one.")
            columns[key] = item

    group.visititems(add_column)  # which does not follow links to other files
    return columns


def read(file: h5py.File, name: str) -> Stream:
    columns = arrays_in(file, name)
    header.check_version(file.attrs, name)
    if header.VERSION_KEY in file.attrs:
        if "lengths" in columns:
            return header.apply(file.attrs, stream_of(columns, name, "hrl"))
        if "terminals" in columns:  # hrl sets it only on terminations
            columns["terminated"] = columns.pop("terminals")
    return header.apply(file.attrs, tables.read(columns, name, "d4rl"))


def write(stream: Stream, path: Path, format: str) -> None:
    with h5py.File(path, "w") as file:
        file.attrs.update(header.of(stream))
        for piece, _ in stream:
            columns = columns_of(piece) if format == "hrl" else tables.to_table(piece)
            for key, values in columns.items():
                shape = values.shape[1:]
                values = values.astype(h5py.string_dtype()) if is_text(values) else values
                if key not in file:
                    chunk = (max(min(len(values), rows_per_piece(columns) // 8), 1), *shape)
                    file.create_dataset(
                        key, (0, *shape), values.dtype, maxshape=(None, *shape), chunks=chunk
                    )
                file[key].resize(len(file[key]) + len(values), axis=0)
                file[key][-len(values) :] = values

"""NumPy archives: OGBench's format, and plain arrays of transitions."""

import math
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from hrl.core.errors import InputError
from hrl.core.spaces import Array
from hrl.data import dataset
from hrl.data.dataset import Columns, Dataset, Stream
from hrl.data.formats import header, tables

TERMINATED = "hrl_terminated"
"""OGBench's `terminals` are cuts. This extra array, which OGBench ignores, marks terminations."""


class _LazyArray:
    """An array in an archive. Unlike `np.load`, it decompresses only the rows that are read."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._file = archive.open(name)
        is_version_1 = npy.read_magic(self._file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        self.shape, is_column_major, self.dtype = read_header(self._file)
        self._start, self._loaded = self._file.tell(), None
        if is_column_major and dataset.is_numeric(self):  # its rows are not contiguous
            self._loaded = np.frombuffer(self._file.read(), self.dtype).reshape(self.shape[::-1]).T

    def __getitem__(self, rows: slice) -> Array:
        if self._loaded is not None:
            return self._loaded[rows]
        first, end, _ = rows.indices(self.shape[0] if self.shape else 1)
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._file.seek(self._start + first * size)
        values = np.frombuffer(self._file.read((end - first) * size), self.dtype)
        return values.reshape(end - first, *self.shape[1:])


def read(archive: zipfile.ZipFile, name: str) -> Stream:
    members = [member for member in archive.namelist() if member.endswith(".npy")]
    columns: Columns = {x.removesuffix(".npy"): _LazyArray(archive, x) for x in members}
    # An array of objects is a pickle. In an observation it is left out, and elsewhere refused.
    columns = {
        k: x
        for k, x in columns.items()
        if not (x.dtype.hasobject and "obs" in k.lower() and "/" in k)
    }
    stored = {key: columns.pop(key)[:][0] for key in header.KEYS if key in columns}
    header.check_version(stored, name)
    if header.VERSION_KEY in stored and columns.keys() >= {"timeouts", "terminals"}:
        columns["terminated"] = columns.pop("terminals")  # hrl sets it only on terminations
    if is_ogbench := TERMINATED in columns:
        columns |= {"is_last": columns.pop("terminals"), "terminated": columns.pop(TERMINATED)}
    return header.apply(stored, tables.read(columns, name, "ogbench" if is_ogbench else "arrays"))


def write(stream: Stream, path: Path, format: str) -> None:
    table = (_to_ogbench if format == "ogbench" else tables.to_table)(stream.load())
    _save(table | header.of(stream), path)


def write_parts(parts: Iterable[Columns], path: Path, origin: str) -> None:
    """Concatenate `parts` into one archive, by way of temporary files to save memory."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        last: Columns = {}
        for last in parts:
            for key, values in last.items():
                with Path(scratch, key).open("ab") as file:
                    file.write(values.tobytes())
        table = {
            key: np.memmap(Path(scratch, key), x.dtype, "r").reshape(-1, *x.shape[1:])
            for key, x in last.items()
        }
        _save(table | {header.VERSION_KEY: header.VERSION, header.ORIGIN: origin}, path)


def _save(arrays: Columns, path: Path) -> None:
    texts = {k: x for k, x in arrays.items() if getattr(x, "dtype", None) == dataset.TEXT}
    arrays = arrays | {key: np.array(x.tolist(), str) for key, x in texts.items()}
    with path.open("wb") as file:  # given a path, NumPy would append .npz to it
        np.savez_compressed(file, allow_pickle=False, **arrays)


def _to_ogbench(data: Dataset) -> Columns:
    """OGBench's arrays have a row for each observation, so each episode gets a dummy action."""
    for name in ("observations", "actions"):
        if isinstance(getattr(data, name), dict):
            raise InputError(f"OGBench's files hold one array of {name}. Use the format `arrays`.")
    ends = np.cumsum(data.lengths)
    last, rows = ends + np.arange(len(ends)), np.arange(len(data) + len(ends))
    terminal = last[data.terminated.astype(bool)]
    table = {"terminals": np.isin(rows, last), TERMINATED: np.isin(rows, terminal)}
    for key, values in dataset.columns_of(data).items():
        if dataset.is_per_observation(key):
            short = key.removeprefix("infos/")
            table[short if short in tables.OGBENCH_INFOS else key] = values
        elif not dataset.is_per_episode(key):
            table[key] = np.insert(values, ends, 0, axis=0)
    return table

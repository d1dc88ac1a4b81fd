"""robomimic's HDF5 files, which have a group for each episode, such as `data/demo_0`.

As in robomimic, values do not bootstrap where `dones` is set. It is set on every step at which the
task is solved, and a demonstration usually goes on for some steps after the first of those.
"""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import h5py
import numpy as np

from hrl.core.errors import InputError
from hrl.data import dataset
from hrl.data.dataset import Columns, Dataset, Stream, columns_under
from hrl.data.formats import hdf5


def is_dataset(file: h5py.File) -> bool:
    return "actions" not in file and bool(_groups(_groups(file).get("data", {})))


def read(file: h5py.File, name: str) -> Stream:
    """Open a file. The arrays of an episode are read only when that episode is."""
    data = file["data"]
    demos = sorted(_groups(data), key=lambda x: re.sub(r"\d+", lambda n: n[0].zfill(20), x))
    counts, has_masks = {}, False
    for demo in demos:
        columns = _arrays(data[demo], name)
        rows = len(columns["actions"])
        dones = columns["dones"][:].ravel() != 0 if "dones" in columns else np.zeros(rows, bool)
        has_next = bool(columns_under("next_obs", columns))
        has_masks |= bool(dones[:-1].any())
        # Without next observations, the last row of a cut episode is only its last observation.
        counts[demo] = rows, rows - (not has_next and not dones[-1:].any())
    if (total := int(data.attrs.get("total", 0))) > (found := sum(x for x, _ in counts.values())):
        raise InputError(
            f"{name} should hold {total:,} steps, and has {found:,}, so it is partial. Copy it "
            "again. If you removed episodes on purpose, correct the attribute `total` of `data`."
        )
    steps = {demo: count for demo, (_, count) in counts.items() if count > 0}

    def episodes(chosen: Iterable[bool], with_cameras: bool) -> Iterator[Columns]:
        for demo, count in itertools.compress(steps.items(), chosen):
            stored = _arrays(data[demo], name)
            stored = {key: x for key, x in stored.items() if with_cameras or not _is_camera(x)}
            yield _episode(stored, count, has_masks)

    def select(chosen: Iterable[bool], with_cameras: bool) -> Iterator[Dataset]:
        return dataset.in_pieces(episodes(chosen, with_cameras))

    pieces = functools.partial(select, itertools.repeat(True), True)
    return Stream(name, "robomimic", sum(steps.values()), len(steps), pieces, select=select)


def _is_camera(values: h5py.Dataset) -> bool:
    return values.dtype == np.uint8 and values.shape[3:] == (3,)


def _groups(parent: Any) -> dict[str, Any]:
    """The groups in a group, without links, which could lead to other files."""
    keys = [x for x in parent if isinstance(parent.get(x, getlink=True), h5py.HardLink)]
    return {key: parent[key] for key in keys if isinstance(parent[key], h5py.Group)}


def _arrays(demo: h5py.Group, name: str) -> Columns:
    """The arrays of an episode that hrl reads, still on disk, with their lengths checked."""
    used = ("obs", "next_obs", "actions", "rewards", "dones")
    columns = {k: x for k, x in hdf5.arrays_in(demo, name).items() if k.partition("/")[0] in used}
    if "actions" not in columns or not columns["actions"].shape:
        raise InputError(f"{name}: `{demo.name}` has no `actions`. Copy the file again.")
    if not columns_under("obs", columns):
        raise InputError(
            f"{name}: `{demo.name}` has no `obs`. If the file holds only the simulator's states, "
            "add observations with robomimic's script dataset_states_to_obs.py."
        )
    rows = int(demo.attrs.get("num_samples", len(columns["actions"])))
    for key, values in columns.items():
        if values.shape[:1] != (rows,):
            raise InputError(
                f"{name}: `{demo.name}/{key}` has shape {values.shape}, and its episode has "
                f"{rows:,} steps. Copy the file again."
            )
    return columns


def _episode(stored: Columns, steps: int, has_masks: bool) -> Columns:
    dones = stored["dones"][:steps].ravel() != 0 if "dones" in stored else np.zeros(steps, bool)
    is_whole = steps == len(stored["actions"])
    columns = {"lengths": np.array([steps]), "terminated": dones[-1:] & is_whole}
    columns["actions"] = stored["actions"][:steps]
    for key, values in columns_under("obs", stored).items():
        last = stored[f"next_{key}" if f"next_{key}" in stored else key][-1:]
        columns[key.replace("obs", "observations", 1)] = np.concatenate([values[:steps], last])
    columns |= {"rewards": stored["rewards"][:steps].ravel()} if "rewards" in stored else {}
    return columns | ({"masks": ~dones} if has_masks else {})

"""Loading, saving, converting and describing datasets."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hrl.config import ogbench_files
from hrl.core.errors import InputError, describe
from hrl.data import dataset, formats
from hrl.data.dataset import Columns, Dataset, Stream, columns_of, dataset_of
from hrl.data.formats import tables
from hrl.envs.contract.contract import SUCCESS_KEYS
from hrl.envs.offline import recorded
from hrl.envs.task.env_task import EnvTask
from hrl.store import files
from hrl.tools.datasets.event_kinds import event_kinds
from hrl.tools.datasets.replays import replay_of
from hrl.training.dataset import prepared, transformed
from hrl.training.env_factory import EnvFactory

DataSource = str | Path | Mapping[str, Any] | Dataset
log = logging.getLogger("hrl")


def load_dataset(source: DataSource) -> Dataset:
    """Read a whole dataset, and check it. Large arrays of images are kept in a temporary file.

    Args:
        source: A file, a folder, a Minari id, a run folder (for its replay), or arrays by name:
            `observations`, `actions`, `rewards`, `next_observations`, and flags such as
            `terminated` and `truncated`. What D4RL's and OGBench's loaders return works as it is.
    """
    with opened(source) as stream:
        return stream.load()


def save_dataset(
    source: DataSource | Sequence[DataSource], out: str | Path, format: str | None = None
) -> Path:
    """Write a dataset to a new file or folder, and return its path.

    Args:
        source: Anything that `load_dataset` takes, or a list of those, which are joined.
        out: It must not exist yet.
        format: `hrl`, `d4rl`, `ogbench`, `arrays` or `minari`. By default `hrl` for .h5 and .hdf5,
            `ogbench` for .npz (`arrays` if anything is nested), and `minari` for a folder.
    """
    if isinstance(source, str) or not isinstance(source, Sequence):
        source = [source]
    return convert(source, out, format, None)


def convert(
    sources: Sequence[DataSource], out: str | Path, format: str | None, factory: EnvFactory | None
) -> Path:
    """Write `sources` as one dataset. With a `factory`, it is checked against that env first."""
    path = formats.check_target(out, format)
    with contextlib.ExitStack() as stack:
        stream = _concatenated([stack.enter_context(opened(source)) for source in sources])
        stream, task = stack.enter_context(_checked(stream, factory))
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(path) as partial:
            formats.write(stream, partial, path, format, task and task.env)
    return path


def summary(
    source: DataSource,
    factory: EnvFactory | None,
    transform: str | None = None,
    image_size: tuple[int, int] | None = None,
) -> dict[str, Any]:
    """What `hrl data info` shows. With a `factory`, the data is checked against that env."""
    with contextlib.ExitStack() as stack:
        stream = stack.enter_context(opened(source, image_size))
        stream = ogbench_files.fitted(stream, factory and factory.name)
        stream, task = stack.enter_context(_checked(stream, factory, transform))
        pieces = [episode_statistics(piece) for piece, _ in stream]
        each = {key: np.concatenate([x[key] for x in pieces]) for key in pieces[0]}
        columns = columns_of(next(iter(stream))[0])
        del columns["lengths"], columns["terminated"]
        return {
            "format": stream.format,
            **({"origin": stream.origin} if stream.origin else {}),
            "episodes": stream.episodes,
            "steps": stream.steps,
            "terminated": int(each["terminated"].sum()),
            "length": _statistics(each["length"]),
            "return": _statistics(each["return"]) if "return" in each else None,
            "success": float(each["success"].mean()) if "success" in each else None,
            "arrays": {key: f"{x.dtype} {list(x.shape[1:])}" for key, x in columns.items()},
            "events": event_kinds(stream, task),
        }


def episode_statistics(data: Dataset, success_keys: Sequence[str] = SUCCESS_KEYS) -> Columns:
    """Each episode's `length`, `terminated` and, if recorded, `return` and last `success`, [E]."""
    found, ends = {"length": data.lengths, "terminated": data.terminated}, np.cumsum(data.lengths)
    if data.rewards is not None:
        found["return"] = np.add.reduceat(data.rewards.astype(float), ends - data.lengths)
    if key := next((key for key in success_keys if key in data.infos), None):
        found["success"] = data.infos[key][ends + np.arange(len(ends))]
    return found


@contextlib.contextmanager
def opened(source: DataSource, image_size: tuple[int, int] | None = None) -> Iterator[Stream]:
    with contextlib.ExitStack() as stack:
        if isinstance(source, Dataset):
            stream = dataset.stream_of(_as_arrays(columns_of(source)), "the dataset", "hrl")
        elif isinstance(source, Mapping):
            stream = tables.read(_as_arrays(dataset.flatten(source)), "the arrays", "arrays")
        elif ((path := Path(formats.locate(str(source), Path.cwd()))) / "run.json").is_file():
            stream = replay_of(path)
        else:
            stream = stack.enter_context(formats.opened(path, image_size))
        yield stream
        for notice in stream.notices:
            log.warning("%s", notice)


@contextlib.contextmanager
def _checked(
    stream: Stream, factory: EnvFactory | None, transform: str | None = None
) -> Iterator[tuple[Stream, EnvTask | None]]:
    """The stream as a run in the factory's env would read it, and that env's task."""
    if factory is None:
        yield transformed(stream, transform), None
        return
    findings = factory.probe()
    with contextlib.closing(findings.env):
        stream = prepared(stream, findings.task, transform)
        for _ in recorded.transitions(stream, findings.task):
            pass
        yield stream, findings.task


def _concatenated(streams: list[Stream]) -> Stream:
    """Join streams. Only the `infos` and priorities that all of them have are kept."""
    if not streams:
        raise InputError("there is no dataset to save. Name one.")
    if len(streams) == 1:
        return streams[0]
    samples = [columns_of(next(iter(stream))[0]) for stream in streams]
    has_masks = any("masks" in sample for sample in samples)
    shared = set.intersection(*map(set, samples))
    dtypes = {key: np.result_type(*(sample[key] for sample in samples)) for key in shared}

    def pieces() -> Iterator[Dataset]:
        for piece, _ in (pair for stream in streams for pair in stream):
            if piece.masks is None and has_masks:
                piece.masks = np.ones(len(piece), bool)
            yield dataset_of({
                key: values.astype(dtypes.get(key, values.dtype), copy=False)
                for key, values in columns_of(piece).items()
                if key in shared or not key.startswith(("infos/", "priorities"))
            })  # fmt: skip

    steps, episodes = sum(x.steps for x in streams), sum(x.episodes for x in streams)
    notes = " ".join(dict.fromkeys(x.origin for x in streams if x.origin))
    origin = notes and f"Joined from {len(streams)} datasets. {notes}"
    name = " + ".join(x.name for x in streams)
    joined = Stream(name, "hrl", steps, episodes, pieces, origin=origin)
    joined.shows_cuts = all(x.shows_cuts for x in streams)
    joined.ambiguous_ends = any(x.ambiguous_ends for x in streams)
    return joined


def _as_arrays(columns: Mapping[str, Any]) -> dict[str, Any]:
    arrays = {}
    for key, values in columns.items():
        try:
            arrays[key] = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
        except (TypeError, ValueError) as error:
            raise InputError(f"`{key}` does not convert to an array ({describe(error)}).") from None
    return arrays


def _statistics(values: Any) -> dict[str, float]:
    return {"mean": float(values.mean()), "least": float(values.min()), "most": float(values.max())}

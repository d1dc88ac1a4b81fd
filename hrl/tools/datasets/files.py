"""Loading, saving, converting and describing datasets."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hrl.config import ogbench_files
from hrl.core.errors import InputError, describe, unknown
from hrl.data import formats
from hrl.data.dataset import Dataset, Stream, columns_of, dataset_of, flatten, stream_of
from hrl.data.formats import hdf5, minari, npz, tables
from hrl.envs.contract.contract import SUCCESS_KEYS
from hrl.envs.offline import recorded
from hrl.store import files
from hrl.tools.datasets.replays import replay_of
from hrl.training.dataset import transformed
from hrl.training.env_factory import EnvFactory

DataSource = str | Path | Mapping[str, Any] | Dataset
log = logging.getLogger("hrl")


def load_dataset(source: DataSource) -> Dataset:
    """Read a whole dataset into memory, and check it.

    Args:
        source: A file, a Minari folder or id, a run folder (for its replay), or arrays by name:
            `observations`, `actions`, `rewards`, `next_observations`, and flags such as
            `terminated` and `truncated`. What D4RL's and OGBench's loaders return works as it is.
    """
    with opened(source) as stream:
        return stream.whole()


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
    return convert(
        source if isinstance(source, Sequence) and not isinstance(source, str) else [source],
        out,
        format,
        None,
    )


def convert(
    sources: Sequence[DataSource], out: str | Path, format: str | None, factory: EnvFactory | None
) -> Path:
    """With a `factory`, the data is checked against it, and Minari is told of its env."""
    path = check_target(out, format)
    with contextlib.ExitStack() as stack:
        stream = _chained([stack.enter_context(opened(source)) for source in sources])
        env = None if factory is None else stack.enter_context(_checked(stream, factory))
        format = format or _usual_format(path, stream)
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(path) as partial:
            if format == "minari":
                minari.write(stream, partial, path, env)
            else:
                (hdf5 if format in ("hrl", "d4rl") else npz).write(stream, partial, format)
    return path


def check_target(out: str | Path, format: str | None) -> Path:
    path = Path(out).expanduser()
    if format not in (None, *formats.FORMATS):
        raise InputError(unknown("format", format, formats.FORMATS))
    if format is None and path.suffix.lower() not in ("", ".h5", ".hdf5", ".npz"):
        raise InputError(f"{path} should end in .h5 or .npz, or be given a --format.")
    if path.exists():
        raise InputError(f"{path} exists already. Remove it, or choose another name.")
    if format == "minari" or (format is None and not path.suffix):
        minari.library()
    return path


def summary(
    source: DataSource, factory: EnvFactory | None, transform: str | None = None
) -> dict[str, Any]:
    """What `hrl data info` shows. With a `factory`, the data is checked against its env."""
    with opened(source) as stream:
        stream = transformed(ogbench_files.fitted(stream, factory and factory.name), transform)
        lengths, ended, returns, successes = [], [], [], []
        for piece, _ in stream:
            lengths.append(piece.lengths)
            ended.append(piece.terminated)
            if piece.rewards is not None:
                firsts = np.cumsum(piece.lengths) - piece.lengths
                returns.append(np.add.reduceat(piece.rewards.astype(float), firsts))
            for key in [key for key in SUCCESS_KEYS if key in piece.infos][:1]:
                successes.append(piece.infos[key][np.cumsum(piece.lengths + 1) - 1])
        with contextlib.nullcontext() if factory is None else _checked(stream, factory):
            columns = columns_of(piece)
        del columns["lengths"], columns["terminated"]
        return {
            "format": stream.format,
            **({"origin": stream.origin} if stream.origin else {}),
            "episodes": stream.episodes,
            "steps": stream.steps,
            "terminated": int(np.concatenate(ended).sum()),
            "length": _spread(lengths),
            "return": _spread(returns),
            "success": float(np.concatenate(successes).mean()) if successes else None,
            "arrays": {key: f"{x.dtype} {list(x.shape[1:])}" for key, x in columns.items()},
        }


@contextlib.contextmanager
def opened(source: DataSource) -> Iterator[Stream]:
    with contextlib.ExitStack() as stack:
        if isinstance(source, Dataset):
            stream = stream_of(_as_arrays(columns_of(source)), "the dataset", "hrl")
        elif isinstance(source, Mapping):
            stream = tables.read(_as_arrays(flatten(source, "")), "the arrays", "arrays")
        elif ((path := Path(formats.locate(str(source), Path.cwd()))) / "run.json").is_file():
            stream = replay_of(path)
        else:
            stream = stack.enter_context(formats.opened(path))
        yield stream
        for notice in stream.notices:
            log.warning("%s", notice)


@contextlib.contextmanager
def _checked(stream: Stream, factory: EnvFactory) -> Iterator[Any]:
    findings = factory.probe()
    with contextlib.closing(findings.env):
        for _ in recorded.transitions(stream, findings.task):
            pass
        yield findings.env


def _chained(streams: list[Stream]) -> Stream:
    """Of `infos` and priorities, only what all of them have is kept."""
    if not streams:
        raise InputError("there is no dataset to save. Name one.")
    if len(streams) == 1:
        return streams[0]
    samples = [columns_of(next(iter(stream))[0]) for stream in streams]
    has_masks = any("masks" in sample for sample in samples)
    shared = set.intersection(*map(set, samples))
    kinds = {key: np.result_type(*(sample[key] for sample in samples)) for key in shared}

    def pieces() -> Iterator[Dataset]:
        for piece, _ in (pair for stream in streams for pair in stream):
            if piece.masks is None and has_masks:
                piece.masks = np.ones(len(piece), bool)
            yield dataset_of({
                key: values.astype(kinds.get(key, values.dtype), copy=False)
                for key, values in columns_of(piece).items()
                if key in shared or not key.startswith(("infos/", "priorities"))
            })  # fmt: skip

    steps, episodes = sum(x.steps for x in streams), sum(x.episodes for x in streams)
    notes = " ".join(dict.fromkeys(x.origin for x in streams if x.origin))
    origin = notes and f"Joined from {len(streams)} datasets. {notes}"
    name = " + ".join(x.name for x in streams)
    return Stream(name, "hrl", steps, episodes, pieces, origin=origin)


def _usual_format(path: Path, stream: Stream) -> str:
    if path.suffix.lower() != ".npz":
        return "hrl" if path.suffix else "minari"
    piece = next(iter(stream))[0]
    is_nested = isinstance(piece.observations, dict) or isinstance(piece.actions, dict)
    return "arrays" if is_nested else "ogbench"


def _as_arrays(columns: Mapping[str, Any]) -> dict[str, Any]:
    arrays = {}
    for key, values in columns.items():
        try:
            arrays[key] = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
        except (TypeError, ValueError) as error:
            raise InputError(f"`{key}` does not convert to an array ({describe(error)}).") from None
    return arrays


def _spread(parts: list[Any]) -> dict[str, float] | None:
    if not parts:
        return None
    values = np.concatenate(parts)
    return {"mean": float(values.mean()), "least": float(values.min()), "most": float(values.max())}

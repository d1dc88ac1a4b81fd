"""What an OGBench dataset's name sets for a run: the file, the rewards and the evaluation."""

import contextlib
import dataclasses
import http.client
import socket
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hrl.core import machine
from hrl.core.errors import InputError, describe
from hrl.data.dataset import Dataset, Stream
from hrl.envs.adapters import ogbench_names
from hrl.envs.adapters.ogbench_names import Name
from hrl.envs.make import make_env
from hrl.envs.scripted import recipes

FOLDER = Path("~/.ogbench/data")
"""Where the `ogbench` package keeps the published files."""
TASKS, EPISODES = 5, 50
DOWNLOAD_TIMEOUT = 30
"""The seconds without a response after which a download is abandoned."""


def published_path(name: Name) -> Path:
    return FOLDER.expanduser() / f"{name.dataset}.npz"


def made_path(name: Name) -> Path:
    """Where `hrl data make` writes. No other program mistakes that for the published file."""
    return FOLDER.expanduser() / "made-by-hrl" / f"{name.dataset}.npz"


def protocol(env: Any) -> dict[str, Any]:
    """The `eval` keys of OGBench's protocol, or nothing if `env` is not a dataset's name."""
    if (name := ogbench_names.read(env)) is None:
        return {}
    tasks = {f"task{number}": {"task_id": number} for number in range(1, TASKS + 1)}
    return {"episodes": EPISODES, "tasks": {} if name.task else tasks}


def fill_in(config: dict[str, Any]) -> None:
    """If a config's `env` names a dataset, set its file and evaluation. The user's keys win."""
    if (name := ogbench_names.read(config.get("env"))) is None:
        return
    paths = [published_path(name), made_path(name)]
    config.setdefault("dataset", str(next(filter(Path.exists, paths), paths[0])))
    if isinstance(own := config.get("eval") or {}, dict):
        config["eval"] = protocol(own.get("env") or config["env"]) | own


def fetch_if_missing(env: Any, path: Path) -> None:
    """Download `path`, if that is the published file of the dataset that `env` names."""
    name = ogbench_names.read(env)
    if name is None or path != published_path(name) or path.exists():
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # The package would keep a download that was cut short, and mix those of two runs.
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
            _download(name.dataset, scratch)
            if not zipfile.is_zipfile(Path(scratch, path.name)):
                raise OSError("the download was cut short")
            for file in filter(zipfile.is_zipfile, list(Path(scratch).iterdir())):
                file.replace(path.with_name(file.name))
    except (OSError, http.client.HTTPException) as error:
        copy = f"download it on another machine, and copy it to {path}."
        make = f"Run `hrl data make {name.dataset}` and then this command again. Or"
        raise InputError(
            f"cannot fetch OGBench's {path.name} ({describe(error)}). "
            f"{make if recipes.can_make(name) else 'Try again, or'} {copy}"
        ) from None


def fitted(stream: Stream, env: Any) -> Stream:
    """Add rewards for `env` to `stream`, and a note if it is not the published file."""
    if (name := ogbench_names.read(env)) is None:
        return stream
    path = Path(stream.name)
    content = stream.origin.partition(" ")[0] or path.stem
    if content in ogbench_names.DATASETS and content != name.dataset:
        raise InputError(
            f"{stream.name} holds {content}, and the env is {env}. Remove `dataset` to use that "
            f"env's own, or name the env alone, as {name.env}."
        )
    if not stream.origin and (content != name.dataset or stream.written_by_hrl):
        stream.origin = f"The data is {path.name}, not OGBench's published {name.dataset}."
    return _with_rewards(stream, name) if name.task else stream


def _download(dataset: str, folder: str) -> None:
    package = machine.extra("ogbench", "ogbench", dataset)
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(DOWNLOAD_TIMEOUT)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            package.download_datasets([dataset], folder)
    finally:
        socket.setdefaulttimeout(before)


def _with_rewards(stream: Stream, name: Name) -> Stream:
    """Add a single task's rewards, which `ogbench` computes from the stored simulator state."""
    scoring = machine.extra("ogbench", "ogbench.relabel_utils", name.env)
    needed = {"qpos", "button_states"} if recipes.has_buttons(name) else {"qpos"}

    def pieces() -> Iterator[Dataset]:
        with contextlib.closing(make_env(name.env)) as env:
            for piece in stream.pieces():
                if not (missing := needed - piece.infos.keys()):
                    last = np.cumsum(piece.lengths + 1) - 1
                    table = {key: np.delete(piece.infos[key], last, 0) for key in needed}
                    scoring.relabel_dataset(name.env, env, table)
                    piece.rewards, piece.masks = table["rewards"], table["masks"]
                elif piece.rewards is None:
                    raise InputError(
                        f"{stream.name} has no rewards, and no `{min(missing)}` to work them out "
                        f"from. Use OGBench's own file, or `hrl data make {name.dataset}`."
                    )
                yield piece

    return dataclasses.replace(stream, pieces=pieces)

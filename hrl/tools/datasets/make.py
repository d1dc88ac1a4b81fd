"""Generating one of OGBench's datasets from its recipe, in several processes."""

import contextlib
import functools
import importlib.metadata
import multiprocessing
import os
import signal
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path

from hrl.config.ogbench_files import made_path
from hrl.core import machine
from hrl.core.errors import InputError, RunError, unknown
from hrl.core.seeds import spawn
from hrl.data.dataset import Columns
from hrl.data.formats import check_target, npz
from hrl.envs.adapters import ogbench_names
from hrl.envs.adapters.ogbench_names import Name
from hrl.envs.scripted import recipes
from hrl.store import files
from hrl.tools.datasets.progress import with_progress

_recipe_for = functools.cache(recipes.recipe_for)


def make(
    dataset: str,
    episodes: int | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    workers: int | None = None,
) -> Path:
    """Write the dataset in OGBench's format. The result is the same for any number of `workers`."""
    if (name := ogbench_names.read(dataset)) is None:
        raise InputError(unknown("dataset", dataset, ogbench_names.DATASETS))
    if not recipes.can_make(name):
        raise InputError(
            f"only point-maze, cube, scene and puzzle datasets can be made here. With a network, "
            f"`hrl train` fetches OGBench's own {name.dataset}."
        )
    if out is not None and Path(out).suffix.lower() != ".npz":
        raise InputError(f"{out} should end in .npz. `hrl data convert` makes other formats of it.")
    path = check_target(made_path(name) if out is None else out, None)
    _recipe_for(name)  # a missing extra or renderer fails here, and not in every worker
    published, _ = recipes.size_of(name)
    count, version = episodes or published, importlib.metadata.version("ogbench")
    origin = (
        f"{name.dataset} was made by `hrl data make`, and is not OGBench's published file: "
        f"{count:,} of the recipe's {published:,} episodes, seed {seed}, ogbench {version}."
    )
    seeds = [spawn(seed, "make", number) for number in range(count)]
    path.parent.mkdir(parents=True, exist_ok=True)
    workers = min(workers or machine.cores(), count)
    with files.replacing(path) as partial, _episodes(name, seeds, workers) as played:
        npz.write_parts(with_progress(played, count), partial, origin)
    return path


@contextlib.contextmanager
def _episodes(name: Name, seeds: list[int], workers: int) -> Iterator[Iterator[Columns]]:
    play = functools.partial(_episode, name)
    if workers == 1:
        yield map(play, seeds)
        return
    context = multiprocessing.get_context("spawn")  # a fork would share MuJoCo's GL context
    pool = ProcessPoolExecutor(workers, context, _start_worker, (os.getpid(),))
    try:
        yield pool.map(play, seeds)
    except BrokenExecutor:
        raise RunError("a worker died, perhaps for lack of memory. Try fewer --workers.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops them
    machine.follow_parent(parent)


def _episode(name: Name, seed: int) -> Columns:
    return _recipe_for(name).episode(seed)

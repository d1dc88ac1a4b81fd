"""Opening the dataset that a run's config names."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from gymnasium.wrappers import TimeLimit

from hrl.agent.agent import Agent
from hrl.config import ogbench_files
from hrl.config.run import Settings
from hrl.core import code
from hrl.core.errors import InputError, describe
from hrl.data import formats, split
from hrl.data.dataset import Dataset, Stream, columns_of, stream_of
from hrl.data.time_limit import apply_time_limit
from hrl.envs.layers import layers
from hrl.envs.task.env_task import EnvTask
from hrl.training.labels import read_labels


@contextlib.contextmanager
def open_dataset(
    config: Settings, task: EnvTask | None, held_out: bool = False
) -> Iterator[Stream | None]:
    """The episodes that a run trains on, or those that it holds out, after `data.transform`.

    It gives None if there are none. With no `task`, it gives all episodes, to infer spaces from.
    """
    if not config.dataset:
        yield None
        return
    ogbench_files.fetch_if_missing(config.env, Path(config.dataset))
    with formats.opened(Path(config.dataset), config.data.image_size) as stream:
        stream = prepared(ogbench_files.fitted(stream, config.env), task, None)
        transform, share = config.data.transform, config.data.held_out or 0
        if task is not None and config.data.labels is not None:
            stream.labels = read_labels(transformed(stream, transform), task, config.data.labels)
        held = split.held_out(stream.episodes, share if task is not None else 0)
        if held.any():
            stream = split.only(stream, held == held_out)
        if share:
            stream.notices.append(_split_notice(int(held.sum()), len(held), share))
        yield None if held_out and not held.any() else transformed(stream, transform)


def _split_notice(count: int, episodes: int, share: float) -> str:
    if not count:
        return (
            f"data.held_out={share:g} of {episodes:,} episode(s) is none, so no loss on held-out "
            "episodes is measured."
        )
    return (
        f"{count:,} of {episodes:,} episodes are held out, to measure eval/loss. To train on all, "
        "set data.held_out=0."
    )


def prepared(stream: Stream, task: EnvTask | None, transform: str | None) -> Stream:
    """`stream` with its time-outs found by the env's time limit, and then transformed."""
    limits = []
    if task is not None:
        wrappers = [x for x in layers(task.env) if isinstance(x, TimeLimit)]
        limits = [task.time_limit, *(x._max_episode_steps for x in wrappers)]
    return transformed(apply_time_limit(stream, min(filter(None, limits), default=None)), transform)


def relabels_rewards(agent: Agent) -> bool:
    """Whether the top level learns from the task's rewards for relabelled goals."""
    learner = agent.level.get("learner")
    return bool(agent.level.get("relabel") and learner and learner.reads_rewards)


def transformed(stream: Stream, name: str | None) -> Stream:
    """`stream`, with the user's function `name` applied to each piece."""
    if name is None:
        return stream
    function, title = code.resolve(name), f"{stream.name} after data.transform"

    def pieces() -> Iterator[Dataset]:
        for piece, _ in stream:
            lengths = piece.lengths.copy()
            try:
                changed = function(piece)
            except Exception as error:
                raise InputError(f"data.transform ({name}) failed: {describe(error)}.") from error
            if not isinstance(changed, Dataset) or not np.array_equal(changed.lengths, lengths):
                raise InputError(
                    f"data.transform ({name}) must return an hrl.Dataset with the same `lengths`. "
                    "To drop steps, write a new file with hrl.save_dataset."
                )
            columns = {key: np.asarray(x) for key, x in columns_of(changed).items()}
            yield from stream_of(columns, title, stream.format).pieces()

    return dataclasses.replace(stream, pieces=pieces, action_space=None, select=None)

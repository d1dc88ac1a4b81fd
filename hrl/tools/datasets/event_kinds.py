"""Listing the kinds of event in a dataset, for `hrl data info`."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from hrl.data.dataset import Stream, columns_of
from hrl.envs.offline import recorded
from hrl.envs.task.env_task import EnvTask
from hrl.modules.events import finder
from hrl.modules.events.segments import Trajectories

MAX_VALUES = 2**25
"""Only as many of a dataset's first steps are searched as hold about this many numbers."""
ACHIEVED = "observations/achieved_goal"


def event_kinds(stream: Stream, task: EnvTask | None) -> dict[str, Any] | None:
    """The kinds that `rest-events` finds, the most common first, or None for data such as images.

    With an env's `task`, it searches the achieved goal at the task's tolerance, as training does.
    Otherwise it searches the data's achieved goal or, with none, its observations.
    """
    counts, names = list[int](), None if task is None else task.env.metadata.get("goal_names")
    if task is not None and (goal := task.contract.spec.goal).size:
        if any(leaf.is_image for leaf in goal.leaves):
            return None
        source, batches = "achieved_goal", recorded.transitions(stream, task)
        events, _ = finder.find_in_batches(_first(batches, goal.size, counts), task)
    else:
        sample = columns_of(next(iter(stream))[0])
        source = ACHIEVED if ACHIEVED in sample else "observations"
        if source not in sample or sample[source].ndim != 2:
            return None
        size, parts = sample[source].shape[1], []
        for piece in _first((piece for piece, _ in stream), size, counts):
            values, ends = columns_of(piece)[source].astype(np.float32), np.cumsum(piece.lengths)
            before = np.arange(len(piece)) + np.repeat(np.arange(len(ends)), piece.lengths)
            is_last = np.isin(np.arange(len(piece)), ends - 1)
            parts.append((values[before], values[before + 1], is_last))
        steps = Trajectories(*map(np.concatenate, zip(*parts, strict=True)))
        events, _ = finder.find_in(steps, np.zeros(size), source != ACHIEVED)
    kinds = [
        {
            "name": events.name(kind, names),
            "entries": np.flatnonzero(events.masks[kind]).tolist(),
            "count": int(events.counts[kind]),
            "median_steps": int(events.duration[kind]),
        }
        for kind in events.kinds
    ]
    return {"source": source, "steps": sum(counts), "kinds": kinds}


def _first(pieces: Iterable[Any], width: int, counts: list[int]) -> Iterator[Any]:
    """Yield pieces up to the limit, and append the number of steps of each to `counts`."""
    for piece in pieces:
        counts.append(len(piece))
        yield piece
        if sum(counts) * width >= MAX_VALUES:
            return

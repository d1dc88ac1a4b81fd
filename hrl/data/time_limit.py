"""Using the env's time limit to tell time-outs from terminations where a dataset does not."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from hrl.core.errors import InputError
from hrl.core.spaces import Array
from hrl.data.dataset import Dataset, Stream, columns_of, dataset_of, expected_rows, is_per_episode

_FIX = "Add an array `timeouts` that marks the time-outs, or is all zeros if there are none"


def apply_time_limit(stream: Stream, limit: int | None) -> Stream:
    """Treat episodes that end exactly at `limit` as cut, if the dataset's end flag is ambiguous.

    Raises:
        InputError: The dataset has time-outs that `limit` does not explain.
    """
    if stream.shows_cuts and not stream.ambiguous_ends:
        return stream
    ends = [(piece.lengths, piece.terminated != 0) for piece, _ in stream]
    lengths, terminated = map(np.concatenate, zip(*ends, strict=True))
    longest = int(lengths.max())
    if limit and longest > limit and not stream.shows_cuts:
        raise InputError(
            f"{stream.name} has no `timeouts`, and an episode of {longest:,} steps, which is over "
            f"the env's time limit of {limit:,}. It may be several episodes joined. {_FIX}."
        )
    if not stream.ambiguous_ends:
        return stream
    if (not limit or longest > limit) and piles_up_at_maximum(lengths[terminated]):
        raise InputError(
            f"many episodes in {stream.name} end after exactly {longest:,} steps, and its flags do "
            f"not say whether they terminated or timed out. {_FIX}. Or name an env with that time "
            f"limit, as in 'wrappers=[{{type: TimeLimit, max_episode_steps: {longest}}}]'."
        )
    # Without next observations the result of the last step is unknown, so that step is dropped.
    drops_steps = not stream.shows_cuts
    if not limit or (drops_steps and limit == 1):
        return stream

    def pieces() -> Iterator[Dataset]:
        for piece in stream.pieces():
            timed_out = (piece.terminated != 0) & (piece.lengths == limit)
            piece = dataclasses.replace(piece, terminated=(piece.terminated != 0) & ~timed_out)
            yield _without_last_steps(piece, timed_out) if drops_steps else piece

    steps = stream.steps - drops_steps * int((terminated & (lengths == limit)).sum())
    return dataclasses.replace(
        stream, steps=steps, pieces=pieces, shows_cuts=True, ambiguous_ends=False
    )


def piles_up_at_maximum(lengths: Array) -> bool:
    """Whether the longest length is far more common than the one below, as under a time limit."""
    longest = lengths.max(initial=0)
    return longest > 1 and (lengths == longest).sum() >= 3 * (1 + (lengths == longest - 1).sum())


def _without_last_steps(piece: Dataset, chosen: Array) -> Dataset:
    """Shorten the `chosen` episodes, [E], by one step."""
    steps, episodes = np.cumsum(piece.lengths)[chosen], np.flatnonzero(chosen) + 1
    columns = columns_of(piece) | {"lengths": piece.lengths - chosen}
    for key in (key for key in columns if not is_per_episode(key)):
        columns[key] = np.delete(columns[key], expected_rows(key, steps, episodes) - 1, axis=0)
    return dataset_of(columns)

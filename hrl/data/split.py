"""Dividing a dataset's episodes into those to train on and those that are held out."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from hrl.core.spaces import Array
from hrl.data.dataset import Dataset, Labels, Stream, columns_of, dataset_of, expected_rows


def held_out(episodes: int, share: float) -> Array:
    """Which episodes are held out, [episodes]. They are the same for every seed of a run."""
    count = min(int(share * episodes + 0.5), episodes - 1)
    return np.random.default_rng(0).permutation(episodes) < count


def only(stream: Stream, chosen: Array) -> Stream:
    """The part of a stream that has the `chosen` episodes, [episodes]."""
    lengths = np.concatenate([piece.lengths for piece, _ in stream.without_cameras()])
    labels = stream.labels and Labels(*(x[np.repeat(chosen, lengths)] for x in stream.labels))

    def pieces() -> Iterator[Dataset]:
        if stream.select is not None:
            yield from stream.select(chosen, True)
            return
        for piece, where in stream:
            if (kept := chosen[where.first_episode :][: len(piece.lengths)]).any():
                yield dataset_of({
                    key: values[np.repeat(kept, expected_rows(key, piece.lengths, 1))]
                    for key, values in columns_of(piece).items()
                })  # fmt: skip

    return dataclasses.replace(
        stream, steps=int(lengths[chosen].sum()), episodes=int(chosen.sum()), pieces=pieces,
        select=None, labels=labels, numbers=np.flatnonzero(chosen),
    )  # fmt: skip

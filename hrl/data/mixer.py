"""Mixing a batch from the agent's own experience, a dataset, and sources such as a model."""

from collections.abc import Sequence

import numpy as np

from hrl.core.arrays import like, move_all, namespace
from hrl.core.batch import Batch, concatenate, take
from hrl.core.errors import InputError
from hrl.core.spaces import Array
from hrl.core.train_batch import Request
from hrl.data.replay import Replay
from hrl.roles import Source

Pairs = tuple[Array, Array | None]
"""Rows of replay and their relabelled goals, or None to keep the goals that were pursued."""


class Mixer:
    """Gives replay, the dataset and each source its share of a batch, and shuffles them together.

    Each of `sources` supplies its own `share`. The rest comes from replay, and `dataset_share` of
    that from the dataset. If that is None, the dataset's rows are drawn like all others.
    """

    def __init__(
        self, replay: Replay, dataset_share: float | None = None, sources: Sequence[Source] = ()
    ) -> None:
        self._replay, self._dataset_share, self._sources = replay, dataset_share, sources

    def split(self, count: int, rng: np.random.Generator) -> list[tuple[int, bool | None]]:
        """Divide `count` draws from replay into pairs of a count and the flag of `Replay.draw`."""
        if self._dataset_share is None or not self._is_split:
            return [(count, None)]
        given = int(self._dataset_share * count + rng.random())
        return [(n, dataset) for n, dataset in ((given, True), (count - given, False)) if n]

    def join(self, parts: list[Pairs], rng: np.random.Generator) -> Pairs:
        """Shuffle together what was drawn for each part of a `split`."""
        if not self._is_split:
            return parts[0]
        order = like(rng.permutation(sum(len(rows) for rows, _ in parts)), parts[0][0])
        rows, goals = (take(concatenate(list(x)), order) for x in zip(*parts, strict=True))
        return rows, goals

    def replay_count(self, count: int) -> int:
        """How many of `count` transitions come from replay, and not from a source. At least 1."""
        if (own := count - sum(int(x.share * count) for x in self._sources)) < 0:
            slot = self._sources[0].path.rpartition(".")[0]
            raise InputError(f"{slot}: their shares add up to more than 1.")
        return max(own, 1)

    def fill(self, batch: Batch, count: int, request: Request, rng: np.random.Generator) -> Batch:
        """Add the sources' transitions to replay's `batch`, to make `count` in random order."""
        counts = {x: n for x in self._sources if (n := int(x.share * count))}
        if not counts:
            return batch
        others = [self._shaped_like(batch, x.sample(n, request)) for x, n in counts.items()]
        return concatenate([*others, batch])[like(rng.permutation(count), batch.rows)]

    @property
    def _is_split(self) -> bool:
        return self._dataset_share is not None and bool(self._replay.written[:-1].any())

    def _shaped_like(self, own: Batch, other: Batch) -> Batch:
        """Return a source's transitions, with placeholders for the fields that only replay has."""
        blank = own[np.zeros(len(other), int)]
        extras = {key: namespace(value).zeros_like(value) for key, value in blank.extras.items()}
        other = other.replace(info=blank.info, extras=extras, rows=np.full(len(other), -1))
        return move_all(other, self._replay.device)

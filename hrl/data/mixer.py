"""Mixing a sample from the agent's own experience, a dataset, and sources such as a model."""

from collections.abc import Callable, Sequence

import numpy as np

from hrl.core.arrays import like, move_all, namespace
from hrl.core.batch import Batch, concatenate, take
from hrl.core.errors import InputError
from hrl.core.spaces import Array
from hrl.core.train_batch import Request
from hrl.data.replay import Replay
from hrl.roles import Source

Pairs = tuple[Array, Array | None]
"""Rows of replay, and the goals to learn them for, or None for those that were pursued."""


class Mixer:
    """Gives each origin its share of a sample, and shuffles them together.

    Each of `sources` supplies its own `share`. The rest comes from replay, and `dataset_share` of
    that from the dataset. With None, the dataset's rows are drawn like all others.
    """

    def __init__(
        self, replay: Replay, dataset_share: float | None = None, sources: Sequence[Source] = ()
    ) -> None:
        self._replay, self._dataset_share, self._sources = replay, dataset_share, sources

    def pairs(
        self, count: int, draw: Callable[[int, bool | None], Pairs], rng: np.random.Generator
    ) -> Pairs:
        """`count` pairs from `draw(n, dataset)`, whose flag is that of `Replay.draw`."""
        if self._dataset_share is None or not self._replay.written[:-1].any():
            return draw(count, None)
        given = int(self._dataset_share * count + rng.random())
        parts = [draw(n, dataset) for n, dataset in ((given, True), (count - given, False)) if n]
        order = like(rng.permutation(count), parts[0][0])
        rows, goals = (take(concatenate(list(x)), order) for x in zip(*parts, strict=True))
        return rows, goals

    def transitions(
        self, count: int, sample: Callable[[int], Batch], request: Request, rng: np.random.Generator
    ) -> Batch:
        """`count` transitions of the sources and of replay, of which `sample(n)` gives n."""
        counts = {source: int(source.share * count) for source in self._sources}
        if (own := count - sum(counts.values())) < 0:
            slot = self._sources[0].path.rpartition(".")[0]
            raise InputError(f"{slot}: their shares add up to more than 1.")
        batch = sample(max(own, 1))
        others = [self._shaped_like(batch, x.sample(n, request)) for x, n in counts.items() if n]
        if not others:
            return batch
        return concatenate([*others, batch])[like(rng.permutation(count), batch.rows)]

    def _shaped_like(self, own: Batch, other: Batch) -> Batch:
        """A source's transitions, with stand-ins for what only stored experience has."""
        blank = own[np.zeros(len(other), int)]
        extras = {key: namespace(value).zeros_like(value) for key, value in blank.extras.items()}
        other = other.replace(info=blank.info, extras=extras, rows=np.full(len(other), -1))
        return move_all(other, self._replay.device)

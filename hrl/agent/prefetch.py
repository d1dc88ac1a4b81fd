"""Drawing the batches of many updates in one call."""

import math
from collections.abc import Collection
from typing import Any

import torch

from hrl.agent.loader import Loader
from hrl.core.batch import concatenate, from_dicts, to_dicts
from hrl.core.state import State, Stateful, capture, restore
from hrl.core.train_batch import TrainBatch

MAX_ROWS, MAX_ENTRIES = 2**12, 2**20
"""The most rows, and the most input entries in total, that are drawn at once."""


class Prefetch(Stateful):
    """Hands out the batches of a sample that was drawn for several updates.

    The batches that are still waiting are saved, so that a run resumes exactly at any update.
    """

    def __init__(self, loader: Loader, width: int, device: torch.device) -> None:
        self._loader, self._device = loader, device
        self._most_rows = min(
            MAX_ROWS * (1 if device.type == "cpu" else 4), MAX_ENTRIES // (width or 1)
        )
        self.size, self.waiting = 0, range(0)
        """The rows in a batch, and the indices of the sample's batches that are not handed out."""

    def next(self, count: int, size: int, ahead: int) -> tuple[TrainBatch, range]:
        """Return a sample, and the indices of up to `count` of its batches.

        If none are waiting, it draws `count` or `ahead` batches of `size` rows, whichever is more.
        """
        if not self.waiting:
            self.size, drawn = size, max(min(max(count, ahead), self._most_rows // size), 1)
            self._sample = self._loader.rows(size * drawn)
            self.waiting = range(
                math.ceil(len(self._sample.reward) / size) or 1
            )  # stages drop rows
        given, self.waiting = self.waiting[:count], self.waiting[count:]
        return self._sample, given

    def state_dict(self, without: Collection[str] = ()) -> dict[str, Any]:
        batches = self._sample.split(self.size)[self.waiting[0] :] if self.waiting else []
        return {"waiting": capture([to_dicts(batch) for batch in batches])}

    def load_state_dict(self, state: State) -> None:
        batches = [from_dicts(batch, self._device) for batch in restore(None, state["waiting"])]
        self.waiting = range(len(batches))
        if batches:
            self._sample, self.size = concatenate(batches), len(batches[0].reward)

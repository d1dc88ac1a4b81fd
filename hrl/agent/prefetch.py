"""Drawing the batches of many offline updates in one call."""

from collections.abc import Collection
from typing import Any

import torch

from hrl.agent.loader import Loader
from hrl.core.batch import Batch, Observation
from hrl.core.state import State, Stateful, capture, restore
from hrl.core.train_batch import GoalSet, TrainBatch

MAX_BATCHES, MAX_ENTRIES = 16, 2**20
"""The most batches, and the most input entries in total, that are drawn ahead."""
_KINDS = {"train": TrainBatch, "goals": GoalSet, "transitions": Batch, "observation": Observation}
"""The key under which each class is saved."""
_KEYS = {kind: key for key, kind in _KINDS.items()}


class Prefetch(Stateful):
    """Hands out one batch at a time, of a sample that was drawn for several updates.

    The batches that are still waiting are saved, so that a run resumes exactly at any update.
    """

    def __init__(self, loader: Loader, size: int, width: int, device: torch.device) -> None:
        self._loader, self._device = loader, device
        self._shape = size, min(max(MAX_ENTRIES // (size * width or 1), 1), MAX_BATCHES)
        self.waiting: list[TrainBatch] = []

    def next(self, most: int = 1) -> TrainBatch:
        """Return the next batch, or a whole new sample if that has no more than `most` batches."""
        if not self.waiting:
            size, batches = self._shape
            sample = self._loader.rows(size * batches)
            # Errors are reported batch by batch.
            if len(sample.reward) <= most * size and sample.errors is None:
                return sample
            self.waiting = sample.split(size)
        return self.waiting.pop(0)

    def state_dict(self, without: Collection[str] = ()) -> dict[str, Any]:
        return {"waiting": capture([_flatten(batch) for batch in self.waiting])}

    def load_state_dict(self, state: State) -> None:
        self.waiting = [self._unflatten(batch) for batch in restore(None, state["waiting"])]

    def _unflatten(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return value.to(self._device) if isinstance(value, torch.Tensor) else value
        fields = {name: self._unflatten(item) for name, item in value.items()}
        return _KINDS[fields.pop(None)](**fields) if None in fields else fields


def _flatten(value: Any) -> Any:
    """Convert a batch to nested dicts. The key None holds the key of its class in `_KINDS`."""
    if type(value) in _KEYS:
        return {None: _KEYS[type(value)]} | _flatten(vars(value))
    return {k: _flatten(x) for k, x in value.items()} if isinstance(value, dict) else value

"""The roles that learn."""

import abc
from collections.abc import Callable, Hashable, Mapping

from torch import Tensor

from hrl.core.module import Module
from hrl.core.train_batch import Request, TrainBatch

Update = Callable[[TrainBatch], Mapping[str, Tensor]]


class Learner(Module):
    """Learns from samples. A module in any slot may fill this role too."""

    @property
    @abc.abstractmethod
    def request(self) -> Request:
        """The batches to be given, and how often."""

    @abc.abstractmethod
    def update(self, batch: TrainBatch) -> Mapping[str, Tensor]:
        """Make one update, and return scalars to log."""

    def next_update(self) -> Hashable | None:
        """For `graphs`: equal for updates that run the same operations. None is never captured."""
        return None

    def capture_steps(self, captured: Callable[[Update], Update]) -> None:
        """For `graphs`: an update that repeats one step may wrap that step in `captured`."""

    def replayed(self) -> None:
        """Do what `update` does besides its work on tensors, such as counting."""


class LossTerm(Module):
    """Adds to the actor's loss."""

    reads_raw: bool = False
    """Whether it needs `batch.raw`."""

    @abc.abstractmethod
    def loss(self, action: Tensor, batch: TrainBatch) -> Tensor:
        """A scalar, given the actor's actions for the batch, (proposals, rows, size)."""


class Valuer(Module):
    """Knows what a situation is worth."""

    @abc.abstractmethod
    def value(self, inputs: Tensor) -> Tensor:
        """The value of acting as well as it can from here on, (rows,)."""

"""One kind of update, recorded once and then replayed on new batches."""

import contextlib
import copy
import itertools
import math
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hrl.capture import cuda
from hrl.capture.compiler import Unavailable
from hrl.capture.playback import Play, player
from hrl.capture.program import compiled
from hrl.capture.purity import Purity
from hrl.capture.tape import Tape, address, addresses
from hrl.core.train_batch import TrainBatch
from hrl.learn.driver import Driver
from hrl.learn.guard import Guard
from hrl.learn.loss import Scalars

_FLOATS = (float, np.floating)


class Graph:
    """A recording of `driver.update`, with tensors of its own into which each batch is copied.

    The first update runs plainly, to see whether it is pure, and the second is recorded. When
    `compiling`, the first is recorded at once. It is then undone and repeated by the compiled code,
    so that its rounding does not depend on when the process was started or resumed.
    """

    def __init__(self, driver: Driver, compiling: bool) -> None:
        self._driver, self._compiling, self._is_new = driver, compiling, True
        self._own: list[Tensor] = []
        """The graph's input tensors: one for each tensor of a batch, and one for each float."""
        self._floats: dict[int, float] = {}
        """The value that each float's tensor holds now, by its index in `_own`."""
        self._read: list[int] = []
        self._written: list[int] = []
        self._scalars: Scalars = {}
        self._play: Play | None = None
        self.guard: Guard | None = None
        """The recording is valid for as long as this guard sees no change."""
        self.generators: list[torch.Generator] = []
        """The random generators that the recording draws from."""
        self.obstacle: str | None = None
        """Why this update cannot be replayed."""
        self.compiler_error: str | None = None
        """Why the recording could not be compiled, and is replayed through PyTorch instead."""

    def run(self, batch: TrainBatch, given: list[Any]) -> Scalars:
        """Make one update. `given` holds the batch's tensors and floats, from `flatten`."""
        if self._play is not None:
            self._copy_in(given, self._read)
            self._play()
            scalars = self._scalars
        elif self._is_new and not self._compiling:
            self._is_new = False
            return self._run_python(batch)[0]
        else:
            self._own = [self._like(value, batch.reward) for value in given]
            self._copy_in(given, [*range(len(given))])
            scalars = self._record(_with(batch, iter(self._own)))
        for i in self._written:
            if i in self._floats:
                self._floats[i] = math.nan  # which equals nothing, so it is copied in again
            else:
                given[i].copy_(self._own[i])
        return {name: value.clone() for name, value in scalars.items()}

    def feed(self, given: list[Any], size: int) -> "Feed | None":
        """Return a way to replay this on the batches of a whole sample, if there is one yet."""
        return None if self._play is None or self._written else Feed(self, given, size)

    def _like(self, value: Any, other: Tensor) -> Tensor:
        if not isinstance(value, Tensor):
            return other.new_empty((), dtype=torch.float32)
        layout = torch.contiguous_format if self._compiling else torch.preserve_format
        return torch.empty_like(value, memory_format=layout)

    def _copy_in(self, given: list[Any], which: list[int]) -> None:
        for i in which:
            if isinstance(given[i], _FLOATS) and self._floats.get(i) != given[i]:
                self._floats[i] = float(given[i])
                self._own[i].fill_(self._floats[i])
        if tensors := [i for i in which if i not in self._floats]:
            torch._foreach_copy_([self._own[i] for i in tensors], [given[i] for i in tensors])

    def _run_python(self, batch: TrainBatch, tape: Tape | None = None) -> tuple[Scalars, Purity]:
        """Make an update through its Python, and note any obstacle to replaying it."""
        self._driver.modes.set(self._driver.modes.is_training)  # undo a user's call of `train`
        purity = Purity([self._driver.learner, *self._driver.terms, *self._driver.hooks])
        recording = tape or contextlib.nullcontext()
        with cuda.warming_up(batch.reward.device) as waits, purity.watching(), recording:
            scalars = self._driver.update(batch)
        self.obstacle = purity.obstacle or (tape and tape.obstacle) or next(iter(waits), None)
        return scalars, purity

    def _record(self, batch: TrainBatch) -> Scalars:
        """Make an update through its Python, and keep what it takes to replay it."""
        tape = Tape(batch.reward.device, undoable=self._compiling)
        scalars, purity = self._run_python(batch, tape)
        self._written = [i for i, x in enumerate(self._own) if address(x) in tape.changed]
        if self.obstacle is not None:
            return scalars
        self.guard, self._scalars, kept = purity.guard(), scalars, [*scalars.values()]
        self.generators = tape.generators
        used = addresses(itertools.chain(kept, *(x.tensors() for x in tape.operations)))
        self._read = [i for i, x in enumerate(self._own) if address(x) in used and x.numel()]
        if batch.reward.is_cuda:
            with cuda.capturing(batch.reward.device, tape.generators) as graph:
                self._scalars = self._driver.update(batch)
            self._play = graph.replay
            return scalars
        if self._compiling:
            try:
                self._play = compiled(tape, kept)
                tape.undo()
                self._play()
                return scalars
            except Unavailable as error:
                self.compiler_error = str(error)
        self._play = player(tape, kept)
        return scalars


class Feed:
    """Replays a graph on batches of `size` rows of the CPU tensors `given`, by way of NumPy."""

    def __init__(self, graph: Graph, given: list[Any], size: int) -> None:
        self.graph: Any = graph
        graph._copy_in(given, [i for i in graph._read if isinstance(given[i], _FLOATS)])
        self._pairs = [
            (graph._own[i].numpy(), given[i].detach().unflatten(0, (-1, size)).numpy())
            for i in graph._read
            if isinstance(given[i], Tensor)
        ]
        self._scalars = {name: x.numpy() for name, x in graph._scalars.items()}

    def run(self, batch: int) -> dict[str, float]:
        for own, batches in self._pairs:
            own[...] = batches[batch]
        self.graph._play()
        return {name: float(value) for name, value in self._scalars.items()}


def flatten(value: Any, given: list[Any], rows: int = 0) -> list[Hashable]:
    """Append the tensors and floats of a nested value to `given`, and describe its structure.

    With `rows`, it describes a batch of that many of the value's rows.
    """
    form: list[Hashable] = []
    for name, item in _items(value):
        if item is None or type(item) is np.ndarray:
            continue
        if isinstance(item, _FLOATS):
            given.append(item)
            form.append(name)
        elif isinstance(item, Tensor):
            given.append(item)
            form += name, torch.Size((rows, *item.shape[1:])) if rows else item.shape, item.dtype
        elif isinstance(item, int | str):
            form += name, item
        else:
            form += name, *flatten(item, given, rows)
    return form


def _with(value: Any, tensors: Iterator[Tensor]) -> Any:
    """Return a copy of a nested value, with `tensors` in the places that `flatten` finds."""
    if isinstance(value, (Tensor, *_FLOATS)):
        return next(tensors)
    if not (items := {name: _with(item, tensors) for name, item in _items(value)}):
        return {} if isinstance(value, dict) else value
    if isinstance(value, dict | tuple | list):
        return items if isinstance(value, dict) else type(value)(items.values())
    vars(shell := copy.copy(value)).update(items)
    return shell


def _items(value: Any) -> Any:
    if isinstance(value, dict):
        return value.items()
    if type(value) in (tuple, list):
        return enumerate(value)
    return vars(value).items() if hasattr(value, "__dataclass_fields__") else ()

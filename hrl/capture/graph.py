"""One kind of update: recorded, checked, and run again on new batches."""

import copy
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hrl.capture.compiler import Unavailable
from hrl.capture.playback import Play, player
from hrl.capture.program import compiled
from hrl.capture.tape import Tape, address, addresses
from hrl.core.train_batch import TrainBatch
from hrl.roles import Update

Scalars = Mapping[str, Tensor]
_FLOATS = (float, np.floating)
_SETTLED = 3
"""The uses after which a graph replays. The first lets libraries and users' code set themselves
up, the second is the recording, and the third is its first audit."""


class Graph:
    """A recording of `work`, on tensors of its own into which each new batch is copied.

    When `compiling`, what a recording changed is undone and the compiled form makes that update
    too. So an update's arithmetic does not depend on when the process began.
    """

    def __init__(
        self,
        work: Update,
        replayed: Callable[[], None],
        generators: list[torch.Generator],
        compiling: bool,
    ) -> None:
        self._work, self._replayed, self._generators = work, replayed, generators
        self._compiling, self._uses = compiling, 0
        self._period: int | None = None
        self._own: list[Tensor] = []
        """One for each tensor of a batch, and for each float, which can then change too."""
        self._floats: dict[int, float] = {}
        self._read: list[int] = []
        self._written: list[int] = []
        self._outline: list[tuple[str, str]] = []
        self._scalars: Scalars = {}
        self._play: Play | None = None
        self.obstacle: str | None = None
        """Why it must not be used again."""
        self.failure: str | None = None
        """Why it could not be compiled, and is played back through PyTorch instead."""

    def run(self, batch: TrainBatch, given: list[Any], period: int | None) -> Scalars:
        """Make one update. `given` is from `flatten`, and a new `period` calls for an audit."""
        self._uses += 1
        audit = period is not None and (period != self._period or self._uses == _SETTLED)
        self._period = period
        if self._uses == 1:
            self._own = [self._like(value, batch.reward) for value in given]
            if not self._compiling:
                return _aside(self._work, batch)
        if audit or self._uses < _SETTLED:
            self._copy_in(given, [*range(len(given))])
            scalars = self._record(_with(batch, iter(self._own)))
        else:
            self._copy_in(given, self._read)
            if self._play is None:
                self._play = self._cuda_graph(_with(batch, iter(self._own)))
            else:
                self._replayed()
            self._play()
            scalars = self._scalars
        for i in self._written:
            if i in self._floats:
                self._floats[i] = math.nan  # equal to nothing, so it is copied in again
            else:
                given[i].copy_(self._own[i])
        return {name: value.clone() for name, value in scalars.items()}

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

    def _record(self, batch: TrainBatch) -> Scalars:
        """Make an update through the Python, and keep its recording or compare it with the last."""
        tape = Tape(undoable=self._compiling)

        def recorded(batch: TrainBatch) -> Scalars:
            with tape:
                return self._work(batch)

        scalars = {name: value.detach() for name, value in _aside(recorded, batch).items()}
        self._written = [i for i, x in enumerate(self._own) if address(x) in tape.changed]
        outline, is_first = tape.outline(scalars.values()), self._uses < _SETTLED
        self.obstacle = tape.obstacle or (None if is_first else _change(self._outline, outline))
        if self.obstacle is not None:
            return scalars
        if is_first:
            self._keep(tape, scalars)
            self._outline = outline
        if self._play is None or not self._compiling:
            return scalars
        tape.undo()
        self._play()
        return self._scalars

    def _keep(self, tape: Tape, scalars: Scalars) -> None:
        kept = [*scalars.values()]
        used = addresses(itertools.chain(kept, *(step.tensors() for step in tape.steps)))
        self._read = [i for i, x in enumerate(self._own) if address(x) in used and x.numel()]
        if any(x.is_cuda for x in self._own):
            return
        self._scalars = scalars
        if self._compiling and self.failure is None:
            try:
                self._play = compiled(tape, kept)
                return
            except Unavailable as error:
                self.failure = str(error)
        self._play = player(tape, kept)

    def _cuda_graph(self, batch: TrainBatch) -> Play:
        """Capturing runs the Python, but no kernel."""
        graph = torch.cuda.CUDAGraph()
        for generator in self._generators:
            graph.register_generator_state(generator)
        with torch.cuda.graph(graph):
            self._scalars = {name: value.detach() for name, value in self._work(batch).items()}
        return graph.replay


def _change(old: list[tuple[str, str]], new: list[tuple[str, str]]) -> str | None:
    for before, now in zip(old, new, strict=False):  # each ends with its results
        if before[0] != now[0]:
            return f"its Python took another branch, to `{now[0]}` in place of `{before[0]}`"
        if before != now:
            return f"it gives `{now[0]}` another Python number, or another tensor, than before"
    return None


def _aside(work: Update, batch: TrainBatch) -> Scalars:
    """On CUDA, an update on a stream of its own, as those before a capture must be."""
    if not batch.reward.is_cuda:
        return work(batch)
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        scalars = work(batch)
    torch.cuda.synchronize()
    return scalars


def flatten(value: Any, given: list[Any]) -> list[Hashable]:
    """Append the tensors and floats of a nested value to `given`, and describe its structure."""
    form: list[Hashable] = []
    for name, item in _items(value):
        if item is None or type(item) is np.ndarray:
            continue
        if isinstance(item, _FLOATS):
            given.append(item)
            form.append(name)
        elif isinstance(item, Tensor):
            given.append(item)
            form += name, item.shape, item.dtype
        elif isinstance(item, int | str):
            form += name, item
        else:
            form += name, *flatten(item, given)
    return form


def _with(value: Any, tensors: Iterator[Tensor]) -> Any:
    """A copy of a nested value, with `tensors` in the places that `flatten` finds."""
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

"""A learner's updates, captured once and played again: CUDA graphs, or tapes on a CPU."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import torch
from torch import Tensor

from hrl.capture.tape import Tape
from hrl.core.roles import Update
from hrl.core.state import Service
from hrl.core.train_batch import TrainBatch

WARM_UP = 3
"""Ordinary updates of each kind before its capture, in which libraries make their handles."""
MOST = 8
Scalars = Mapping[str, Tensor]
Play = Callable[[], None]


class Graphs(Service):
    """One for each kind of update, and each shape of batch."""

    def __init__(
        self,
        work: Update,
        generator: torch.Generator,
        next_kind: Callable[[], Hashable | None] = lambda: 0,
        replayed: Callable[[], None] = lambda: None,
    ) -> None:
        self._work, self._generator = work, generator
        self._next_kind, self._replayed = next_kind, replayed
        self._seen: Counter[Hashable] = Counter()
        self.graphs: dict[Hashable, tuple[Play, list[Tensor], Scalars] | None] = {}

    def update(self, batch: TrainBatch) -> Scalars:
        if (kind := self._next_kind()) is None:
            return self._work(batch)
        given, on_cuda = _tensors(batch), batch.reward.is_cuda
        key = kind, batch.bounds, *(x.shape for x in given)
        if (graph := self.graphs.get(key)) is not None:
            play, fixed, scalars = graph
            torch._foreach_copy_(fixed, given)
            play()
            self._replayed()
        elif key in self.graphs or len(self._seen) > MOST:
            return self._work(batch)
        elif self._seen[key] < WARM_UP:
            self._seen[key] += 1
            return _aside(self._work, batch) if on_cuda else self._work(batch)
        else:
            fixed = _tensors(own := _cloned(batch))
            work = functools.partial(self._work, own)
            made, scalars = _on_cuda(work, self._generator) if on_cuda else _on_cpu(work)
            self.graphs[key] = made and (made, fixed, scalars)
        for old, new in zip(given, fixed, strict=True) if batch.errors is not None else ():
            if old is batch.errors:
                old.copy_(new)
        return {name: value.clone() for name, value in scalars.items()}


def _on_cpu(work: Callable[[], Scalars]) -> tuple[Play | None, Scalars]:
    with Tape() as tape:
        scalars = work()
    return tape.player([*scalars.values()]) if tape.repeatable else None, scalars


def _on_cuda(
    work: Callable[[], Scalars], generator: torch.Generator
) -> tuple[Play | None, Scalars]:
    graph = torch.cuda.CUDAGraph()
    graph.register_generator_state(generator)
    with torch.cuda.graph(graph):
        scalars = work()
    graph.replay()  # capturing ran only the Python
    return graph.replay, scalars


def _aside(work: Update, batch: TrainBatch) -> Scalars:
    """On a stream of its own, as the updates before a capture must be."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        scalars = work(batch)
    torch.cuda.synchronize()
    return scalars


def _tensors(batch: TrainBatch) -> list[Tensor]:
    values = [*vars(batch).values(), *batch.extras.values()]
    values += [x for goals in batch.sets.values() for x in vars(goals).values()]
    return [x for x in values if x is not None and isinstance(x, Tensor)]


def _cloned(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _cloned(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return type(value)(**_cloned(vars(value)))  # type: ignore[misc]
    return value.clone() if isinstance(value, Tensor) else value

"""A learner's updates as CUDA graphs, which cost one launch each."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from hrl.core.batch import TrainBatch
from hrl.core.roles import Learner
from hrl.core.state import Service

WARM_UP = 3
"""Ordinary updates of each kind before its capture, in which libraries make their handles."""
MOST = 8
Scalars = Mapping[str, Tensor]


class Graphs(Service):
    """One for each kind of update. Sequences, whose shapes vary, are learned from as usual."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self._seen: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, tuple[Callable[[], None], TrainBatch, Scalars]] = {}

    def update(self, batch: TrainBatch) -> Scalars:
        learner, kind = self._learner, self._learner.next_update()
        key = kind, batch.bounds, tuple(x.shape for x in _tensors(batch))
        if key in self._graphs:
            replay, fixed, scalars = self._graphs[key]
            for old, new in zip(_tensors(fixed), _tensors(batch), strict=True):
                old.copy_(new)
            learner.replayed()
        elif kind is None or batch.continues is not None or len(self._graphs) >= MOST:
            return learner.update(batch)
        elif self._seen[key] < WARM_UP:
            self._seen[key] += 1
            return aside(lambda: learner.update(batch))
        else:
            fixed = _cloned(batch)  # an update may set fields, so it gets a shallow copy of this
            replay, scalars = capture(lambda: learner.update(fixed.replace()), learner.generator)
            self._graphs[key] = replay, fixed, scalars
        replay()
        if batch.errors is not None and fixed.errors is not None:
            batch.errors.copy_(fixed.errors)
        return {name: value.clone() for name, value in scalars.items()}


def aside(work: Callable[[], Scalars]) -> Scalars:
    """On a stream of its own, as the work before a capture must be."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        scalars = work()
    torch.cuda.synchronize()
    return scalars


def capture(
    work: Callable[[], Scalars], generator: torch.Generator
) -> tuple[Callable[[], None], Scalars]:
    """The Python in `work` runs now, and its operations on tensors at each call of the result."""
    graph = torch.cuda.CUDAGraph()
    graph.register_generator_state(generator)
    with torch.cuda.graph(graph):
        scalars = work()
    return graph.replay, scalars


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict) or dataclasses.is_dataclass(value):
        for item in (value if isinstance(value, dict) else vars(value)).values():
            yield from _tensors(item)


def _cloned(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _cloned(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return type(value)(**_cloned(vars(value)))  # type: ignore[misc]
    return value.clone() if isinstance(value, Tensor) else value

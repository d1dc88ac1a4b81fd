"""A learner's updates, captured once and played again: CUDA graphs, or tapes on a CPU."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from hrl.agent.level import Level
from hrl.agent.tape import Tape
from hrl.core.batch import TrainBatch
from hrl.core.roles import Learner
from hrl.core.state import Service
from hrl.nets.optim import Adam

WARM_UP = 3
"""Ordinary updates of each kind before its capture, in which libraries make their handles."""
MOST = 8
Scalars = Mapping[str, Tensor]
Play = Callable[[], None]


def updater(level: Level, learner: Learner) -> Callable[[TrainBatch], Scalars]:
    """Unless asked for, nothing is captured that runs a user's code, whose Python may branch."""
    wanted, network = level.config.graphs, level.config.network
    if wanted is None:
        modules = [learner, *level.listed("losses")]
        built_in = all(type(module).__module__.startswith("hrl.") for module in modules)
        wanted = level.device.type == "cpu" and built_in
        wanted &= not (network.torso or level.features.has_images)
    return Graphs(learner).update if wanted else learner.update


class Graphs(Service):
    """One for each kind of update. Sequences, whose shapes vary, are learned from as usual."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self._optimizers = [x for x in vars(learner).values() if isinstance(x, Adam)]
        self._seen: Counter[Hashable] = Counter()
        self.graphs: dict[Hashable, tuple[Play, list[Tensor], Scalars] | None] = {}

    def update(self, batch: TrainBatch) -> Scalars:
        learner, kind = self._learner, self._learner.next_update()
        if kind is None or batch.continues is not None:
            return learner.update(batch)
        given = list(_tensors(batch))
        key = kind, batch.bounds, *(x.lr for x in self._optimizers), *(x.shape for x in given)
        if (graph := self.graphs.get(key)) is not None:
            play, fixed, scalars = graph
            torch._foreach_copy_(fixed, given)
            play()
            learner.replayed()
        elif key in self.graphs or len(self._seen) > MOST:
            return learner.update(batch)
        elif self._seen[key] < WARM_UP:
            self._seen[key] += 1
            return _aside(learner, batch) if batch.reward.is_cuda else learner.update(batch)
        else:
            fixed = list(_tensors(own := _cloned(batch)))
            made, scalars = (_on_cuda if batch.reward.is_cuda else _on_cpu)(learner, own)
            self.graphs[key] = made and (made, fixed, scalars)
        for old, new in zip(given, fixed, strict=True) if batch.errors is not None else ():
            if old is batch.errors:
                old.copy_(new)
        return {name: value.clone() for name, value in scalars.items()}


def _on_cpu(learner: Learner, batch: TrainBatch) -> tuple[Play | None, Scalars]:
    with Tape() as tape:
        scalars = learner.update(batch)
    return tape.player([*scalars.values()]) if tape.repeatable else None, scalars


def _on_cuda(learner: Learner, batch: TrainBatch) -> tuple[Play | None, Scalars]:
    graph = torch.cuda.CUDAGraph()
    graph.register_generator_state(learner.generator)
    with torch.cuda.graph(graph):
        scalars = learner.update(batch)
    graph.replay()  # capturing ran only the Python
    return graph.replay, scalars


def _aside(learner: Learner, batch: TrainBatch) -> Scalars:
    """On a stream of its own, as the updates before a capture must be."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        scalars = learner.update(batch)
    torch.cuda.synchronize()
    return scalars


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

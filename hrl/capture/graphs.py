"""Which of a learner's updates run from a recording, and in what form.

On CUDA a recording becomes a CUDA graph. On a CPU it is played back through PyTorch at first, and
compiled once the learner has made `COMPILE_FROM` gradient steps.
"""

import logging
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import torch

from hrl.capture.graph import Graph, Scalars, flatten
from hrl.core.state import Service
from hrl.core.train_batch import TrainBatch
from hrl.roles import Update

log = logging.getLogger("hrl")
COMPILE_FROM = 300
"""The count of gradient steps at which compiling begins, so that short runs never wait for it."""
MOST = 8
"""The most kinds of update that one learner has captured. Any others run plainly."""
AUDIT_EVERY = 1000
"""Gradient steps between audits. Before the first, there is one whenever the count has doubled."""


class Graphs(Service):
    """Makes one update for each call of `update`, from a recording of `work` wherever it can.

    There is a `Graph` for each kind of update and each shape of batch.

    Args:
        work: One update. It returns scalars to log.
        generator: The random generator that it draws from.
        next_kind: Equal for updates that run the same operations. None is never recorded.
        replayed: Called when a recording runs in place of `work`.
        name: Whose updates these are, for messages.
        count: The saved count of gradient steps. Without it, nothing is compiled.
        compiled: A saved list, in which to note the kinds of update that are compiled. Compiled
            updates round differently, so a resumed run must make the same choices.
        audited: Record `work` again from time to time, to see that it still does the same.
        on_fallback: Told why a kind of update cannot be replayed. By default that is logged.
        generators: Any other generators that `work` draws from.
    """

    def __init__(
        self,
        work: Update,
        generator: torch.Generator,
        next_kind: Callable[[], Hashable | None] = lambda: 0,
        replayed: Callable[[], None] = lambda: None,
        *,
        name: str = "a learner",
        count: Callable[[], int] | None = None,
        compiled: Callable[[], list[str]] = list,
        audited: bool = True,
        on_fallback: Callable[[str], None] | None = None,
        generators: Iterable[torch.Generator] = (),
    ) -> None:
        self._work, self._next_kind, self._replayed = work, next_kind, replayed
        self._generators, self._name, self._count = [generator, *generators], name, count
        self._compiled = compiled
        self._audited, self._on_fallback = audited, on_fallback or self._say_fallback
        self._calls, self._compiling, self._said = 0, False, set[str]()
        self.graphs: dict[Hashable, Graph | None] = {}
        """None for a kind of update that runs plainly."""

    def update(self, batch: TrainBatch) -> Scalars:
        if (kind := self._next_kind()) is None:
            return self._work(batch)
        self._calls += 1
        count = self._count() if self._count else self._calls
        compiling = self._count is not None and count >= COMPILE_FROM and batch.reward.is_cpu
        if compiling != self._compiling:
            self._compiling, self.graphs = compiling, {}
        given: list[Any] = []
        key = kind, *flatten(batch, given)
        if (graph := self.graphs[key] if key in self.graphs else self._admit(key)) is None:
            return self._work(batch)
        period = min(count, AUDIT_EVERY).bit_length() + count // AUDIT_EVERY
        scalars = graph.run(batch, given, period if self._audited else None)
        if graph.obstacle is not None:
            self.graphs[key] = None
            self._on_fallback(graph.obstacle)
        elif graph.failure is not None:
            self._say(f"updates are slower, since they cannot be compiled here: {graph.failure}")
        return scalars

    def _admit(self, key: Hashable) -> Graph | None:
        if self._compiling:
            if repr(key) not in (kinds := self._compiled()) and len(kinds) < MOST:
                kinds.append(repr(key))
            admitted = repr(key) in kinds
        else:
            admitted = len(self.graphs) < MOST
        if not admitted:
            self._say("batches vary in shape, so some updates are not captured.", logging.INFO)
            return None
        self.graphs[key] = Graph(self._work, self._replayed, self._generators, self._compiling)
        return self.graphs[key]

    def _say_fallback(self, reason: str) -> None:
        self._say(f"updates are slower, since they cannot be captured: {reason}.")

    def _say(self, message: str, level: int = logging.WARNING) -> None:
        if message not in self._said:
            self._said.add(message)
            log.log(level, "%s: %s", self._name, message)

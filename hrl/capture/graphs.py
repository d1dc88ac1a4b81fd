"""Choosing, for each update of a learner, between a recording and plain PyTorch.

On CUDA a recording becomes a CUDA graph. On a CPU it is replayed through PyTorch at first, and
compiled once the learner has made `COMPILE_FROM` gradient steps.
"""

from collections.abc import Hashable
from typing import Any

from hrl.capture.graph import Graph, flatten
from hrl.core.state import Service
from hrl.core.train_batch import TrainBatch
from hrl.learn.driver import Driver
from hrl.learn.loss import Scalars

COMPILE_FROM = 300
"""The count of gradient steps at which compiling begins, so that short runs never wait for it."""
MAX_GRAPHS = 8
"""The most kinds of update that are recorded for one learner. Any others run plainly."""
SHORT_LIFE, MAX_SHORT_LIVES = 100, 3
"""Recording costs as much as about 100 updates. A learner stops recording once 3 recordings in a
row have been outdated sooner than that."""


class Graphs(Service):
    """Makes a driver's updates, from a recording wherever that is certain to give the same result.

    It keeps a `Graph` for each combination of losses that are due and each shape of batch.

    Compiled code rounds differently from PyTorch, so a resumed run must compile the same updates.
    Two attributes of the learner save those choices: `_compiled` lists the kinds of update that are
    compiled, and `_uncaptured` is set once recording has been given up.
    """

    def __init__(self, driver: Driver, compile: bool) -> None:
        self._driver, self._saved = driver, vars(driver.learner)
        self._may_compile = compile and driver.learner.device.type == "cpu"
        self._compiling, self._recorded_at, self._short_lives = False, 0, 0
        self._some_plain = False
        self.graphs: dict[Hashable, Graph] = {}

    @property
    def status(self) -> str:
        """How the updates run, in words that follow "updates are"."""
        if reason := self._saved.get("_uncaptured"):
            why = reason if isinstance(reason, str) else "they could not be replayed earlier"
            return f"not compiled, since {why}"
        errors = [graph.compiler_error for graph in self.graphs.values() if graph.compiler_error]
        if errors:
            return f"replayed but not compiled, since they cannot be compiled here: {errors[0]}"
        if self._compiling or self._driver.learner.device.type != "cpu":
            how = "compiled" if self._compiling else "compiled to CUDA graphs"
        elif self._may_compile:
            how = f"replayed, and will be compiled from update {COMPILE_FROM}"
        else:
            how = "replayed but not compiled, since compile=false"
        return how + ", except for batches of rare shapes" * self._some_plain

    def update(self, batch: TrainBatch) -> Scalars:
        if "_uncaptured" in self._saved:
            return self._driver.update(batch)
        compiling = self._may_compile and self._driver.learner.gradient_steps >= COMPILE_FROM
        if compiling != self._compiling:
            self._compiling, self.graphs = compiling, {}
        given: list[Any] = []
        key = self._driver.due, *flatten(batch, given)
        graph = self.graphs.get(key)
        if graph and graph.guard and (changed := graph.guard.change()):
            self._discard_recordings(changed)
            return self.update(batch)
        if (graph := graph or self._admit(key)) is None:
            self._some_plain = True
            return self._driver.update(batch)
        scalars = graph.run(batch, given)
        if graph.obstacle is not None:
            self._saved["_uncaptured"], self.graphs = graph.obstacle, {}
        return scalars

    def _discard_recordings(self, changed: str) -> None:
        now = self._driver.learner.gradient_steps
        self._short_lives = self._short_lives + 1 if now - self._recorded_at < SHORT_LIFE else 0
        self._recorded_at, self.graphs = now, {}
        if self._short_lives == MAX_SHORT_LIVES:
            self._saved["_uncaptured"] = f"{changed} keeps changing between updates"

    def _admit(self, key: Hashable) -> Graph | None:
        """Return a new graph for this kind of update, unless there are too many kinds."""
        if self._compiling:
            kinds = self._saved.setdefault("_compiled", [])
            if repr(key) not in kinds and len(kinds) < MAX_GRAPHS:
                kinds.append(repr(key))
            admitted = repr(key) in kinds
        else:
            admitted = len(self.graphs) < MAX_GRAPHS
        if admitted:
            self.graphs[key] = Graph(self._driver, self._compiling)
        return self.graphs.get(key)

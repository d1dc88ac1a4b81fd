"""Choosing, for each update of a learner, between a recording and plain PyTorch.

On CUDA a recording becomes a CUDA graph. On a CPU it is replayed through PyTorch at first, and
compiled once the learner has made `COMPILE_FROM` gradient steps.
"""

from collections.abc import Hashable
from typing import Any

from hrl.capture.graph import Feed, Graph, flatten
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
        self._sample: TrainBatch | None = None
        """The latest sample of `replay_many`, for as long as its `_feeds` are valid."""
        self._given: list[Any] = []
        self._feeds: dict[Hashable, Feed] = {}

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
        self._sample = None
        if self._should_compile != self._compiling:
            self._compiling, self.graphs = self._should_compile, {}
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

    def replay_many(self, sample: TrainBatch, size: int, batches: range) -> list[dict[str, float]]:
        """Replay the updates of `Driver.replayed` on a CPU, straight from the sample's memory.

        No Python of the learner's runs between them, so each recording's guard is asked only once.
        """
        driver, learner, results = self._driver, self._driver.learner, list[dict[str, float]]()
        if not self.graphs or sample.raw is not None or sample.reward.shape[0] % size:
            return results
        if sample is not self._sample:
            self._sample, self._given, self._feeds = sample, [], {}
            self._form = flatten(sample, self._given, rows=size)
        checked = set[Graph]()
        for batch in batches:
            if (feed := self._feeds.get(due := driver.due_at(learner.gradient_steps))) is None:
                graph = self.graphs.get((due, *self._form))
                if graph is None or (feed := graph.feed(self._given, size)) is None:
                    break
                self._feeds[due] = feed
            is_outdated = feed.graph not in checked and feed.graph.guard.change()
            if is_outdated or self._compiling != self._should_compile:
                break
            checked.add(feed.graph)
            driver.follow_rate()
            results.append(feed.run(batch))
            vars(learner)["gradient_steps"] += 1  # which is no cause to ask a guard again
        return results

    @property
    def _should_compile(self) -> bool:
        return self._may_compile and self._driver.learner.gradient_steps >= COMPILE_FROM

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

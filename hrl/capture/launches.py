"""Several of a learner's updates as one CUDA graph, so that the host launches them all at once."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import optree
import torch
from torch import Tensor

from hrl.capture import cuda
from hrl.capture.graph import Graph
from hrl.capture.graphs import MAX_GRAPHS, Graphs
from hrl.core.arrays import TREES
from hrl.core.state import Service
from hrl.core.train_batch import TrainBatch
from hrl.learn.driver import Driver
from hrl.learn.loss import Scalars
from hrl.roles import Learner

MAX_UPDATES = 16
"""The most updates in one launch."""
WARM_UP = 3
"""How often a series of updates is first made one by one, which shows that it can be replayed."""
ALIGNED = 64
"""A batch of a multiple of this many rows has the same memory alignment within a sample as alone.
CUDA's libraries choose kernels by alignment, so only such batches round alike in both places."""
Schedule = tuple[tuple[bool, ...], ...]
"""`Driver.due` for each update of a launch."""


class Launches(Service):
    """Makes the updates of a whole sample, with the same result as `driver.step` on each batch.

    Since the results are the same either way, a resumed run need not group its updates alike.
    """

    def __init__(self, driver: Driver, graphs: Graphs) -> None:
        self._driver, self._graphs = driver, graphs
        self._recordings: list[Graph] = []
        """The recordings of single updates, whose guards also cover the launches."""
        self._met = Counter[Hashable]()
        self.launches: dict[Hashable, _Launch] = {}

    def update(self, sample: TrainBatch, size: int) -> list[Scalars] | None:
        """Make an update on each `size` rows, or return None if they must be made one by one."""
        driver, learner = self._driver, self._driver.learner
        count, rest = divmod(len(sample.reward), size)
        if count < 2 or rest or size % ALIGNED or not (sample.errors is sample.raw is None):
            return None
        driver.refresh()
        if (recordings := [*self._graphs.graphs.values()]) != self._recordings:
            self._recordings, self._met, self.launches = recordings, Counter(), {}
        if not recordings or any(not x.guard or x.guard.change() for x in recordings):
            return None
        if not _has_usual_updates(learner):
            return None
        schedule = tuple(driver.due_at(learner.gradient_steps + i) for i in range(count))
        leaves, structure = optree.tree_flatten(sample, namespace=TREES)  # type: ignore[arg-type, var-annotated]
        if (key := (schedule, size, structure)) not in self.launches:
            self._met[key] += 1
            if self._met[key] <= WARM_UP or len(self.launches) >= MAX_GRAPHS:
                return None
            generators = [generator for x in recordings for generator in x.generators]
            self.launches[key] = _Launch(driver, generators, sample, schedule)
        learner.gradient_steps += count
        return self.launches[key].run(leaves)


def _has_usual_updates(learner: Learner) -> bool:
    """Whether no Python of the learner's own runs between updates, and its rate is constant."""
    return isinstance(getattr(learner.config, "lr", None), int | float) and all(
        getattr(getattr(learner, name), "__func__", None) is getattr(Learner, name)
        for name in ("update", "descend", "learning_rate")
    )


class _Launch:
    """One graph, on tensors of its own into which each sample is copied."""

    def __init__(
        self, driver: Driver, generators: list[torch.Generator], sample: Any, schedule: Schedule
    ) -> None:
        def own(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                return leaf.clone()
            return leaf if getattr(leaf, "ndim", 0) else sample.reward.new_empty(())

        self._own, structure = optree.tree_flatten(sample, namespace=TREES)
        self._own = [*map(own, self._own)]
        whole: Any = structure.unflatten(self._own)
        batches = whole.replace(bounds=None).split(len(whole.reward) // len(schedule))
        results = []
        with cuda.capturing(whole.reward.device, generators) as self._graph:
            for due, batch in zip(schedule, batches, strict=True):
                driver.due = due
                results.append(driver.update(batch.replace(bounds=whole.bounds)))
            self._values = torch.stack([x for result in results for x in result.values()])
        self._names = [list(result) for result in results]

    def run(self, leaves: list[Any]) -> list[Scalars]:
        for own, given in zip(self._own, leaves, strict=True):
            if isinstance(own, Tensor):
                own.copy_(given) if isinstance(given, Tensor) else own.fill_(float(given))
        self._graph.replay()
        values = iter(self._values.clone())
        return [{name: next(values) for name in names} for names in self._names]

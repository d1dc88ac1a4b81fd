"""Several of a learner's updates as one CUDA graph, so that the host does its part once for all."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import optree
import torch
from torch import Tensor

from hrl.capture.graphs import MOST
from hrl.core.arrays import TREES
from hrl.core.state import Service
from hrl.core.train_batch import TrainBatch
from hrl.learn.driver import Driver
from hrl.learn.loss import Scalars

MOST_UPDATES = 16
"""In one launch."""
WARM_UP = 3
"""How often a series of updates is made one by one first. That shows that it can be captured."""
ALIGNED = 64
"""Batches of a multiple of so many rows are aligned alike within a sample and alone. CUDA's
libraries choose kernels by alignment, so only those are sure to round alike in both places."""
Plan = tuple[tuple[bool, ...], ...]
"""`Driver.due` for each update."""


class Launches(Service):
    """Makes the updates of a sample as `driver.step` would, for a learner whose code is built in.

    Since the results are the same either way, a resumed run need not group its updates alike.
    """

    def __init__(self, driver: Driver, generators: Sequence[torch.Generator]) -> None:
        self._driver, self._generators, self._captured = driver, generators, driver.captured
        self._met = Counter[Hashable]()
        self._launches: dict[Hashable, _Launch] = {}

    def update(self, sample: TrainBatch, size: int) -> list[Scalars] | None:
        """An update on each `size` rows. None means that the caller must make them one by one."""
        driver, learner = self._driver, self._driver.learner
        count, rest = divmod(len(sample.reward), size)
        if count < 2 or rest or size % ALIGNED or not (sample.errors is sample.raw is None):
            return None
        driver.refresh()
        if driver.captured is not self._captured:  # a network has been replaced
            self._captured, self._met, self._launches = driver.captured, Counter(), {}
        if driver.has_users_code or "_uncaptured" in vars(learner):
            return None
        plan = tuple(driver.due_at(learner.gradient_steps + i) for i in range(count))
        leaves, structure = optree.tree_flatten(sample, namespace=TREES)  # type: ignore[arg-type, var-annotated]
        if (key := (plan, size, structure)) not in self._launches:
            self._met[key] += 1
            if self._met[key] <= WARM_UP or len(self._launches) >= MOST:
                return None
            self._launches[key] = _Launch(driver, self._generators, sample, plan)
        learner.gradient_steps += count
        return self._launches[key].run(leaves)


class _Launch:
    """One graph, on tensors of its own into which each sample is copied."""

    def __init__(
        self, driver: Driver, generators: Sequence[torch.Generator], sample: Any, plan: Plan
    ) -> None:
        def own(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                return leaf.clone()
            return leaf if getattr(leaf, "ndim", 0) else sample.reward.new_empty(())

        self._own, structure = optree.tree_flatten(sample, namespace=TREES)
        self._own = [*map(own, self._own)]
        whole: Any = structure.unflatten(self._own)
        batches = whole.replace(bounds=None).split(len(whole.reward) // len(plan))
        self._graph, results = torch.cuda.CUDAGraph(), []
        for generator in generators:
            self._graph.register_generator_state(generator)
        with torch.cuda.graph(self._graph):  # this runs the Python, but no kernel
            for due, batch in zip(plan, batches, strict=True):
                driver.due = due
                results.append(driver.work(batch.replace(bounds=whole.bounds)))
            self._values = torch.stack([x for result in results for x in result.values()])
        self._names = [list(result) for result in results]

    def run(self, leaves: list[Any]) -> list[Scalars]:
        for own, given in zip(self._own, leaves, strict=True):
            if isinstance(own, Tensor):
                own.copy_(given) if isinstance(given, Tensor) else own.fill_(float(given))
        self._graph.replay()
        values = iter(self._values.clone())
        return [{name: next(values) for name in names} for names in self._names]

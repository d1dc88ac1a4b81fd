"""Playing one step of an env several times, with the env's goal moved to other places.

Whatever then changes in the reward or in `info` depends on the goal. A cost that ignores the goal
stays the same.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hrl.core.batch import Batch
from hrl.core.spaces import Array
from hrl.envs import layers
from hrl.envs.checks.probe import Findings
from hrl.envs.pool import LocalPool, Outcome
from hrl.envs.task.env_task import exact
from hrl.roles.task import euclidean


class CannotMove(Exception):
    """The env does not repeat a step, or keeps its goal where it was not found."""


@dataclass
class Trial:
    """One step, and what it was paid."""

    seed: int
    index: int
    """How many steps of the episode came before it."""
    rows: Batch
    paid: float
    computed: float
    """What `compute_reward` gives for it."""
    reached: bool

    @property
    def rest(self) -> float:
        return self.paid - self.computed

    @property
    def is_steady(self) -> bool:
        """Whether the env showed the same goal after the step."""
        return _close(self.rows.next_goal, self.rows.goal)

    @property
    def distance(self) -> float:
        return euclidean(self.rows.next_observation.achieved_goal, self.rows.goal).item()


class Bench:
    """Plays random episodes on the env that the task scores with. A seed fixes their actions."""

    def __init__(self, findings: Findings) -> None:
        self._env, self._task = findings.env, findings.task
        self._pool = LocalPool(lambda: self._env, 1, self._task.contract, findings.options)

    def episode(self, seed: int, steps: int) -> Iterator[Trial]:
        """Up to so many steps, under the env's own goal."""
        for index, step in enumerate(self._pool.wander(seed, np.random.default_rng(seed), steps)):
            yield self._trial(seed, index, step, step.exact_goal)

    def again(self, own: Trial, share: float) -> Trial:
        """`own`, with the goal at this share of the way from where it ends to the env's goal."""
        pool, lanes, rng = self._pool, np.arange(1), np.random.default_rng(own.seed)
        achieved = own.rows.next_observation.achieved_goal
        goal = achieved + share * (own.rows.goal - achieved)
        try:
            for _ in pool.wander(own.seed, rng, own.index):
                pass
            with self._moved(own.rows.goal, goal):
                step = pool.step(lanes, pool.random_actions(lanes, rng))
        except Exception as error:
            raise CannotMove from error
        # An env may show a new goal once one is reached.
        is_new = own.is_steady and not _close(step.next_goal, own.rows.goal)
        if not (_close(step.exact_achieved, achieved) and (is_new or _close(step.next_goal, goal))):
            raise CannotMove
        return self._trial(own.seed, own.index, step, goal)

    def _trial(self, seed: int, index: int, step: Outcome, goal: Array) -> Trial:
        task = self._task
        rows, _ = task.scored(step)
        rows = exact(rows, step).replace(goal=goal)
        computed, reached = task.computed(rows).item(), task.reached(rows).item()
        return Trial(seed, index, rows, step.reward.item(), computed, reached)

    @contextlib.contextmanager
    def _moved(self, old: Array, new: Array) -> Iterator[None]:
        """The goal is any attribute that equals it, or a float that equals one of its entries."""
        layout, inner = self._task.contract.spec.goal, self._task.functions.inner
        old, new = (np.ravel(inner(layout.unpack(x))) for x in (old, new))
        whole, entries = list[Any](), list[Any]()
        for address, value in layers.attributes(self._env):
            with contextlib.suppress(TypeError, ValueError):
                if isinstance(value, np.ndarray | list | tuple) and np.size(value) == old.size:
                    if np.allclose(np.ravel(value), old, 1e-5, 1e-6):
                        moved = np.reshape(new, np.shape(value)).astype(np.asarray(value).dtype)
                        is_array = isinstance(value, np.ndarray)
                        whole.append((address, value, moved if is_array else type(value)(moved)))
                elif isinstance(value, float | np.floating) and value % 1:
                    entries += [(address, value, x) for x in new[np.isclose(value, old, 1e-6, 0)]]
        for address, _, moved in whole or entries:
            layers.put(self._env, address, moved)
        try:
            yield
        finally:
            for address, value, _ in whole or entries:
                layers.put(self._env, address, value)


def _close(a: Array, b: Array) -> bool:
    """Equal, but for rounding to float32."""
    return np.allclose(a, b, 2e-7, 1e-9)

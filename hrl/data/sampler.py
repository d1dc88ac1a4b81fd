"""From replay to raw samples: rows, goals, rewards, terminations and n-step returns."""

from collections.abc import Sequence

import numpy as np

from hrl.core.batch import Batch
from hrl.core.errors import RunError
from hrl.core.roles import Prioritizer, Relabeler, Stage, Task
from hrl.core.spaces import Array
from hrl.data.replay import Replay

MAX_DRAW = 2**20


class Sampler:
    """Draws transitions, scored for the goals that they will be learned for.

    With `hold_goal`, or under relabelling, a sample is about one goal from its first observation
    to its last. Otherwise the goal is one more thing that the env may change.
    """

    def __init__(
        self,
        replay: Replay,
        task: Task,
        relabeler: Relabeler | None,
        hold_goal: bool = False,
        stages: Sequence[Stage] = (),
        priorities: Prioritizer | None = None,
    ) -> None:
        self._replay = replay
        self._task = task
        self._relabeler = relabeler
        self._stages = stages
        self._priorities = priorities
        self._hold_goal = hold_goal or relabeler is not None

    def sample(self, count: int, gamma: float, n_step: int, rng: np.random.Generator) -> Batch:
        if self._relabeler is None:
            return self.returns(self.draw(count, rng), None, gamma, n_step)
        rows, goals = self._relabeler.pairs(lambda n: self.draw(n, rng), count)
        return self.returns(rows, goals, gamma, n_step)

    def rollout(self, since: Array, gamma: float) -> tuple[Batch, Array]:
        """The rows from these positions on, and whether the next row goes on from each."""
        rows = self._replay.since(since)
        batch = self.returns(rows, None, gamma, 1)
        continues = self._replay.shift(rows, 1) == np.append(rows[1:], -1)
        if self._hold_goal:
            continues[:-1] &= (batch.goal[:-1] == batch.goal[1:]).all(1)
        return batch, continues

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Uniformly or by priority, among the rows that every stage can use."""
        kept, size = np.empty(0, np.int64), count
        while len(kept) < count:
            ranked = self._priorities
            rows = self._replay.draw(size, rng) if ranked is None else ranked.draw(size)
            for stage in self._stages:
                rows = rows[stage.usable(rows)]
            if size >= MAX_DRAW and not len(rows):
                raise RunError("the stages can use next to no row of replay. Lower its capacity.")
            kept, size = np.concatenate([kept, rows]), min(2 * size, max(MAX_DRAW, count))
        return kept[:count]

    def returns(self, rows: Array, goals: Array | None, gamma: float, n_step: int) -> Batch:
        """Up to `n_step` transitions from each row, folded into one, for new goals if given."""
        batch = self._scored(rows, goals)
        batch.discount = np.where(batch.terminated, np.float32(0), np.float32(gamma))
        if n_step == 1:
            return batch
        replay = self._replay
        left = replay.steps_left(rows)
        going = np.arange(len(rows))
        for k in range(1, n_step):
            going = going[(left[going] > k) & ~batch.terminated[going]]
            if self._hold_goal:  # what was done for the next goal says nothing about this one
                pursued = replay.read("goal", rows[going])
                going = going[(replay.read("goal", replay.shift(rows[going], k)) == pursued).all(1)]
            if not len(going):
                break
            later = replay.shift(rows[going], k)
            step = self._scored(later, None if goals is None else goals[going])
            batch.reward[going] += batch.discount[going] * step.reward
            batch.discount[going] *= np.where(step.terminated, 0, gamma)
            for name in ("next_goal", "failed", "terminated", "cut"):
                getattr(batch, name)[going] = getattr(step, name)
            for name, values in vars(step.next_observation).items():
                getattr(batch.next_observation, name)[going] = values
        return batch

    def _scored(self, rows: Array, goals: Array | None) -> Batch:
        batch = self._replay.gather(rows)
        if goals is not None:
            batch.goal = goals
            batch.reward = (self._task.reward(batch) + batch.goal_free_reward).astype(np.float32)
            batch.terminated = batch.failed | self._task.ends(batch)
        if self._hold_goal:
            batch.next_goal = batch.goal.copy()
        return batch

"""From replay to raw samples: rows, goals, rewards, terminations and n-step returns."""

import numpy as np

from hrl.core.batch import Batch
from hrl.core.roles import Relabeler, Task
from hrl.core.spaces import Array
from hrl.data.replay import Replay


class Sampler:
    """Draws transitions, scored for the goals that they will be learned for.

    With `hold_goal`, or under relabelling, a sample is about one goal from its first observation
    to its last. Otherwise the goal is one more thing that the env may change.
    """

    def __init__(
        self, replay: Replay, task: Task, relabeler: Relabeler | None, hold_goal: bool = False
    ) -> None:
        self._replay = replay
        self._task = task
        self._relabeler = relabeler
        self._hold_goal = hold_goal or relabeler is not None

    def sample(self, count: int, gamma: float, n_step: int, rng: np.random.Generator) -> Batch:
        if self._relabeler is None:
            return self.returns(self._replay.draw(count, rng), None, gamma, n_step)
        rows, goals = self._relabeler.pairs(lambda n: self._replay.draw(n, rng), count)
        return self.returns(rows, goals, gamma, n_step)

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

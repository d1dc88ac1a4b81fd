"""From replay to raw samples: rows, goals, rewards, terminations and n-step returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hrl.core.batch import Batch, Observation, concatenate, take
from hrl.core.errors import RunError
from hrl.core.roles import Prioritizer, Relabeler, Stage, Task
from hrl.core.spaces import Array
from hrl.core.train_batch import Request
from hrl.data.replay import Replay

MAX_DRAW = 2**20


@dataclass
class Sequences:
    """The rows of some windows. A window is in several runs if its goal changed on the way."""

    batch: Batch
    continues: Array
    drawn: Array
    """The row that each window was drawn by."""
    owner: Array
    """The window of each row."""
    lead_in: tuple[Observation, Array]
    """The observations and goals before each run, one run after another."""
    lead_lengths: Array
    origins: Array | None
    """The row at which each run's lead-in begins, unless goals were changed."""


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
        dataset_share: float | None = None,
        as_slots: bool = False,
    ) -> None:
        self._dataset_share, self._as_slots = dataset_share, as_slots
        self._replay = replay
        self._task = task
        self._relabeler = relabeler
        self._stages = stages
        self._priorities = priorities
        self._hold_goal = hold_goal or relabeler is not None

    def sample(self, count: int, request: Request, rng: np.random.Generator) -> Batch:
        rows, goals = self._pairs(count, request, rng)
        return self.returns(rows, goals, request.gamma, request.n_step)

    def rollout(self, rows: Array, gamma: float) -> tuple[Batch, Array]:
        """These rows, and whether the next goes on from each."""
        return self.returns(rows, None, gamma, 1), self._continues(rows)

    def windows(self, request: Request, rng: np.random.Generator) -> Sequences:
        """Each lies at random around a drawn row, and within its episode."""
        replay, shape, count = self._replay, request.windows, request.batch_size
        assert shape is not None
        drawn, goals = self._pairs(count, request, rng)
        before, left = replay.steps_before(drawn), replay.steps_left(drawn)
        first, end = np.zeros(count, np.int64), left
        if shape.length is not None:
            first = -rng.integers(shape.length, size=count)
            first, end = np.maximum(first, -before), np.minimum(first + shape.length, left)
        owner, nth = np.nonzero(np.arange((end - first).max()) < (end - first)[:, None])
        rows = replay.shift(drawn[owner], first[owner] + nth)
        kept = self._usable(rows)
        rows, owner = rows[kept], owner[kept]
        continues = self._continues(rows) & (owner == np.append(owner[1:], -1))

        starts = np.flatnonzero(np.append(True, ~continues[:-1]))
        lengths = replay.steps_before(rows[starts]).clip(max=shape.burn_in)
        led, nth = np.nonzero(np.arange(shape.burn_in) < lengths[:, None])
        earlier = replay.shift(rows[starts][led], nth - lengths[led])
        lead_goals = replay.read("goal", earlier) if goals is None else goals[owner[starts][led]]
        return Sequences(
            self.returns(rows, None if goals is None else goals[owner], request.gamma, 1),
            continues, drawn, owner, (replay.observation(earlier), lead_goals), lengths,
            replay.shift(rows[starts], -lengths) if goals is None else None,
        )  # fmt: skip

    def draw(
        self, count: int, request: Request, rng: np.random.Generator, dataset: bool | None = None
    ) -> Array:
        """Usable rows, uniformly or by priority. For whole episodes, their first rows."""
        replay, ranked = self._replay, self._priorities
        episodes = request.windows is not None and request.windows.length is None
        kept, size = np.empty(0, np.int64), count
        while len(kept) < count:
            exhaustive = not request.replacement and size >= len(replay)
            if exhaustive:
                rows = rng.permutation(replay.between(0 * replay.head, replay.head))
                rows = rows if dataset is None else rows[replay.in_dataset(rows) == dataset]
            else:
                rows = replay.draw(size, rng, dataset) if ranked is None else ranked.draw(size)
            rows = rows[self._opens(rows) if episodes else self._usable(rows)]
            if (size >= MAX_DRAW or exhaustive) and not len(rows):
                raise RunError(
                    "next to no row of replay can be used. With `full_stacks`, raise the learner's "
                    "`start`; with a stage that reads the level below, lower `capacity`."
                )
            if exhaustive:  # rows come twice only if there are too few
                return np.resize(rows, count)
            kept, size = np.concatenate([kept, rows]), min(2 * size, max(MAX_DRAW, count))
            if not request.replacement:
                kept = kept[np.sort(np.unique(kept, return_index=True)[1])]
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
                going = going[self._same_pursuit(rows[going], replay.shift(rows[going], k))]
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

    def _pairs(
        self, count: int, request: Request, rng: np.random.Generator
    ) -> tuple[Array, Array | None]:
        def pairs(count: int, dataset: bool | None) -> tuple[Array, Any]:
            if self._relabeler is None:
                return self.draw(count, request, rng, dataset), None
            return self._relabeler.pairs(lambda n: self.draw(n, request, rng, dataset), count)

        if self._dataset_share is None or not self._replay.written[:-1].any():
            return pairs(count, None)
        given = int(self._dataset_share * count + rng.random())
        parts = [pairs(n, dataset) for n, dataset in ((given, True), (count - given, False)) if n]
        order = rng.permutation(count)
        rows, goals = (take(concatenate(list(x)), order) for x in zip(*parts, strict=True))
        return rows, goals

    def _same_pursuit(self, rows: Array, later: Array) -> Array:
        """A dataset's goals may have been filled in, so a change of them means nothing."""
        replay = self._replay
        same = (replay.read("goal", rows) == replay.read("goal", later)).all(1)
        return same | replay.in_dataset(rows)

    def _usable(self, rows: Array) -> Array:
        usable = self._replay.stackable(rows) if self._replay.frames > 1 else rows >= 0
        for stage in self._stages:
            usable &= stage.usable(rows)
        return usable

    def _opens(self, rows: Array) -> Array:
        """Which rows are the first usable ones of their episodes."""
        opens, later = self._usable(rows), self._replay.steps_before(rows) > 0
        opens[later] &= ~self._usable(self._replay.shift(rows[later], -1))
        return opens

    def _continues(self, rows: Array) -> Array:
        continues = self._replay.shift(rows, 1) == np.append(rows[1:], -1)
        if self._hold_goal:
            continues[:-1] &= self._same_pursuit(rows[:-1], rows[1:])
        return continues

    def _scored(self, rows: Array, goals: Array | None) -> Batch:
        batch = self._replay.gather(rows, self._as_slots)
        if goals is not None:
            batch.goal = goals
            batch.reward = (self._task.reward(batch) + batch.goal_free_reward).astype(np.float32)
            batch.terminated = batch.failed | self._task.ends(batch)
        if self._hold_goal:
            batch.next_goal = batch.goal.copy()
        return batch

"""Turning rows of replay into transitions: rewards for any goal, and n-step returns."""

import numpy as np

from hrl.core.arrays import cast, copy, device_of, like, move, move_all, namespace
from hrl.core.batch import Batch, Observation, concatenate
from hrl.core.spaces import Array
from hrl.data.replay import Replay
from hrl.roles import Link, Task

MAX_STEPS = 2**22
"""A limit on memory: n-step returns read at most this many observation entries at once."""


class Transitions:
    """Reads transitions from replay, with rewards and terminations for the goals given.

    With `hold_goal`, a transition keeps one goal from its first observation to its last. Otherwise
    the env may change the goal like any other part of the observation.

    The reward of an absorbing failure, as under a link, includes the value of all later steps. If
    the task `drifts`, stored goals are scored again. `raw` turns both off.
    """

    def __init__(
        self, replay: Replay, task: Task, hold_goal: bool = False, raw: bool = False
    ) -> None:
        self.replay, self._task, self._hold_goal = replay, task, hold_goal
        self._drifts = task.drifts and not raw
        self._adds_failure_value = (isinstance(task, Link) or task.absorbing_failures) and not raw

    def single(self, rows: Array, goals: Array | None, gamma: float) -> Batch:
        """The one-step transitions at `rows`, for new `goals` or, if None, the stored ones."""
        batch = self.replay.gather(rows)
        if goals is not None or self._drifts:
            batch.goal = batch.goal if goals is None else goals
            reward, ends = self._score(batch)
            batch.reward = cast(reward + batch.goal_free_reward, "float32")
            batch.terminated = batch.failed | ends
        if self._adds_failure_value and batch.failed.any():
            batch.reward += cast(batch.failed, "float32") * self.after_failure(batch, gamma)
        if self._hold_goal:
            batch.next_goal = copy(batch.goal)
        batch.discount = cast(~batch.terminated, "float32") * gamma
        return batch

    def n_step(self, rows: Array, goals: Array | None, gamma: float, n: int) -> tuple[Batch, Array]:
        """Up to `n` steps from each row as one transition, and the number m of steps in each.

        reward = r[0] + gamma r[1] + ... + gamma^(m-1) r[m-1], and discount = gamma^m, or 0 if the
        last step terminated. The sum stops at a termination, at the end of what is stored of the
        episode, and with `hold_goal` where another goal was pursued.
        """
        replay, xp = self.replay, namespace(rows)
        width = sum(replay.columns[name].shape[1] for name in ("state", "pixels", "goal"))
        if len(rows) > (most := max(MAX_STEPS // (n * replay.frames * max(width, 1)), 1)):
            spans = [slice(first, first + most) for first in range(0, len(rows), most)]
            parts = [
                self.n_step(rows[x], goals if goals is None else goals[x], gamma, n) for x in spans
            ]
            return concatenate([x for x, _ in parts]), concatenate([x for _, x in parts])

        # These are (n, rows). Steps past an episode's end repeat its last, and do not count.
        ahead, left = like(np.arange(n)[:, None], rows), replay.steps_left(rows)
        slots, valid = replay.shift(rows, xp.minimum(ahead, left - 1)), ahead < left
        if self._hold_goal:  # actions taken for the next goal say nothing about this one
            valid &= self._same_goal(rows, slots)
        if goals is None and not (self._drifts or self._adds_failure_value):
            rewards, ended = replay.read("reward", slots), replay.read("terminated", slots)
        else:
            repeated = None if goals is None else xp.tile(goals, (n, 1))
            steps = self.single(slots.reshape(-1), repeated, gamma)
            rewards, ended = steps.reward.reshape(n, -1), steps.terminated.reshape(n, -1)
        for k in range(1, n):
            valid[k] &= valid[k - 1] & ~ended[k - 1]
            rewards[0] += xp.where(valid[k], rewards[k] * gamma**k, 0)

        lengths = valid.sum(0)
        last = replay.shift(rows, lengths - 1)
        following, batch = replay.shift(last, 1), replay.gather(rows)
        batch.goal = batch.goal if goals is None else goals
        batch.next_goal = copy(batch.goal) if self._hold_goal else replay.read("goal", following)
        batch.next_observation, batch.reward = replay.observation(following), rewards[0]
        batch.failed, batch.cut = replay.read("failed", last), replay.read("cut", last)
        batch.terminated = (ended & valid).any(0)
        powers = like((gamma ** np.arange(n + 1)).astype(np.float32), rows)
        batch.discount = powers[lengths] * ~batch.terminated
        return batch, lengths

    def rollout(self, rows: Array, gamma: float) -> tuple[Batch, Array]:
        """The transitions at `rows` in order, and whether the next row continues each, (rows,)."""
        rows = move(rows, self.replay.device)
        return self.single(rows, None, gamma), self.continues(rows)

    def continues(self, rows: Array) -> Array:
        """Whether the next of `rows` continues each: in its episode and, if held, with its goal."""
        following = namespace(rows).concatenate([rows[1:], rows[:1]])
        continues = self.replay.shift(rows, 1) == following
        continues[-1:] = False
        return continues & self._same_goal(rows, following) if self._hold_goal else continues

    def after_failure(self, batch: Batch, gamma: float) -> Array | float:
        """Return the discounted value of the steps after each row, if that row is a failure."""
        task = self._task
        if not task.absorbing_failures:
            return float(gamma * task.failure_value(float(batch.reward.min()), gamma))
        cost = (batch.reward - batch.goal_free_reward).clip(None, 0)
        if task.is_dense:  # a large penalty would swamp a dense reward, so the env's own is kept
            cost = cost * (batch.goal_free_reward >= cost)
        return cost * (gamma / (1 - gamma) if gamma < 1 else task.time_limit or 0)

    def _same_goal(self, rows: Array, later: Array) -> Array:
        """Whether two rows have one goal. A dataset's goals may be invented, so always match."""
        replay = self.replay
        same = (replay.read("goal", rows) == replay.read("goal", later)).all(-1)
        return same | replay.in_dataset(rows)

    def _score(self, batch: Batch) -> tuple[Array, Array]:
        """Rewards and terminations. If the task needs NumPy, the batch moves to the host once."""
        task, device = self._task, device_of(batch.goal)
        if device is None or task.scores_tensors:
            return task.reward(batch), task.ends(batch)
        # A subclass may read more than its parent did, so an inherited flag is ignored.
        if not (vars(type(task)) | vars(task)).get("reads_observations", True):
            before, after = _goal_only(batch.observation), _goal_only(batch.next_observation)
            batch = batch.replace(observation=before, next_observation=after)
        batch = move_all(batch, None)
        return move_all((task.reward(batch), task.ends(batch)), device)


def _goal_only(seen: Observation) -> Observation:
    return seen.replace(state=seen.state[:, :0], pixels=seen.pixels[:, :0])

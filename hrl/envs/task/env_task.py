"""The env's task: rewards and terminations for any goal, and env steps as transitions."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hrl.core import code
from hrl.core.arrays import cast, namespace
from hrl.core.batch import Batch, concatenate
from hrl.core.errors import InputError, RunError, unknown
from hrl.core.spaces import Array
from hrl.core.state import Stateful
from hrl.envs.config import TaskConfig
from hrl.envs.contract.contract import SUCCESS_KEYS as SUCCESS_KEYS
from hrl.envs.contract.contract import Contract, successes
from hrl.envs.pool import Outcome
from hrl.envs.stacks import rows_of
from hrl.envs.task.goal_functions import GoalFunctions
from hrl.envs.task.monitor import Evidence, RewardMonitor, SettingsFollower
from hrl.envs.task.scorer import HAS, Scorer, Step
from hrl.roles import Task
from hrl.roles.task import euclidean

ACTION = "<action>"
"""Where a row's info keeps the env's action, since above a link `Batch.action` is a command."""
distance = euclidean


class EnvTask(Task, Stateful):
    """Scores with an env of its own, which never collects: a reward function may change its env.

    The reward for a goal is `gain * f + bonus * reached`, where f is `task.reward`, the env's
    `compute_reward`, or -1/0 by `task.radius`. Gain and bonus are 1 and 0 unless `step` was found
    to add them. What `step` pays beyond that is stored as a row's `goal_free_reward`.

    `probe` and `audit` fill in what can be found out before training. Whether an env with no
    `compute_terminated` ends at its goal, and the radius of a dense task, come from experience.
    """

    unsaved = (
        "functions", "rewarder", "ender", "failure", "follower", "info_keys", "known_radius",
        "cannot_relabel", "family", "time_limit", "reads_observations", "gain", "bonus_radius",
        "monitored", "shares_simulator", "_declared_ending", "absorbing_failures",
        "needs_rewards", "judge",
    )  # fmt: skip

    def __init__(self, functions: GoalFunctions, contract: Contract, config: TaskConfig) -> None:
        self.contract, self.config, self.functions = contract, config, functions
        env, has_goals = functions.env, contract.spec.goal.size > 0
        self.keys_read: dict[str, Any] = {}
        """The keys of `info` that scoring has asked for, with the shape of each that came late."""
        self.info_keys: list[str] = []
        """Those that every step had before training."""
        self.rewarder = _user_scorer("task.reward", config.reward, self.keys_read)
        self.ender = None
        if has_goals and self.uses_env_reward:
            self.rewarder = self.functions.scorer("compute_reward", self.keys_read)
            self.ender = self.functions.scorer("compute_terminated", self.keys_read)
        self.failure = _user_scorer("task.failure", config.failure, {})
        is_function = ":" in (config.success or "")
        self.judge = _user_scorer("task.success", config.success, {}) if is_function else None
        self.absorbing_failures = config.absorbing_failures
        self.reads_observations = config.reward is not None
        self.family = env.metadata.get("task_option")
        self._declared_ending = env.metadata.get("ends_at_goal")
        self.time_limit = env.spec.max_episode_steps if env.spec else None
        self.known_radius = config.radius
        self.ended_at_goal = self.went_on_at_goal = 0
        self._forget_successes()
        self.gain = 1.0
        self.bonus_radius: float | None = None
        """How near a goal the bonus is paid, if not just where the goal is reached."""
        self.monitor, self.monitored = RewardMonitor(), False
        self.follower: SettingsFollower | None = None
        self.shares_simulator = False
        """Whether all copies of the env in one process drive the same simulator."""
        self.needs_rewards = True
        """Whether a dataset must have rewards, or a way to compute them."""
        if not has_goals:
            self.cannot_relabel = (
                "the env has no achieved_goal and desired_goal. Name them under `task`."
            )
        elif self.rewarder is None and config.radius is None:
            self.cannot_relabel = "the env has no compute_reward. Set task.radius or task.reward."

    def _forget_successes(self) -> None:
        self.farthest_success = 0.0
        self.worst_success = 0.0
        """The greatest `shortfall` of a success."""
        self.nearest_miss = math.inf
        """The least distance at which a step was no success, and paid less than any."""

    @property
    def radius(self) -> float | None:
        return self.known_radius or min(self.farthest_success, self.nearest_miss) or None

    @property
    def is_dense(self) -> bool:
        return self.known_radius is None

    @property
    def ends_at_goal(self) -> bool:
        for said in (self.config.ends_at_goal, self._declared_ending):
            if said is not None:
                return said
        return self.ender is not None or self.ended_at_goal > self.went_on_at_goal

    @property
    def uses_env_reward(self) -> bool:
        return self.config.reward is None and self.config.radius is None

    @property
    def scores_tensors(self) -> bool:
        return self.rewarder is None and self.ender is None

    def reward(self, batch: Batch) -> Array:
        if self.rewarder is None:
            return cast(self.reached(batch), "float32") - 1
        reward = self.gain * self.computed(batch)
        return (
            reward + self.monitor.bonus * self.earns_bonus(batch) if self.monitor.bonus else reward
        )

    def computed(self, batch: Batch) -> Array:
        """What the reward function alone gives, [N]."""
        assert self.rewarder is not None
        return self.rewarder.many(self.steps(batch), len(batch))

    def ends(self, batch: Batch) -> Array:
        if self.ends_at_goal:
            return self.reached(batch)
        return namespace(batch.cut).zeros_like(batch.cut)

    def reached(self, batch: Batch) -> Array:
        """Whether each transition arrives at `batch.goal`, [N]."""
        if self.ender is not None:
            return self.ender.many(self.steps(batch), len(batch)) != 0
        if self.config.radius is not None:
            return _gap(batch) <= self.config.radius
        near = _gap(batch) <= self.farthest_success
        if self.rewarder is None:
            return near
        return self.shortfall(batch) <= np.where(near, self.worst_success, 0)

    def earns_bonus(self, batch: Batch) -> Array:
        return (
            self.reached(batch) if self.bonus_radius is None else _gap(batch) <= self.bonus_radius
        )

    def pays_in_full(self, batch: Batch) -> Array:
        return self.shortfall(batch) <= 0

    def shortfall(self, batch: Batch) -> Array:
        """How much less each transition pays than it would if it ended exactly on the goal."""
        return self.computed(on_goal(batch)) - self.computed(batch)

    def successes(self, outcome: Outcome) -> Array:
        """1 or 0 for each env step, or NaN where the env does not say."""
        if self.config.success is not None:
            return self._named_successes(outcome, self.config.success)
        flags = outcome.success
        if self.config.radius is None:
            return flags
        near = euclidean(outcome.next_observation.achieved_goal, outcome.goal) <= self.config.radius
        return np.where(np.isnan(flags) | bool(self.config.achieved_goal), near, flags)

    def _named_successes(self, outcome: Outcome, name: str) -> Array:
        if self.judge is not None:
            own = enumerate(zip(outcome.reward.tolist(), outcome.terminated.tolist(), strict=True))
            steps = (
                replace(self.raw_step(outcome, i), reward=x, terminated=y) for i, (x, y) in own
            )
            flags = np.array([self.judge.one(step) for step in steps])
            if not np.isin(flags, (0, 1)).all():
                raise InputError(f"{self.judge.name} must give True or False, and nothing else.")
            return flags
        flags = successes(outcome.infos, [key := name.removeprefix("info.")])
        for i in np.flatnonzero(np.isnan(flags) & (outcome.terminated | outcome.truncated)):
            missing = unknown("key of info", key, outcome.infos[int(i)])
            raise InputError(
                f"task.success: on an episode's last step, {missing} "
                "For a key that is there only now and then, name a function: file.py:name."
            )
        return flags

    def transition(self, outcome: Outcome) -> Batch:
        """Env steps as rows. The agent fills in the actions."""
        if self.follower is not None and self.follower.follow(outcome):
            self._forget_successes()
            self.known_radius = find_radius(self.reached, self.follower.examples)
        batch, reward = self.scored(outcome)
        if not self.uses_env_reward:
            batch.reward = reward.astype(np.float32)
            if not np.isfinite(batch.reward).all():
                raise RunError("task.reward gave NaN or infinity.")
        if self.contract.spec.goal.size:
            # Where the goal changed, the env may have paid for one that it had not yet shown.
            steady = (outcome.goal == outcome.next_goal).all(1)
            at_goal = self._learn_from(batch, outcome, steady) & self.ends_at_goal
            by_choice = at_goal if self.config.ends_at_goal else False
            batch.failed = outcome.terminated & ~at_goal
            batch.terminated = outcome.terminated | by_choice
            if self.rewarder is not None and self.uses_env_reward:
                rest = np.where(steady, outcome.reward - reward, 0)
                if self.monitored and self.monitor.is_curious(rest):
                    rest[steady] = self.check(exact(batch, outcome), outcome, rest, steady)
                batch.goal_free_reward = rest.astype(np.float32)
        if self.failure is not None:
            steps = (self.raw_step(outcome, i) for i in range(len(batch)))
            batch.failed = batch.failed | [self.failure.one(step) != 0 for step in steps]
            batch.terminated = batch.terminated | batch.failed
        batch.cut = batch.terminated | outcome.truncated
        return batch

    def check(self, batch: Batch, outcome: Outcome, rest: Array, rows: Array) -> Array:
        """Show the monitor what `step` paid beyond `reward`. Returns the part that is goal-free."""
        before = euclidean(batch.observation.achieved_goal, batch.goal)
        computed, full = self.computed(batch), self.computed(on_goal(batch))
        seen = Evidence(
            rest, outcome.reward, computed, full, self.earns_bonus(batch), self.successes(outcome),
            _gap(batch), before, outcome.truncated,
        )  # fmt: skip
        return self.monitor.observe(Evidence(*(x[rows] for x in seen)))

    def unscored(self, outcome: Outcome) -> Batch:
        """Env steps as rows, with the env's reward and the entries of `info` that scoring reads."""
        count = len(outcome.reward)
        info = self._kept_info(outcome) if self.keys_read else {}
        if self.config.reward is not None:
            info[ACTION] = outcome.raw_actions
        return Batch(
            observation=outcome.observation,
            goal=outcome.goal,
            action=np.empty((count, 0)),
            reward=outcome.reward.astype(np.float32),
            next_observation=outcome.next_observation,
            next_goal=outcome.next_goal,
            goal_free_reward=np.zeros(count, np.float32),
            failed=outcome.terminated,
            terminated=outcome.terminated,
            cut=outcome.terminated | outcome.truncated,
            info=info,
        )

    def examples(self, steps: list[Outcome]) -> Batch:
        """The first lane's rows of some steps, with exact goals."""
        for step in steps:  # so that all rows have the entries of info that only a later one shows
            self.unscored(step)
        return concatenate([exact(self.unscored(step), step)[:1] for step in steps])

    def steps(self, batch: Batch) -> Step:
        """Rows in the env's own form."""
        spec, info = self.contract.spec, dict(batch.info)
        seen = [None, None]
        if self.config.reward is not None:
            for i, flat in enumerate((batch.observation, batch.next_observation)):
                tree = spec.state.unpack(flat.state)
                seen[i] = spec.pixels.unpack(flat.pixels, tree) if spec.pixels.size else tree
        achieved = spec.goal.unpack(batch.next_observation.achieved_goal)
        action = self.contract.units.unpack(info.pop(ACTION)) if ACTION in info else None
        return Step(seen[0], action, seen[1], achieved, spec.goal.unpack(batch.goal), info)

    def raw_step(self, outcome: Outcome, i: int) -> Step:
        """One step as the env gave it, with the goal that was shown before it."""
        before, after = outcome.raw_observation(i), outcome.raw_next_observations[i]
        read_achieved, read_desired = self.contract.goal_readers
        goal, info = read_desired(before, {}), outcome.infos[i]
        goal = outcome.exact_goal[i] if goal is None else goal
        action = rows_of(self.contract.units.unpack(outcome.raw_actions[i : i + 1]), 0)
        return Step(before, action, after, read_achieved(after, info), goal, info)

    def count_endings(self, at_goal: Array, terminated: Array) -> None:
        self.ended_at_goal += int((at_goal & terminated).sum())
        self.went_on_at_goal += int((at_goal & ~terminated).sum())

    def scored(self, outcome: Outcome) -> tuple[Batch, Array]:
        """Unscored rows and their `reward`, made again if that asks for a new key of `info`."""
        known, batch = len(self.keys_read), self.unscored(outcome)
        reward = outcome.reward
        try:
            if not self.uses_env_reward:
                reward = self.reward(batch)
            elif self.rewarder is not None:
                rows, follower = exact(batch, outcome), self.follower
                reward = (
                    self.reward(rows) if follower is None else follower.score(self.reward, rows)
                )
        except Exception:
            if len(self.keys_read) == known:
                raise
        return (batch, reward) if len(self.keys_read) == known else self.scored(outcome)

    def _kept_info(self, outcome: Outcome) -> dict[str, Array]:
        kept, count = {}, len(outcome.reward)
        for key, shape in self.keys_read.items():
            has, given = outcome.infos.entry((key,))
            if shape is None and not len(given):
                continue
            try:
                values = np.array(given, np.float64)
                shape = self.keys_read[key] = values.shape[1:] if shape is None else shape
                kept[key] = np.full((count, *shape), np.nan if key in self.info_keys else 0.0)
                kept[key][slice(None) if has is None else has] = values.reshape(len(values), *shape)
            except (TypeError, ValueError):
                raise InputError(unstorable(key)) from None
            if key not in self.info_keys:
                kept[HAS + key] = np.ones(count, bool) if has is None else has
        return kept

    def _learn_from(self, batch: Batch, outcome: Outcome, steady: Array) -> Array:
        """Note what these steps show about the task. Returns which of them are at the goal."""
        flags = self.successes(outcome)
        at_goal = flags == 1
        if np.isnan(flags).any():
            at_goal |= np.isnan(flags) & self.reached(batch)
        if at_goal.any():
            self.count_endings(at_goal, outcome.terminated)
        if self.known_radius is None:
            self._measure_successes(batch, np.where(steady, flags, np.nan))
        return at_goal

    def _measure_successes(self, batch: Batch, flags: Array) -> None:
        """A dense reward may weigh a goal's entries, so distance alone does not tell a success."""
        gap = _gap(batch)
        won, close = flags == 1, (flags == 0) & (gap < (self.radius or 0))
        if not (won.any() or close.any()):
            return
        self.farthest_success = float(gap.max(initial=self.farthest_success, where=won))
        if self.rewarder is not None:
            short = self.shortfall(batch)
            self.worst_success = float(short.max(initial=self.worst_success, where=won))
            missed = close & (short > self.worst_success)
            self.nearest_miss = float(gap.min(initial=self.nearest_miss, where=missed))


def exact(batch: Batch, outcome: Outcome) -> Batch:
    """The rows of `outcome`, with goals in the env's own precision."""
    after = batch.next_observation.replace(achieved_goal=outcome.exact_achieved)
    return batch.replace(goal=outcome.exact_goal, next_observation=after)


def on_goal(batch: Batch) -> Batch:
    """The same rows, each with the goal that it achieved."""
    return batch.replace(goal=batch.next_observation.achieved_goal)


def find_radius(reached: Callable[[Batch], Array], real: Batch) -> float | None:
    """Bisect between achieved goals and the task's for the distance at which they are reached."""
    if not len(real := real[~reached(real)]):
        return None
    achieved = real.next_observation.achieved_goal
    low, high = np.zeros(len(real)), np.ones(len(real))
    for _ in range(16):
        middle = (low + high) / 2
        inside = reached(real.replace(goal=achieved + middle[:, None] * (real.goal - achieved)))
        low, high = np.where(inside, middle, low), np.where(inside, high, middle)
    if np.median(low) < 1e-3:  # a dense reward is at its best only on the goal itself
        return None
    return float(f"{np.median(low * _gap(real)):.3g}")


def unstorable(key: str) -> str:
    return (
        f"the reward function reads info[{key!r}], which replay cannot store. Make it a number, or "
        "an array of numbers of one shape."
    )


def _gap(batch: Batch) -> Array:
    return euclidean(batch.next_observation.achieved_goal, batch.goal)


def _user_scorer(key: str, name: str | None, read: dict[str, Any]) -> Scorer | None:
    return None if name is None else Scorer(f"{key} ({name})", code.resolve(name), read)

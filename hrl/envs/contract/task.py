"""The env's task: rewards and terminations for any goal, and env steps as transitions."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np

from hrl.core import code
from hrl.core.batch import Batch
from hrl.core.errors import InputError, RunError
from hrl.core.roles import Task
from hrl.core.spaces import Array
from hrl.core.state import Stateful
from hrl.envs.config import TaskConfig
from hrl.envs.contract.scorer import Scorer, Step
from hrl.envs.contract.translation import Contract
from hrl.envs.make import Env
from hrl.envs.pool import Outcome

SUCCESS_KEYS = ("is_success", "success")
ACTION = "<action>"
"""Where a row's info keeps the env's action, since above a link `Batch.action` is a command."""


class EnvTask(Task, Stateful):
    """Scores with an env of its own, which never collects: a reward function may change its env.

    `hrl.envs.contract.probe` fills in what can be found out before training. Whether an env with no
    `compute_terminated` ends at its goal, and the radius of a dense task, come from experience.
    """

    unsaved = (
        "rewarder",
        "ender",
        "failure",
        "info_keys",
        "known_radius",
        "cannot_relabel",
        "family",
        "time_limit",
        "reads_observations",
    )

    def __init__(self, env: Env, contract: Contract, config: TaskConfig) -> None:
        self.contract, self.config = contract, config
        has_goals = contract.spec.goal.size > 0
        self.rewarder = _user_scorer("task.reward", config.reward)
        self.ender = None
        if has_goals and self.uses_env_reward:
            self.rewarder = _env_scorer(env, "compute_reward", _reward_wrappers(env))
            self.ender = _env_scorer(env, "compute_terminated")
        self.failure = _user_scorer("task.failure", config.failure)
        self.reads_observations = config.reward is not None
        self.family = env.metadata.get("task_option")
        self.time_limit = env.spec.max_episode_steps if env.spec else None
        self.info_keys: list[str] = []
        self.known_radius = config.radius
        self.ended_at_goal = self.went_on_at_goal = 0
        self.farthest_success = 0.0
        if not has_goals:
            self.cannot_relabel = (
                "the env has no achieved_goal and desired_goal. Name them under `task`."
            )
        elif self.rewarder is None and config.radius is None:
            self.cannot_relabel = "the env has no compute_reward. Set task.radius or task.reward."

    @property
    def radius(self) -> float | None:
        return self.known_radius or self.farthest_success or None

    @property
    def ends_at_goal(self) -> bool:
        if self.config.ends_at_goal is not None:
            return self.config.ends_at_goal
        return self.ender is not None or self.ended_at_goal > self.went_on_at_goal

    def reward(self, batch: Batch) -> Array:
        if self.rewarder is None:
            return self.reached(batch) - 1.0
        return self.rewarder.many(self.steps(batch), len(batch))

    def ends(self, batch: Batch) -> Array:
        return self.reached(batch) if self.ends_at_goal else np.zeros(len(batch), bool)

    def reached(self, batch: Batch) -> Array:
        """Whether each transition arrives at `batch.goal`."""
        if self.ender is not None:
            return self.ender.many(self.steps(batch), len(batch)) != 0
        near = distance(batch.next_observation.achieved_goal, batch.goal)
        if self.config.radius is not None:
            return near <= self.config.radius
        if self.rewarder is None:
            return near <= self.farthest_success
        return self.pays_in_full(batch) | (near <= self.farthest_success)

    def pays_in_full(self, batch: Batch) -> Array:
        """Whether a transition pays as much as it would if it ended exactly on the goal."""
        on_goal = batch.replace(goal=batch.next_observation.achieved_goal)
        return self.reward(batch) >= self.reward(on_goal)

    def successes(self, outcome: Outcome) -> Array:
        """1 or 0 for each env step, or NaN where the env does not say."""
        flags = np.array([_success(info) for info in outcome.infos])
        if self.config.radius is None:
            return flags
        near = distance(outcome.next_observation.achieved_goal, outcome.goal) <= self.config.radius
        return np.where(np.isnan(flags) | bool(self.config.achieved_goal), near, flags)

    def transition(self, outcome: Outcome) -> Batch:
        """Env steps as rows. The agent fills in the actions."""
        batch = self.unscored(outcome)
        if self.rewarder is not None and self.uses_env_reward:
            # Where the goal changed, the env may have paid for one that it had not yet shown.
            for i in np.flatnonzero((outcome.goal == outcome.next_goal).all(1)).tolist():
                step = self.raw_step(outcome, i, {key: x[i] for key, x in batch.info.items()})
                batch.goal_free_reward[i] = outcome.reward[i] - self.rewarder.one(step)
        elif not self.uses_env_reward:
            batch.reward = self.reward(batch).astype(np.float32)
            if not np.isfinite(batch.reward).all():
                raise RunError("task.reward gave NaN or infinity.")

        if self.contract.spec.goal.size:
            at_goal = self._learn_from(batch, outcome) & self.ends_at_goal
            by_choice = at_goal if self.config.ends_at_goal else False
            batch.failed = outcome.terminated & ~at_goal
            batch.terminated = outcome.terminated | by_choice
        if self.failure is not None:
            steps = [self.raw_step(outcome, i, info) for i, info in enumerate(outcome.infos)]
            batch.failed = batch.failed | [self.failure.one(step) != 0 for step in steps]
            batch.terminated = batch.terminated | batch.failed
        batch.cut = batch.terminated | outcome.truncated
        return batch

    def unscored(self, outcome: Outcome) -> Batch:
        count = len(outcome.reward)
        try:
            info = {k: np.array([i[k] for i in outcome.infos], np.float64) for k in self.info_keys}
        except KeyError as error:
            raise InputError(
                f"the reward function reads info[{error}], which a step left out. "
                "Have the env give it on every step."
            ) from None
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

    def steps(self, batch: Batch) -> Step:
        """Rows in the env's own form."""
        spec, info = self.contract.spec, dict(batch.info)
        seen = [None, None]
        if self.config.reward is not None:
            for i, flat in enumerate((batch.observation, batch.next_observation)):
                tree = spec.state.unpack(flat.state)
                seen[i] = spec.pixels.unpack(flat.pixels, tree) if spec.pixels.size else tree
        achieved = spec.goal.unpack(batch.next_observation.achieved_goal)
        action = info.pop(ACTION, None)
        return Step(seen[0], action, seen[1], achieved, spec.goal.unpack(batch.goal), info)

    def raw_step(self, outcome: Outcome, i: int, info: Mapping[str, Any]) -> Step:
        """One step in the env's own precision, with the goal that was shown before it."""
        before, after = outcome.raw_observations[i], outcome.raw_next_observations[i]
        read_achieved, read_desired = self.contract.goal_readers
        goal = read_desired(before, {})
        achieved = read_achieved(after, outcome.infos[i])
        goal = outcome.goal[i] if goal is None else goal
        return Step(before, outcome.raw_actions[i], after, achieved, goal, info)

    @property
    def uses_env_reward(self) -> bool:
        return self.config.reward is None and self.config.radius is None

    def count_endings(self, at_goal: Array, terminated: Array) -> None:
        self.ended_at_goal += int((at_goal & terminated).sum())
        self.went_on_at_goal += int((at_goal & ~terminated).sum())

    def _learn_from(self, batch: Batch, outcome: Outcome) -> Array:
        """Note what these steps show about the task. Returns which of them are at the goal."""
        flags = self.successes(outcome)
        at_goal = flags == 1
        if np.isnan(flags).any():
            at_goal |= np.isnan(flags) & self.reached(batch)
        if at_goal.any():
            self.count_endings(at_goal, outcome.terminated)
            sure = (flags == 1) & (outcome.goal == outcome.next_goal).all(1)
            if self.known_radius is None and sure.any():
                near = distance(batch.next_observation.achieved_goal, batch.goal)[sure]
                self.farthest_success = max(self.farthest_success, float(near.max()))
        return at_goal


def distance(a: Array, b: Array) -> Array:
    return np.linalg.norm(np.subtract(a, b, dtype=np.float32), axis=-1)


def _success(info: Mapping[str, Any]) -> float:
    for key in SUCCESS_KEYS:
        if (flag := info.get(key)) is not None:
            return float(bool(flag) if np.isscalar(flag) else np.all(flag))
    return np.nan


def _user_scorer(key: str, name: str | None) -> Scorer | None:
    return None if name is None else Scorer(f"{key} ({name})", code.resolve(name))


def _env_scorer(
    env: Env, method: str, afterwards: tuple[Callable[[Any], Any], ...] = ()
) -> Scorer | None:
    with contextlib.suppress(AttributeError):
        function = env.get_wrapper_attr(method)

        def score(step: Step) -> Any:
            value = function(step.achieved_goal, step.goal, step.info)
            for change in afterwards:
                value = change(value)
            return value

        return Scorer(f"the env's {method}", score)
    return None


def _reward_wrappers(env: Env) -> tuple[Callable[[Any], Any], ...]:
    """What wrappers do to the reward after `compute_reward`, innermost first."""
    changes = []
    while isinstance(env, gymnasium.Wrapper) and not hasattr(type(env), "compute_reward"):
        if isinstance(env, gymnasium.RewardWrapper):
            changes.append(env.reward)
        env = env.env
    return tuple(reversed(changes))

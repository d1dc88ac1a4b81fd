"""The env's task: rewards and terminations for any goal, and env steps as transitions."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from hrl.core import code
from hrl.core.arrays import cast, namespace
from hrl.core.batch import Batch
from hrl.core.errors import InputError, RunError, unknown
from hrl.core.spaces import Array
from hrl.core.state import State, Stateful
from hrl.envs.config import Calls, TaskConfig, TaskFacts
from hrl.envs.contract.contract import Contract, successes
from hrl.envs.make import Env
from hrl.envs.pool import EnvStep
from hrl.envs.stacks import rows_of
from hrl.envs.task.goal_functions import goal_function, to_env_units
from hrl.envs.task.monitor import Evidence, RewardMonitor
from hrl.envs.task.scorer import KeysRead, Scorer, Step, stored_info
from hrl.envs.task.settings import RewardSettings
from hrl.roles.task import Task, euclidean

ACTION = "<action>"
"""The key of `Batch.info` for the env's action. Above a link, `Batch.action` is a command."""
DECIDED = 200
"""A lead in the count of endings at the goal that no block of steps can overturn."""
_KEPT_ON_RESUME = {"reward_scale", "goal_bonus", "bonus_radius"}


class EnvTask(Task, Stateful):
    """Scores transitions with its own copy of the env, since a reward function may change its env.

    The reward for a goal is `reward_scale * f + goal_bonus * reached`, where f is `task.reward`,
    the env's `compute_reward`, or -1/0 by `task.radius`. Whatever else the env's `step` adds is
    stored as a row's `goal_free_reward`.

    `facts` holds what probing found. What only successes can show, such as the radius of a dense
    task, is estimated from experience and saved in checkpoints.
    """

    unsaved = (
        "env", "reward_fn", "termination_fn", "failure_fn", "success_fn", "settings", "tolerance",
        "cannot_relabel", "family", "time_limit", "reads_observations", "absorbing_failures",
        "needs_rewards", "_examples",
    )  # fmt: skip
    optional_state = ("facts",)

    def __init__(
        self,
        env: Env,
        contract: Contract,
        config: TaskConfig,
        facts: TaskFacts,
        keys_read: KeysRead,
        examples: Batch | None = None,
    ) -> None:
        """With `examples`, some rows from probing, it checks the env's rewards during training."""
        self.env, self.contract, self.config, self.facts = env, contract, config, facts
        self.keys_read, self._examples = keys_read, examples
        self.reward_fn = self._scorer("compute_reward", facts.reward_calls, config.reward)
        self.termination_fn = self._scorer("compute_terminated", facts.termination_calls)
        self.failure_fn = _user_scorer("failure", config.failure)
        is_function = ":" in (config.success or "")
        self.success_fn = _user_scorer("success", config.success if is_function else None)
        self.settings = RewardSettings(env, facts.reward_settings or ())
        self.monitor = RewardMonitor(tested=facts.goal_bonus is not None, strict=config.strict)
        self.tolerance = config.radius or facts.tolerance
        self.absorbing_failures = config.absorbing_failures
        self.reads_observations = config.reward is not None
        self.family = env.metadata.get("task_option")
        self.time_limit = env.spec.max_episode_steps if env.spec else None
        self.needs_rewards = True
        """Whether a dataset must have rewards, or a way to compute them."""
        self.ended_at_goal = self.went_on_at_goal = 0
        self.farthest_success = self.worst_success = 0.0
        """The greatest distance, and the greatest `shortfall`, of any success."""
        self.nearest_miss = math.inf
        """The least distance of a step that failed and got less reward than every success."""
        if not contract.spec.goal.size:
            self.cannot_relabel = (
                "the env has no achieved_goal and desired_goal. Name them under `task`."
            )
        elif self.reward_fn is None and config.radius is None:
            self.cannot_relabel = "the env has no compute_reward. Set task.radius or task.reward."

    def state_dict(self, without: Collection[str] = ()) -> State:
        return super().state_dict(without) | {"facts": self.facts.model_dump_json()}

    def load_state_dict(self, state: State) -> None:
        """A resumed run keeps the rewards that it began with, whatever probing finds now."""
        if "facts" in state:
            saved = TaskFacts.model_validate_json(state["facts"])
            self.facts = self.facts.model_copy(update=saved.model_dump(include=_KEPT_ON_RESUME))
        super().load_state_dict({key: x for key, x in state.items() if key != "facts"})

    @property
    def radius(self) -> float | None:
        return self.tolerance or min(self.farthest_success, self.nearest_miss) or None

    @property
    def is_dense(self) -> bool:
        return self.tolerance is None

    @property
    def ends_at_goal(self) -> bool:
        for known in (self.config.ends_at_goal, self.facts.ends_at_goal):
            if known is not None:
                return known
        return self.ended_at_goal > self.went_on_at_goal

    @property
    def uses_env_reward(self) -> bool:
        return self.config.reward is None and self.config.radius is None

    @property
    def scores_tensors(self) -> bool:
        return self.reward_fn is None and self.termination_fn is None

    @property
    def scores_in_blocks(self) -> bool:
        """Whether `transition` may get several steps at once, some time after they were taken.

        It must then end no episode, and have nothing left to find out about the env.
        """
        if self.failure_fn or self.config.ends_at_goal or not self.uses_env_reward:
            return False
        if not self.contract.spec.goal.size:
            return True
        lead = abs(self.ended_at_goal - self.went_on_at_goal)
        is_known = not self.is_dense and (self.facts.ends_at_goal is not None or lead > DECIDED)
        return is_known and not self.settings.addresses and self.monitor.has_seen_only_zeros

    def reward(self, batch: Batch) -> Array:
        if self.reward_fn is None:
            return cast(self.reached(batch), "float32") - 1
        scale, bonus = self.facts.reward_scale, self.facts.goal_bonus or self.monitor.bonus
        reward = (1.0 if scale is None else scale) * self.computed(batch)
        return reward + bonus * self.earns_bonus(batch) if bonus else reward

    def ends(self, batch: Batch) -> Array:
        if self.ends_at_goal:
            return self.reached(batch)
        return namespace(batch.cut).zeros_like(batch.cut)

    def reached(self, batch: Batch) -> Array:
        if self.termination_fn is not None:
            return self.termination_fn.many(self.steps(batch), len(batch)) != 0
        if self.config.radius is not None:
            return goal_distance(batch) <= self.config.radius
        near = goal_distance(batch) <= self.farthest_success
        if self.reward_fn is None:
            return near
        return self.shortfall(batch) <= np.where(near, self.worst_success, 0)

    def computed(self, batch: Batch) -> Array:
        """The result of the reward function alone, [N]."""
        assert self.reward_fn is not None
        return self.reward_fn.many(self.steps(batch), len(batch))

    def shortfall(self, batch: Batch) -> Array:
        """How much more reward each transition would get if it ended exactly on the goal, [N]."""
        return self.computed(on_goal(batch)) - self.computed(batch)

    def earns_bonus(self, batch: Batch) -> Array:
        radius = self.facts.bonus_radius
        return self.reached(batch) if radius is None else goal_distance(batch) <= radius

    def successes(self, step: EnvStep) -> Array:
        """1 or 0 for each env step, or NaN where the env does not report success, [N]."""
        if self.config.success is not None:
            return self._named_successes(step, self.config.success)
        flags = step.success
        if self.config.radius is None:
            return flags
        near = goal_distance(step.batch) <= self.config.radius
        is_encoded = any(leaf.encoder for leaf in self.contract.spec.goal.leaves)
        own_goals = self.config.achieved_goal and not is_encoded
        return np.where(np.isnan(flags) | bool(own_goals), near, flags)

    def transition(self, step: EnvStep) -> Batch:
        """Score the step's transitions, and decide which have failed. The agent adds actions."""
        if self.settings.addresses:
            self._follow_settings(step)
        batch, reward = self.scored(step)
        if not self.uses_env_reward:
            batch.reward = reward.astype(np.float32)
            if not np.isfinite(batch.reward).all():
                raise RunError("task.reward gave NaN or infinity.")
        if self.contract.spec.goal.size:
            # Where the goal changed, the env's reward may be for a goal that it had not yet shown.
            same_goal = (batch.goal == batch.next_goal).all(1)
            at_goal = self._track_successes(batch, step, same_goal) & self.ends_at_goal
            batch.failed = step.batch.terminated & ~at_goal
            if self.config.ends_at_goal:
                batch.terminated = batch.terminated | at_goal
            if self.reward_fn is not None and self.uses_env_reward:
                batch.goal_free_reward = self._goal_free_reward(batch, step, reward, same_goal)
        if self.failure_fn is not None:
            raws = (self.raw_step(step, i) for i in range(len(batch)))
            batch.failed = batch.failed | [self.failure_fn.one(raw) != 0 for raw in raws]
            batch.terminated = batch.terminated | batch.failed
        batch.cut = batch.terminated | step.truncated
        return batch

    def unscored(self, step: EnvStep) -> Batch:
        """The step's transitions, with the entries of `info` that scoring reads."""
        info = stored_info(step.infos, self.keys_read, self.facts.info_keys or ())
        if self.config.reward is not None:
            info[ACTION] = step.raw_actions
        return step.batch.replace(info=info, extras={})

    def scored(self, step: EnvStep) -> tuple[Batch, Array]:
        """Return `unscored` rows and their rewards. Retry if scoring reads a new `info` key."""
        known, batch, reward = len(self.keys_read), self.unscored(step), step.reward
        try:
            if not self.uses_env_reward:
                reward = self.reward(batch)
            elif self.settings.addresses:
                expected = reward - (self.monitor.low[0] + self.monitor.high[0]) / 2
                reward = self.settings.score(self.reward, exact(batch, step), step, expected)
            elif self.reward_fn is not None:
                reward = self.reward(exact(batch, step))
        except Exception:
            if len(self.keys_read) == known:
                raise
        return (batch, reward) if len(self.keys_read) == known else self.scored(step)

    def steps(self, batch: Batch) -> Step:
        """Rows in the env's own structure and units."""
        spec, info = self.contract.spec, dict(batch.info)
        seen = [None, None]
        if self.config.reward is not None:
            for i, flat in enumerate((batch.observation, batch.next_observation)):
                seen[i] = spec.pixels.unpack(flat.pixels, spec.state.unpack(flat.state))
        achieved = spec.goal.unpack(batch.next_observation.achieved_goal)
        action = self.contract.units.unpack(info.pop(ACTION)) if ACTION in info else None
        return Step(seen[0], action, seen[1], achieved, spec.goal.unpack(batch.goal), info)

    def raw_step(self, step: EnvStep, i: int) -> Step:
        """Step `i` as the env gave it, with the goal that was shown before it."""
        before, after = step.raw_observation(i), step.raw_next_observations[i]
        read_achieved, read_desired = self.contract.goal_readers
        goal, info = read_desired(before, {}), step.infos[i]
        goal = step.exact_goal[i] if goal is None else goal
        action = rows_of(self.contract.units.unpack(step.raw_actions[i : i + 1]), 0)
        return Step(before, action, after, read_achieved(after, info), goal, info)

    def count_endings(self, at_goal: Array, terminated: Array) -> None:
        """Count how often the env terminates at its goal. Both arrays are [N]."""
        self.ended_at_goal += int((at_goal & terminated).sum())
        self.went_on_at_goal += int((at_goal & ~terminated).sum())

    def _scorer(self, method: str, calls: Calls | None, own: str | None = None) -> Scorer | None:
        """The user's `own` function if there is one, and otherwise the env's `method`."""
        goals, batched = self.contract.spec.goal, calls == "batched"
        if own is not None:
            return Scorer(f"task.reward ({own})", code.resolve(own), self.keys_read, batched)
        if calls == "never" or not goals.size or not self.uses_env_reward:
            return None
        if (function := goal_function(self.env, method, to_env_units(self.facts, goals))) is None:
            return None
        return Scorer(f"the env's {method}", function, self.keys_read, batched)

    def _named_successes(self, step: EnvStep, name: str) -> Array:
        if (function := self.success_fn) is not None:
            flags, rewards = np.empty(len(step.reward)), step.reward.tolist()
            for i, ended in enumerate(step.batch.terminated.tolist()):
                raw = replace(self.raw_step(step, i), reward=rewards[i], terminated=ended)
                flags[i] = function.one(raw)
            if not np.isin(flags, (0, 1)).all():
                raise InputError(f"{function.name} must give True or False, and nothing else.")
            return flags
        flags = successes(step.infos, [key := name.removeprefix("info.")])
        for i in np.flatnonzero(np.isnan(flags) & step.batch.cut).tolist():
            missing = unknown("key of info", key, step.infos[i])
            raise InputError(
                f"task.success: on an episode's last step, {missing} "
                "For a key that only some steps have, name a function: file.py:name."
            )
        return flags

    def _follow_settings(self, step: EnvStep) -> None:
        is_first = self._examples is not None and not self.monitor.calls
        if self.settings.follow(step, self.monitor.report, is_first) and self._examples:
            self.farthest_success, self.worst_success, self.nearest_miss = 0.0, 0.0, math.inf
            self.tolerance = find_tolerance(self.reached, self._examples)

    def _goal_free_reward(self, batch: Batch, step: EnvStep, reward: Array, rows: Array) -> Array:
        """What the env's `step` added to `reward` in these `rows`, once the monitor has seen it."""
        residual = np.where(rows, step.reward - reward, 0)
        if self._examples is not None and self.monitor.wants(residual):
            batch = exact(batch, step)
            seen = Evidence(
                residual, step.reward, self.computed(batch), self.computed(on_goal(batch)),
                self.earns_bonus(batch), self.successes(step), goal_distance(batch),
                euclidean(batch.observation.achieved_goal, batch.goal), step.truncated,
            )  # fmt: skip
            residual[rows] = self.monitor.observe(Evidence(*(x[rows] for x in seen)))
        return residual.astype(np.float32)

    def _track_successes(self, batch: Batch, step: EnvStep, same_goal: Array) -> Array:
        """Update the estimates that come from successes. Returns which steps are at the goal."""
        flags = self.successes(step)
        at_goal = flags == 1
        if np.isnan(flags).any():
            at_goal |= np.isnan(flags) & self.reached(batch)
        if at_goal.any():
            self.count_endings(at_goal, step.batch.terminated)
        if self.is_dense:
            self._measure_successes(batch, np.where(same_goal, flags, np.nan))
        return at_goal

    def _measure_successes(self, batch: Batch, flags: Array) -> None:
        """A dense reward may weight a goal's entries, so distance alone does not show success."""
        distance = goal_distance(batch)
        won, close = flags == 1, (flags == 0) & (distance < (self.radius or 0))
        self.farthest_success = float(distance.max(initial=self.farthest_success, where=won))
        if self.reward_fn is not None and (won | close).any():
            shortfall = self.shortfall(batch)
            self.worst_success = float(shortfall.max(initial=self.worst_success, where=won))
            missed = close & (shortfall > self.worst_success)
            self.nearest_miss = float(distance.min(initial=self.nearest_miss, where=missed))


def _user_scorer(key: str, name: str | None) -> Scorer | None:
    return None if name is None else Scorer(f"task.{key} ({name})", code.resolve(name))


def exact(batch: Batch, step: EnvStep) -> Batch:
    """The rows of `step`, with goals in the env's own precision."""
    after = batch.next_observation.replace(achieved_goal=step.exact_achieved)
    return batch.replace(goal=step.exact_goal, next_observation=after)


def on_goal(batch: Batch) -> Batch:
    """`batch` with each row's goal replaced by the one that it achieved."""
    return batch.replace(goal=batch.next_observation.achieved_goal)


def goal_distance(batch: Batch) -> Array:
    """The distance from where each transition ends to its goal, [N]."""
    return euclidean(batch.next_observation.achieved_goal, batch.goal)


def find_tolerance(reached: Callable[[Batch], Array], rows: Batch) -> float | None:
    """The distance at which goals count as reached, by bisection. None for a dense reward."""
    if not len(rows := rows[~reached(rows)]):
        return None
    achieved = rows.next_observation.achieved_goal
    low, high = np.zeros(len(rows)), np.ones(len(rows))
    for _ in range(16):
        middle = (low + high) / 2
        inside = reached(rows.replace(goal=achieved + middle[:, None] * (rows.goal - achieved)))
        low, high = np.where(inside, middle, low), np.where(inside, high, middle)
    if np.median(low) < 1e-3:  # a dense reward is at its best only on the goal itself
        return None
    return float(f"{np.median(low * goal_distance(rows)):.3g}")

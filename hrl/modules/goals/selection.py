"""Goal selection by scoring candidates, which every built-in selector builds on."""

import abc
from collections import deque

import numpy as np
import torch

from hrl.core.batch import Batch, Observation
from hrl.core.config import ModuleConfig
from hrl.core.errors import RunError
from hrl.core.limits import Rows
from hrl.core.schedule import ScheduledProbability, value_at
from hrl.core.spaces import Array
from hrl.data.replay import Replay
from hrl.modules.goals.densities import BANDWIDTH, SAMPLES, default_cell, require_goals
from hrl.modules.rewards.shaping import true_values
from hrl.ops.densities import CELLS, cell_of, kernel_log_density, kernel_widths
from hrl.roles import GoalSelector, GoalSpace, Observer, Task, Valuer
from hrl.roles.inputs import Inputs

CUTOFF_WINDOW, HIGH_SUCCESS, LOW_SUCCESS = 10, 0.7, 0.3
"""The cutoff moves when the success rate over this many goals is this high or this low."""
LOGGED_GOALS, QUERY_POINTS = 100, 200


class GoalScore(GoalSelector, Observer):
    """Draws goals that were achieved before, and pursues the one with the highest `score`.

    This is the scheme of MEGA (arXiv 2007.02832). Subclass it and write `score`. If you override
    `setup`, `observe` or `finished`, call `super()`. `self.space` is the level's goal space.

    Unlike their papers, the presets `mega`, `omega` and `skew-fit` add prioritized replay, Fourier
    features and cloning of their own better actions, and relabel with another mixture of goals.
    """

    class Config(ModuleConfig):
        candidates: Rows = 100
        """The number of achieved goals that are drawn from replay for each episode."""
        cutoff: float | None = None
        """Drop candidates whose value is below this. It falls while most goals are reached."""
        task_share: ScheduledProbability = 0.0
        """The least probability of pursuing the task's goal instead."""
        omega: bool = False
        """Raise `task_share` to 1 / max(KL(task goals, achieved goals) + `omega_bias`, 1)."""
        omega_bias: float = -3.0
        """A lower value switches to the task's goals sooner."""

    config: Config

    @abc.abstractmethod
    def score(self, start: Observation, goals: Array) -> Array:
        """The score [N] of each candidate goal, given the episode's first observation."""

    def setup(self) -> None:
        require_goals(self)
        self.replay: Replay = self.need(Replay)
        self.space: GoalSpace = self.need(GoalSpace)
        self.task: Task = self.need(Task)
        overrides_finished = type(self).finished is not GoalScore.finished
        if (self.config.cutoff is not None or overrides_finished) and not self._detects_success:
            raise self.refuse(
                "must know when its goals are reached, but the task has no radius. Set "
                "task.radius, or use the env's sparse reward."
            )
        if self.config.cutoff is not None:
            self.need_values()
        self.cutoff, self.least_value = self.config.cutoff, 0.0
        self.task_share, self.transitions = 0.0, 0
        self.judged: list[bool] = []
        self.outcomes: deque[bool] = deque(maxlen=LOGGED_GOALS)
        self.chosen = np.zeros((0, self.spec.goal.size), self.spec.goal.dtype)
        self.cell, self.visited = default_cell(self.task), np.zeros(CELLS, bool)

    def need_values(self) -> None:
        """Ask for the level's value function. Call it in `setup` if `score` uses `values`."""
        if not self.find(Valuer):
            raise self.refuse(
                "needs the values of goals, but its level has no value function. Use a "
                "score such as `min-density`, with cutoff=null."
            )
        self.valuer: Valuer = self.need(Valuer)
        self.inputs: Inputs = self.need(Inputs)

    def values(self, start: Observation, goals: Array) -> Array:
        """The learner's value of each first observation for its goal, [N]."""
        return true_values(self.valuer, start, goals)

    def choose(self, observation: Observation, task_goal: Array) -> Array:
        goal = task_goal.copy()
        if len(self.replay):
            least = value_at(self.config.task_share, self.transitions)
            self.task_share = max(least, self._omega()) if self.config.omega else least
            if (own := self.rng.random(len(goal)) >= self.task_share).any():
                with torch.no_grad():
                    goal[own] = self._best_candidates(observation[own])
                self.chosen = np.concatenate([self.chosen, goal[own]])[-LOGGED_GOALS:]
        return goal

    def finished(self, start: Observation, goal: Array, reached: Array) -> None:
        self.outcomes.extend(reached.tolist())
        for outcome in reached.tolist():
            self.judged = [*self.judged, outcome][-CUTOFF_WINDOW:]
            share = sum(self.judged) / CUTOFF_WINDOW
            if (
                self.cutoff is not None
                and len(self.judged) == CUTOFF_WINDOW
                and not LOW_SUCCESS < share < HIGH_SUCCESS
            ):
                lower = max(self.cutoff - 1, min(self.cutoff, self.least_value - 1))
                higher = min(self.cutoff + 1, self.config.cutoff or 0.0)
                self.cutoff, self.judged = lower if share >= HIGH_SUCCESS else higher, []

    def observe(self, batch: Batch) -> None:
        self.transitions += len(batch)
        self.visited[cell_of(batch.next_observation.achieved_goal, self.cell)] = True

    def metrics(self) -> dict[str, float]:
        found = {"coverage": float(self.visited.sum()), "task_share": self.task_share}
        if len(self.replay):
            achieved = self.space.encode(self._achieved(SAMPLES + QUERY_POINTS))
            widths = kernel_widths(achieved, BANDWIDTH)
            logs = kernel_log_density(achieved[:QUERY_POINTS], achieved[QUERY_POINTS:], widths)
            found["entropy"] = -float(logs.mean())
        if self.outcomes and self._detects_success:
            found["success"] = float(np.mean(self.outcomes))
        return found if self.cutoff is None else found | {"cutoff": self.cutoff}

    def picture(self) -> dict[str, Array]:
        if not len(self.replay):
            return {}
        set_by_task = self.replay.task_goals(self.replay.draw(10, np.random.default_rng(0)))
        sets = {"achieved": self._achieved(3000), "chosen": self.chosen, "task": set_by_task}
        return {name: self.space.drawn(goals) for name, goals in sets.items()}

    @property
    def _detects_success(self) -> bool:
        """Whether the task can say that a goal is reached: by a radius, or by an exact match."""
        is_real = any("float" in leaf.dtype for leaf in self.spec.goal.leaves)
        return self.task.radius is not None or not is_real

    def _achieved(self, count: int, rng: np.random.Generator | None = None) -> Array:
        """Draw `count` achieved goals from replay. With no `rng`, it changes no state."""
        return self.replay.achieved_by(self.replay.draw(count, rng or np.random.default_rng(0)))

    def _best_candidates(self, observation: Observation) -> Array:
        count, candidates = len(observation), self.config.candidates
        start, goals = (
            observation[np.arange(count).repeat(candidates)],
            self._achieved(count * candidates, self.rng),
        )
        scores = np.asarray(self.score(start, goals), np.float64)
        if scores.shape != (len(goals),):
            raise self.refuse(f"gave scores of shape {scores.shape}, not {(len(goals),)}.")
        if np.isnan(scores).any():
            raise RunError(f"{self} gave NaN in its scores.")
        scores = scores.reshape(count, candidates)
        if self.cutoff is not None:
            values = self.values(start, goals).reshape(count, candidates)
            self.least_value = float(values.min())
            within = values >= np.minimum(self.cutoff, values.max(1, keepdims=True))
            scores = np.where(within, scores, -np.inf)
        return goals[np.arange(count) * candidates + scores.argmax(1)]

    def _omega(self) -> float:
        """OMEGA's share of task goals. One kernel serves both densities, so the KL is finite."""
        encode = self.space.encode
        achieved = encode(self._achieved(SAMPLES, self.rng))
        wanted = encode(self.replay.task_goals(self.replay.draw(SAMPLES, self.rng)))
        widths = kernel_widths(achieved, BANDWIDTH)
        own, other = (
            kernel_log_density(wanted[:QUERY_POINTS], x, widths) for x in (wanted, achieved)
        )
        return 1 / max(float((own - other).mean()) + self.config.omega_bias, 1)

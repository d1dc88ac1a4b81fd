"""Repeating one step of an env with its goal moved, to see what depends on the goal."""

import contextlib
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from hrl.core.batch import Batch
from hrl.core.spaces import Array
from hrl.envs import layers
from hrl.envs.checks.findings import Findings
from hrl.envs.pool import EnvStep, LocalPool
from hrl.envs.task.env_task import exact, goal_distance
from hrl.envs.task.goal_functions import to_env_units

_LANE = np.arange(1)


class CannotMove(Exception):
    """The env does not repeat a step, or no attribute holds its goal."""


@dataclass
class Trial:
    """One step of a seeded random episode."""

    seed: int
    index: int
    """The number of steps before it in the episode."""
    rows: Batch
    """The step, as a batch of one row."""
    step_reward: float
    computed: float
    """The result of `compute_reward` for the step."""
    reached: bool

    @property
    def residual(self) -> float:
        return self.step_reward - self.computed

    @property
    def keeps_goal(self) -> bool:
        """Whether the env showed the same goal after the step."""
        return _close(self.rows.next_goal, self.rows.goal)

    @property
    def distance(self) -> float:
        return goal_distance(self.rows).item()


class TrialRunner:
    """Plays random episodes in the task's own env. An episode's seed also fixes its actions."""

    def __init__(self, findings: Findings) -> None:
        self._task = findings.task
        self._pool = LocalPool(lambda: findings.env, 1, self._task.contract, findings.options)

    def episode(self, seed: int, steps: int) -> list[Trial]:
        """The first `steps` steps of an episode, or all of a shorter one."""
        trials, rng = list[Trial](), np.random.default_rng(seed)
        with global_generators(seed):
            self._pool.reset(_LANE, [seed])
            while len(trials) < steps and not (trials and trials[-1].rows.cut.item()):
                settings = self._task.settings.read()
                step = self._pool.step(_LANE, self._pool.random_actions(_LANE, rng))
                trials.append(self._trial(seed, len(trials), step, step.exact_goal, settings))
        return trials

    def repeat(self, trial: Trial, share: float) -> Trial:
        """Repeat `trial` with the goal at achieved + share * (goal - achieved)."""
        pool, rng = self._pool, np.random.default_rng(trial.seed)
        achieved, old_goal = trial.rows.next_observation.achieved_goal, trial.rows.goal
        goal = achieved + share * (old_goal - achieved)
        try:
            with global_generators(trial.seed):
                list(pool.random_episode(trial.seed, rng, trial.index))
                settings = self._task.settings.read()
                with self._goal_moved(old_goal, goal):
                    step = pool.step(_LANE, pool.random_actions(_LANE, rng))
        except Exception as error:
            raise CannotMove from error
        # An env may show a new goal once one is reached.
        is_new = trial.keeps_goal and not _close(step.batch.next_goal, old_goal)
        if not (
            _close(step.exact_achieved, achieved) and (is_new or _close(step.batch.next_goal, goal))
        ):
            raise CannotMove
        return self._trial(trial.seed, trial.index, step, goal, settings)

    def _trial(self, seed: int, index: int, step: EnvStep, goal: Array, before: Array) -> Trial:
        """Build a trial. The env's reward used the settings from `before` or after the step."""
        task, candidates = self._task, []
        rows, reward = exact(task.scored(step)[0], step).replace(goal=goal), step.reward.item()
        for settings in (before, task.settings.read()):
            task.settings.write(settings)
            computed, reached = task.computed(rows).item(), task.reached(rows).item()
            candidates.append(Trial(seed, index, rows, reward, computed, reached))
        return min(candidates, key=lambda trial: abs(trial.residual))

    @contextlib.contextmanager
    def _goal_moved(self, old: Array, new: Array) -> Iterator[None]:
        """Change every attribute that equals the goal, or else every float that equals an entry."""
        env, layout = self._task.env, self._task.contract.spec.goal
        convert = to_env_units(self._task.facts, layout)
        old, new = (np.ravel(convert(layout.unpack(x))) for x in (old, new))
        whole, entries = list[Any](), list[Any]()
        for address, value in layers.attributes(env):
            with contextlib.suppress(TypeError, ValueError):
                if isinstance(value, np.ndarray | list | tuple) and np.size(value) == old.size:
                    if np.allclose(np.ravel(value), old, 1e-5, 1e-6):
                        moved = np.reshape(new, np.shape(value)).astype(np.asarray(value).dtype)
                        is_array = isinstance(value, np.ndarray)
                        whole.append((address, value, moved if is_array else type(value)(moved)))
                elif isinstance(value, float | np.floating) and value % 1:
                    entries += [(address, value, x) for x in new[np.isclose(value, old, 1e-6, 0)]]
        for address, _, moved in whole or entries:
            layers.put(env, address, moved)
        try:
            yield
        finally:
            for address, value, _ in whole or entries:
                layers.put(env, address, value)


@contextlib.contextmanager
def global_generators(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and PyTorch, and restore them afterwards."""
    numpy: Any = np.random
    numpy_state, python_state = numpy.get_state(), random.getstate()
    with torch.random.fork_rng(devices=[]):
        for set_seed in (numpy.seed, random.seed, torch.default_generator.manual_seed):
            set_seed(seed)
        try:
            yield
        finally:
            numpy.set_state(numpy_state)
            random.setstate(python_state)


def _close(a: Array, b: Array) -> bool:
    """Whether two arrays are equal, up to rounding to float32."""
    return np.allclose(a, b, 2e-7, 1e-9)

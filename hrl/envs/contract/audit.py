"""Finding out, before an agent relabels, whether rewards depend on more than the two goals.

The main test plays one step several times, with the env's goal moved to other places. Whatever
then changes in the payment or in `info` depends on the goal, and a cost that ignores it does not.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from hrl.core.batch import Batch, concatenate
from hrl.core.errors import InputError
from hrl.core.roles.task import euclidean
from hrl.core.spaces import Array
from hrl.envs import layers
from hrl.envs.contract.monitor import FIX, SettingsFollower
from hrl.envs.contract.probe import Findings
from hrl.envs.contract.task import SUCCESS_KEYS, EnvTask, exact
from hrl.envs.pool import LocalPool

LADDER = (0.0, 0.01, 0.05, 0.15, 0.4, 1.0)
"""Where the goal is put: 0 is where the step ends, and 1 where the env had it."""
_USE_OURS = "Set task.radius, or task.reward to a function of the two goals."


def vet(findings: Findings, relabels: bool) -> None:
    """Refuse, or add notices for, the traits of an env that concern this kind of agent."""
    for kept in findings.statistics:
        if kept.of == "observations" or (
            relabels and findings.task.uses_env_reward and kept.scales
        ):
            raise InputError(str(kept))
        findings.notices.append(str(kept))
    if relabels:
        findings.notices += findings.slow + audit(findings)[1]


def audit(findings: Findings) -> tuple[list[str], list[str]]:
    """Correct the task where that can be done, and start its monitor.

    Returns what was corrected, and what is wrong but cannot be corrected. Where relabelling
    cannot work at all, it sets `task.cannot_relabel`.
    """
    task, mended, wrong = findings.task, list[str](), list[str]()
    if task.cannot_relabel or task.rewarder is None:
        return mended, wrong
    real = task.examples(findings.steps)
    if (key := _success_flag_read(task, real)) is not None:
        task.cannot_relabel = _reads_goal_from(task, key)
    if task.cannot_relabel or not task.uses_env_reward:
        return mended, wrong
    if not layers.is_well_known(findings.env):
        with contextlib.suppress(Exception):  # the monitor then has to find out
            _move_the_goal(findings, real, mended, wrong)
        if settings := _settings(findings, real):
            task.follower = SettingsFollower(findings.env, settings, real, task.monitor)
            names = ", ".join(f"`{address[-1]}`" for address in settings)
            mended.append(f"compute_reward reads the env's {names}, which relabelling follows")
    task.monitored, task.monitor.warned = True, bool(wrong)
    if not wrong and not task.cannot_relabel:
        for step in findings.steps:
            rows = exact(task.unscored(step), step)
            rest, steady = step.reward - task.reward(rows), (step.goal == step.next_goal).all(1)
            task.check(rows, step, rest, steady & ~task.earns_bonus(rows))
    return mended, wrong


@dataclass
class _Trial:
    """One step, played for a goal of our choice."""

    seed: int
    rows: Batch
    paid: float
    computed: float
    reached: bool

    @property
    def rest(self) -> float:
        return self.paid - self.computed

    @property
    def distance(self) -> float:
        return euclidean(self.rows.next_observation.achieved_goal, self.rows.goal).item()


class _Bench:
    """Plays the first step of an episode. It raises if the env's goal cannot be moved."""

    def __init__(self, findings: Findings, seed: int) -> None:
        self._env, self._task, self._seed = findings.env, findings.task, seed
        self._pool = LocalPool(lambda: self._env, 1, self._task.contract, findings.options)
        self._first: _Trial | None = None
        self._first = self.play(1.0)

    def play(self, share: float) -> _Trial:
        """With the goal at this share of the way from where the step ends to the env's own."""
        pool, task, lanes, first = self._pool, self._task, np.arange(1), self._first
        pool.reset(lanes, [self._seed])
        if first is not None:
            achieved = first.rows.next_observation.achieved_goal
            self._put(first.rows.goal, goal := achieved + share * (first.rows.goal - achieved))
        try:
            step = pool.step(lanes, pool.random_actions(lanes, np.random.default_rng(self._seed)))
        finally:
            for address, value in self._moved if first is not None else ():
                layers.put(self._env, address, value)
        rows = exact(task.unscored(step), step)
        if first is not None:
            if not np.allclose([step.next_goal, step.exact_achieved], [goal, achieved], 2e-7, 1e-9):
                raise LookupError("the step does not repeat, or the goal has not moved")
            rows = rows.replace(goal=goal)
        paid, computed = step.reward.item(), task.computed(rows).item()
        return _Trial(self._seed, rows, paid, computed, task.reached(rows).item())

    def _put(self, old: Array, new: Array) -> None:
        layout, inner = self._task.contract.spec.goal, self._task.functions.inner
        old, new = (np.ravel(inner(layout.unpack(x))) for x in (old, new))
        self._moved = [
            (address, value)
            for address, value in layers.attributes(self._env)
            if isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
            if value.size == old.size and np.allclose(value.ravel(), old, 1e-5, 1e-6)
        ]
        for address, value in self._moved:
            layers.put(self._env, address, new.reshape(value.shape).astype(value.dtype))


def _move_the_goal(findings: Findings, real: Batch, mended: list[str], wrong: list[str]) -> None:
    task, bench = findings.task, _Bench(findings, 0)
    ladder = LADDER if findings.has_real_goals else (0.0, 1.0)
    trials = [bench.play(share) for share in ladder]
    own, slack = trials[-1], 1e-4 * max(abs(x.paid) for x in trials)
    if abs(bench.play(1.0).rest - own.rest) > slack:
        return  # chance has a part in the reward
    for key, value in own.rows.info.items():
        for trial in trials:
            stale = trial.rows.replace(info={**trial.rows.info, key: value})
            if abs(task.computed(stale).item() - task.computed(trial.rows).item()) > slack:
                task.cannot_relabel = _reads_goal_from(task, key)
                return
    if (
        np.ptp([x.paid for x in trials]) > slack
        and not np.ptp(_by_goal(findings, real), axis=0).any()
    ):
        task.cannot_relabel = f"the env's compute_reward ignores the goals it is given. {_USE_OURS}"
    elif np.ptp([x.rest for x in trials]) <= slack:
        task.monitor.tested = True
    else:
        other = _Bench(findings, 1)
        trials += [other.play(share) for share in ladder]
        if _correct(task, trials, [x.reached for x in trials], slack) or (
            findings.has_real_goals and _correct_by_radius(task, (bench, other), trials, slack)
        ):
            task.monitor.tested = task.gain == 1
            changes = [f"multiplies compute_reward by {task.gain:.4g}"] * (task.gain != 1)
            changes += [f"adds {task.monitor.bonus:.4g} at the goal"] * bool(task.monitor.bonus)
            mended.append(f"step {' and '.join(changes)}, and so does relabelling")
        else:
            wrong.append(
                "what the env's step pays beyond its compute_reward depends on the goal, so "
                f"relabelled rewards are wrong. {FIX}"
            )


def _correct(task: EnvTask, trials: list[_Trial], hits: list[bool], slack: float) -> bool:
    """Fit rest = cost of that step + bonus * hit + (gain - 1) * computed, with the fewest terms."""
    rest = np.array([x.rest for x in trials])
    terms = np.array(
        [(x.seed, 1 - x.seed, hit, x.computed) for x, hit in zip(trials, hits, strict=True)]
    )
    for used in ([1, 1, 1, 0], [1, 1, 0, 1], [1, 1, 1, 1]):
        fit = np.linalg.lstsq(terms * used, rest)[0] * used
        if np.abs(terms @ fit - rest).max() <= slack:
            task.monitor.bonus, task.gain = (float(f"{x:.7g}") for x in (fit[2], 1 + fit[3]))
            return True
    return False


def _correct_by_radius(
    task: EnvTask, benches: tuple[_Bench, _Bench], trials: list[_Trial], slack: float
) -> bool:
    """For a bonus within a distance that `compute_reward` does not show, as beside a dense one."""
    on, off, (low, high) = trials[0], trials[len(LADDER) - 1], (0.0, 1.0)
    for _ in range(20):
        rest = benches[0].play(middle := (low + high) / 2).rest
        low, high = (middle, high) if abs(rest - on.rest) < abs(rest - off.rest) else (low, middle)
    radius = float(f"{high * off.distance:.4g}")
    rim = [benches[1].play(x * radius / trials[-1].distance) for x in (0.98, 1.02)]
    if not _correct(task, trials + rim, [x.distance <= radius for x in trials + rim], slack):
        return False
    task.bonus_radius = radius
    return True


def _success_flag_read(task: EnvTask, real: Batch) -> str | None:
    for key in real.info.keys() & SUCCESS_KEYS:
        flipped = real.replace(info={**real.info, key: 1.0 * (real.info[key] == 0)})
        if (task.computed(flipped) != task.computed(real)).any():
            return key
    return None


def _reads_goal_from(task: EnvTask, key: str) -> str:
    assert task.rewarder is not None
    return (
        f"{task.rewarder.name} reads info[{key!r}], which was worked out for the episode's own "
        f"goal. {_USE_OURS}"
    )


def _by_goal(findings: Findings, real: Batch) -> Array:
    """[goals, 3]: the computed reward of three steps, for goals from very near to very far."""
    rows = real[np.linspace(0, len(real) - 1, 3).astype(int)]
    achieved = rows.next_observation.achieved_goal
    goals = [achieved, rows.goal]
    if findings.has_real_goals:
        goals += [achieved + x * (rows.goal - achieved) for x in np.geomspace(0.003, 8, 10)]
    trials = concatenate([rows.replace(goal=goal) for goal in goals])
    return findings.task.computed(trials).reshape(len(goals), -1)


def _settings(findings: Findings, real: Batch) -> list[layers.Address]:
    """The env's numbers that change how the reward depends on the goal.

    One that moves the reward of all goals alike is a cost, and stays with its step.
    """
    env, usual, found = findings.env, _by_goal(findings, real), []
    for address, value in list(layers.attributes(env)):
        if not isinstance(value, Real) or isinstance(value, bool) or not np.isfinite(float(value)):
            continue
        for other in _others(value):
            with contextlib.suppress(Exception):
                layers.put(env, address, other)
                try:
                    change = _by_goal(findings, real) - usual
                finally:
                    layers.put(env, address, value)
                if np.ptp(change, axis=0).max() > 1e-6 * np.abs([usual, change]).max():
                    found.append(address)
                    break
    return found


def _others(value: Any) -> Iterator[Any]:
    if isinstance(value, int | np.integer):
        yield from (value + 1, value + 10**7, value // 4)
    else:
        yield from (4 * value + 1e-3, value / 4)

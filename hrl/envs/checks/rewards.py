"""Checking, before an agent relabels, that rewards for other goals can be computed.

A step's *residual* is the reward from `step` minus that from `compute_reward`. A residual that
ignores the goal stays with its step. A bonus at the goal and a constant factor become facts of the
task. Any other residual that depends on the goal makes relabelled rewards wrong.
"""

import contextlib
import itertools
from typing import Any

import numpy as np

from hrl.core.batch import Batch, concatenate
from hrl.core.errors import InputError, RunError
from hrl.core.spaces import Array
from hrl.envs import layers
from hrl.envs.checks.findings import Findings
from hrl.envs.checks.trials import CannotMove, Trial, TrialRunner
from hrl.envs.contract.contract import SUCCESS_KEYS
from hrl.envs.task.env_task import EnvTask
from hrl.envs.task.monitor import WRONG_REWARDS
from hrl.envs.task.settings import numeric_attributes

GOAL_SHARES = (0.0, 0.01, 0.05, 0.15, 0.4, 1.0)
"""Where the goal is moved to: 0 is where the step ends, and 1 is where the env had it."""
SEARCH_STEPS = 200
"""How many random steps are searched for an unusual residual, as at a crash or a time limit."""
_USE_OURS = "Set task.radius, or task.reward to a function of the two goals."
_BLIND = "the env's compute_reward ignores the goals it is given"
_DEPENDS = "what the env's step adds to its compute_reward depends on the goal"


def check_relabelling(findings: Findings, repeater: str | None) -> None:
    """Add the facts that relabelling needs, or record why it cannot work."""
    task, wrong = findings.task, None
    if task.cannot_relabel or task.reward_fn is None:
        return
    rows = findings.examples()
    for key in sorted(rows.info.keys() & {*SUCCESS_KEYS, task.config.success}):
        _refuse_if_read(task, rows, key, 1.0 * (rows.info[key] == 0))
    findings.notices += [
        f"{scorer.name} gives a batch other values than it gives single rows, so it is called row "
        "by row. For speed, write it along the last axis (axis=-1)."
        for scorer in (task.reward_fn, task.termination_fn)
        if scorer is not None and not scorer.batched
    ]
    if task.cannot_relabel or not task.uses_env_reward:
        return
    if repeater is not None:
        wrong = f"the wrapper {repeater} sums the rewards of several steps"
    elif not layers.is_well_known(findings.env):
        settings = findings.add(reward_settings=_find_settings(findings, rows)).settings
        initial = settings.read()
        with contextlib.suppress(InputError, RunError):  # training will meet and report it
            wrong = None if findings.is_closed else _test_residuals(findings, rows)
        settings.write(initial)  # the trials may have advanced a curriculum
    if wrong is None:
        findings.add(examples=rows)
    else:
        findings.wrong_rewards = WRONG_REWARDS.format(wrong)


def _test_residuals(findings: Findings, rows: Batch) -> str | None:
    """Measure the bonus and the scale. Returns why relabelled rewards are wrong, if they are."""
    task, runner, seen = findings.task, TrialRunner(findings), list[Trial]()
    while len(seen) < SEARCH_STEPS:
        seen += runner.episode(seen[-1].seed + 1 if seen else 0, SEARCH_STEPS - len(seen))
    slack = 1e-4 * max(abs(x.step_reward) for x in seen)
    is_blind = not np.ptp(_rewards_by_goal(findings, rows), axis=0).any()
    try:
        trials = _move_goal(findings, runner, seen[0])
        slack = max(slack, *(1e-4 * abs(x.step_reward) for x in trials))
        if abs(trials[-1].residual - seen[0].residual) > slack:
            raise CannotMove  # the reward is random
        for trial, key in itertools.product(trials, list(task.keys_read)):
            _refuse_if_read(task, trial.rows, key, trials[-1].rows.info.get(key))
        if is_blind and np.ptp([x.step_reward for x in trials]) > slack:
            task.cannot_relabel = task.cannot_relabel or f"{_BLIND}. {_USE_OURS}"
        if task.cannot_relabel:
            return None
        facts: Any = {"reward_scale": 1.0, "goal_bonus": 0.0}
        if np.ptp([x.residual for x in trials]) > slack:
            facts = _fit_bonus_and_scale(findings, runner, trials, slack)
        if facts is None:
            return _DEPENDS
        if (odd := _unexplained_step(findings.add(**facts), runner, seen, slack)) is not None:
            when = "an episode's last step" if odd.rows.cut.item() else "some steps"
            return f"{_DEPENDS} on {when}, where it gives {odd.step_reward:.3g}"
    except CannotMove:
        if is_blind:
            return _BLIND
        if np.ptp([x.residual for x in seen if x.keeps_goal and not x.reached] or [0]) > slack:
            findings.notices.append(
                "the env's step adds to its compute_reward, and that part is assumed to ignore the "
                "goal. It could not be tested, as the env does not repeat a step or keeps its goal "
                "in no attribute. If it does depend on the goal, move it into compute_reward, or "
                "set task.reward or task.radius."
            )
    return None


def _move_goal(findings: Findings, runner: TrialRunner, trial: Trial) -> list[Trial]:
    """One step, repeated with goals from where it ends to where the env had its goal."""
    return [runner.repeat(trial, x) for x in (GOAL_SHARES if findings.has_real_goals else (0, 1))]


def _unexplained_step(
    task: EnvTask, runner: TrialRunner, seen: list[Trial], slack: float
) -> Trial | None:
    """The step with the least or the greatest residual, if that residual depends on the goal."""
    scale, bonus, radius = task.facts.reward_scale, task.facts.goal_bonus, task.facts.bonus_radius

    def unexplained(trial: Trial) -> float:
        hit = trial.reached if radius is None else trial.distance <= radius
        return trial.step_reward - (scale or 0) * trial.computed - (bonus or 0) * hit

    for trial in (min(seen, key=unexplained), max(seen, key=unexplained)):
        if trial.keeps_goal and abs(unexplained(trial) - unexplained(seen[0])) > slack:
            same, moved = (unexplained(runner.repeat(trial, share)) for share in (1, 0))
            if abs(same - unexplained(trial)) <= slack < abs(moved - same):
                return trial
    return None


def _fit_bonus_and_scale(
    findings: Findings, runner: TrialRunner, trials: list[Trial], slack: float
) -> dict[str, float] | None:
    """The facts that explain the residuals of two steps under several goals, if any do."""
    first, (second,) = trials[-1], runner.episode(1, 1)
    trials = trials + _move_goal(findings, runner, second)
    facts = _regress(trials, [x.reached for x in trials], slack)
    if facts or not findings.has_real_goals:
        return facts
    # Beside a dense reward, the bonus has a radius that compute_reward does not show.
    low, high = 0.0, 1.0
    for _ in range(20):
        residual = runner.repeat(first, middle := (low + high) / 2).residual
        is_inside = abs(residual - trials[0].residual) < abs(residual - first.residual)
        low, high = (middle, high) if is_inside else (low, middle)
    radius = float(f"{high * first.distance:.4g}")
    trials += [runner.repeat(second, x * radius / second.distance) for x in (0.98, 1.02)]
    facts = _regress(trials, [x.distance <= radius for x in trials], slack)
    return facts and facts | {"bonus_radius": radius}


def _regress(trials: list[Trial], hits: list[bool], slack: float) -> dict[str, float] | None:
    """Fit residual = the step's cost + bonus * hit + (scale - 1) * computed, with fewest terms."""
    residual = np.array([x.residual for x in trials])
    pairs = zip(trials, hits, strict=True)
    terms = np.array([(x.seed, 1 - x.seed, hit, x.computed) for x, hit in pairs])
    for used in ([1, 1, 1, 0], [1, 1, 0, 1], [1, 1, 1, 1]):
        fit = np.linalg.lstsq(terms * used, residual)[0] * used
        if np.abs(terms @ fit - residual).max() <= slack:
            bonus, scale = (float(f"{x:.7g}") for x in (fit[2], 1 + fit[3]))
            return {"goal_bonus": bonus, "reward_scale": scale}
    return None


def _refuse_if_read(task: EnvTask, rows: Batch, key: str, other: Array | None) -> None:
    """Forbid relabelling if rewards change when `info[key]` is `other`, or for None is missing."""
    info = {name: x for name, x in rows.info.items() if name != key}
    changed = rows.replace(info=info if other is None else {**info, key: other})
    if task.reward_fn and not np.allclose(task.computed(changed), task.computed(rows), 1e-4, 1e-9):
        task.cannot_relabel = task.cannot_relabel or (
            f"{task.reward_fn.name} reads info[{key!r}], which was computed for the episode's own "
            f"goal. {_USE_OURS}"
        )


def _rewards_by_goal(findings: Findings, rows: Batch) -> Array:
    """The computed rewards of three steps, for goals from very near to very far, [goals, 3]."""
    rows = rows[np.linspace(0, len(rows) - 1, 3).astype(int)]
    achieved = rows.next_observation.achieved_goal
    goals = [achieved, rows.goal]
    if findings.has_real_goals:
        goals += [achieved + x * (rows.goal - achieved) for x in np.geomspace(0.003, 8, 10)]
    relabelled = concatenate([rows.replace(goal=goal) for goal in goals])
    return findings.task.computed(relabelled).reshape(len(goals), -1)


def _find_settings(findings: Findings, rows: Batch) -> list[str]:
    """The env's numbers and flags that change how the reward depends on the goal.

    A number that shifts the reward of all goals equally is a cost, and stays with its step.
    """
    env, usual, found = findings.env, _rewards_by_goal(findings, rows), []
    for name, address in list(numeric_attributes(env)):
        for other in _other_values(value := layers.get(env, address)):
            with contextlib.suppress(Exception):
                layers.put(env, address, other)
                try:
                    change = _rewards_by_goal(findings, rows) - usual
                finally:
                    layers.put(env, address, value)
                if np.ptp(change, axis=0).max() > 1e-6 * np.abs([usual, change]).max():
                    found.append(name)
                    break
    return found


def _other_values(value: Any) -> tuple[Any, ...]:
    if isinstance(value, bool):
        return (not value,)
    if isinstance(value, int | np.integer):
        return int(value) + 1, int(value) + 10**7, value // 4
    return (4 * value + 1e-3, value / 4) if np.isfinite(value) else ()

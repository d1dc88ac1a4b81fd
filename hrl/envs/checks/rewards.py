"""Finding out, before an agent relabels, whether rewards depend on more than the two goals.

A step's *rest* is what the env's `step` pays beyond its `compute_reward`. A rest that ignores the
goal stays with its step. A bonus at the goal, or a factor, is added to the task. Any other rest
that depends on the goal makes relabelled rewards wrong.
"""

import contextlib
import itertools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from hrl.core.batch import Batch, concatenate
from hrl.core.errors import InputError, RunError
from hrl.core.spaces import Array
from hrl.envs import layers
from hrl.envs.checks.probe import Findings
from hrl.envs.checks.trials import Bench, CannotMove, Trial
from hrl.envs.task.env_task import SUCCESS_KEYS, EnvTask
from hrl.envs.task.monitor import FIX, SettingsFollower

LADDER = (0.0, 0.01, 0.05, 0.15, 0.4, 1.0)
"""Where the goal is put: 0 is where the step ends, and 1 where the env had it."""
SEARCH_STEPS, SEARCH_SECONDS = 200, 0.5
"""The longest search for steps with an unusual rest, such as a crash or an episode's last."""
_USE_OURS = "Set task.radius, or task.reward to a function of the two goals."
_DEPENDS = (
    "what the env's step pays beyond its compute_reward depends on the goal{}, so relabelled "
    f"rewards are wrong. {FIX}"
)


def validate(findings: Findings, relabels: bool, normalizes: bool) -> None:
    """Refuse, or add notices for, the traits of an env that concern this kind of agent."""
    for kept in findings.statistics:
        if kept.of == "observations" or (
            relabels and findings.task.uses_env_reward and kept.scales
        ):
            raise InputError(str(kept))
        findings.notices.append(str(kept))
    spec = findings.task.contract.spec
    if not normalizes and any(
        x.precise and x.visible for x in spec.state.leaves + spec.goal.leaves
    ):
        findings.notices.append(
            "the observations need float64, and networks take float32, which may lose their moves. "
            "Set agent.normalizer=running, which centres them first."
        )
    if relabels:
        audit(findings)
        findings.notices += findings.slow + findings.wrong + findings.untested


def audit(findings: Findings) -> None:
    """Correct the task where that can be done, note what cannot, and start the task's monitor.

    Where relabelling cannot work at all, it sets `task.cannot_relabel`.
    """
    task = findings.task
    if task.cannot_relabel or task.rewarder is None:
        return
    real = task.examples(findings.steps)
    for key in real.info.keys() & {*SUCCESS_KEYS, task.config.success}:
        if _reads(task, real, key, 1.0 * (real.info[key] == 0)):
            task.cannot_relabel = _reads_goal_from(task, key)
    if task.cannot_relabel or not task.uses_env_reward:
        return
    if wrapper := task.functions.repeater:
        findings.wrong.append(
            f"the wrapper {wrapper} pays for several steps of the env at once, and compute_reward "
            f"for one, so relabelled rewards are wrong. {_USE_OURS}"
        )
    elif not layers.is_well_known(findings.env):
        with contextlib.suppress(InputError, RunError):  # training will meet and report it
            if not findings.is_closed:
                _test_rests(findings, bench := Bench(findings), real)
                next(bench.episode(0, 1))  # the same state at each launch, however long it searched
        if settings := _settings(findings, real):
            task.follower = SettingsFollower(findings.env, settings, real, task.monitor)
            names = ", ".join(f"`{address[-1]}`" for address in settings)
            findings.mended.append(f"compute_reward reads {names}, which relabelling follows")
    task.monitored, task.monitor.warned = True, bool(findings.wrong)


def _test_rests(findings: Findings, bench: Bench, real: Batch) -> None:
    task, seen = findings.task, _search(bench)
    slack = 1e-4 * max(abs(x.paid) for x in seen)
    is_blind = not np.ptp(_by_goal(findings, real), axis=0).any()
    blind = f"the env's compute_reward ignores the goals it is given. {_USE_OURS}"
    try:
        trials = _ladder(findings, bench, seen[0])
        slack = max(slack, *(1e-4 * abs(x.paid) for x in trials))
        if abs(trials[-1].rest - seen[0].rest) > slack:
            raise CannotMove  # chance has a part in the reward
        for trial, key in itertools.product(trials, list(task.keys_read)):
            if _reads(task, trial.rows, key, trials[-1].rows.info.get(key)):
                task.cannot_relabel = _reads_goal_from(task, key)
                return
        if is_blind and np.ptp([x.paid for x in trials]) > slack:
            task.cannot_relabel = blind
        elif np.ptp([x.rest for x in trials]) > slack and not _fit(findings, bench, trials, slack):
            findings.wrong.append(_DEPENDS.format(""))
        elif (odd := _odd_step(task, bench, seen, slack)) is not None:
            when = "an episode's last step" if odd.rows.cut.item() else "some steps"
            findings.wrong.append(_DEPENDS.format(f" on {when}, where it pays {odd.paid:.3g}"))
        else:
            task.monitor.tested = task.gain == 1
    except CannotMove:
        if is_blind:
            findings.wrong.append(blind)
        elif np.ptp([x.rest for x in seen if x.is_steady and not x.reached] or [0]) > slack:
            findings.untested.append(
                "the env's step pays more than its compute_reward, and that part is taken to "
                "ignore the goal. It could not be tested, as the env does not repeat a step or "
                "keeps its goal in no attribute. If it does depend on the goal, move it into "
                "compute_reward, or set task.reward or task.radius."
            )


def _search(bench: Bench) -> list[Trial]:
    episodes = (bench.episode(seed, SEARCH_STEPS) for seed in itertools.count())
    seen, until = [], time.monotonic() + SEARCH_SECONDS
    for trial in itertools.islice(itertools.chain.from_iterable(episodes), SEARCH_STEPS):
        seen.append(trial)
        if time.monotonic() > until:
            break
    return seen


def _ladder(findings: Findings, bench: Bench, own: Trial) -> list[Trial]:
    return [bench.again(own, share) for share in (LADDER if findings.has_real_goals else (0, 1))]


def _odd_step(task: EnvTask, bench: Bench, seen: list[Trial], slack: float) -> Trial | None:
    """The step with the least or the greatest rest, if the corrected task does not explain it."""

    def unexplained(trial: Trial) -> float:
        bonus = task.monitor.bonus and task.monitor.bonus * task.earns_bonus(trial.rows).item()
        return trial.paid - task.gain * trial.computed - bonus

    usual = unexplained(seen[0])
    for own in (min(seen, key=unexplained), max(seen, key=unexplained)):
        if own.is_steady and abs(unexplained(own) - usual) > slack:
            same, moved = (unexplained(bench.again(own, share)) for share in (1, 0))
            if abs(same - unexplained(own)) <= slack < abs(moved - same):
                return own
    return None


def _fit(findings: Findings, bench: Bench, trials: list[Trial], slack: float) -> bool:
    """Explain the rests of two steps by a bonus at the goal and a factor, if that can be done."""
    task, own = findings.task, trials[-1]
    trials = trials + _ladder(findings, bench, other := next(bench.episode(1, 1)))
    fits = _correct(task, trials, [x.reached for x in trials], slack)
    if not fits and findings.has_real_goals:
        # Beside a dense reward, the bonus has a radius that compute_reward does not show.
        low, high = 0.0, 1.0
        for _ in range(20):
            rest = bench.again(own, middle := (low + high) / 2).rest
            is_inside = abs(rest - trials[0].rest) < abs(rest - own.rest)
            low, high = (middle, high) if is_inside else (low, middle)
        radius = float(f"{high * own.distance:.4g}")
        trials += [bench.again(other, x * radius / other.distance) for x in (0.98, 1.02)]
        if fits := _correct(task, trials, [x.distance <= radius for x in trials], slack):
            task.bonus_radius = radius
    if fits:
        changes = [f"multiplies compute_reward by {task.gain:.4g}"] * (task.gain != 1)
        changes += [f"adds {task.monitor.bonus:.4g} at the goal"] * bool(task.monitor.bonus)
        findings.mended.append(f"step {' and '.join(changes)}, and so does relabelling")
    return fits


def _correct(task: EnvTask, trials: list[Trial], hits: list[bool], slack: float) -> bool:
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


def _reads(task: EnvTask, rows: Batch, key: str, other: Array | None) -> bool:
    """Whether the reward of `rows` changes if `info[key]` is `other`, or for None is missing."""
    info = {name: x for name, x in rows.info.items() if name != key}
    changed = rows.replace(info=info if other is None else {**info, key: other})
    return not np.allclose(task.computed(changed), task.computed(rows), 1e-4, 1e-9)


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
    """The env's numbers and switches that change how the reward depends on the goal.

    One that moves the reward of all goals alike is a cost, and stays with its step.
    """
    env, usual, found = findings.env, _by_goal(findings, real), []
    for address, value in list(layers.attributes(env)):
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
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, int | np.integer):
        yield from (int(value) + 1, int(value) + 10**7, value // 4)
    elif isinstance(value, float | np.floating) and np.isfinite(value):
        yield from (4 * value + 1e-3, value / 4)

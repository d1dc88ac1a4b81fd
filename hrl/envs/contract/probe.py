"""Finding out, from a few random steps before training, how an env keeps the goal contract."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hrl.core.batch import Batch, concatenate
from hrl.core.errors import InputError
from hrl.core.spaces import Array
from hrl.envs.adapters.team import Team
from hrl.envs.adapters.vector import FirstOf
from hrl.envs.backends.base import reset_env
from hrl.envs.config import TaskConfig
from hrl.envs.contract.scorer import Scorer, WatchedInfo
from hrl.envs.contract.task import EnvTask, distance
from hrl.envs.contract.translation import describe_env
from hrl.envs.make import Env
from hrl.envs.pool import LocalPool, Outcome

STEPS = 23
EPISODE = 6
"""Steps between resets, so that several goals are seen."""


@dataclass
class Findings:
    task: EnvTask
    env: Env
    """The one that the task scores with."""
    reports_success: bool
    notices: list[str] = field(default_factory=list)
    """What works, but not as well as it could, and how to mend it."""


def probe(env: Env, config: TaskConfig, options: Mapping[str, Any] | None = None) -> Findings:
    """The task of `env`. It keeps `env` for scoring, so nothing else may use that env."""
    if isinstance(env, Team) and (config.failure or config.ends_at_goal):
        raise InputError(
            "task.failure and task.ends_at_goal end an agent's episode, which in a PettingZoo env "
            "only the env can do. Remove them."
        )
    contract = describe_env(env, config, *reset_env(env, 0, options))
    task = EnvTask(env, contract, config)
    if contract.action_mask and isinstance(env, FirstOf) and env.vector.num_envs > 1:
        raise InputError(
            "evaluation gives all copies in a VectorEnv one action, which their masks may forbid. "
            "Give the function that makes it a parameter `num_envs`."
        )
    outcomes = _random_steps(LocalPool(lambda: env, 1, contract, options))
    unseen = config.action_mask == "auto" and contract.action_mask is None
    if unseen and contract.spec.actions.discrete and "action_mask" in outcomes[0].infos[0]:
        raise InputError(
            "the env's step gives info['action_mask'], but its reset does not. Give it there too, "
            "or set task.action_mask=null."
        )
    findings = Findings(task, env, any(not np.isnan(task.successes(o)).all() for o in outcomes))
    if task.failure is not None:
        task.failure.one(task.raw_step(outcomes[0], 0, outcomes[0].infos[0]))
    if task.ender is not None and not _answers(task.ender, task, outcomes[0]):
        task.ender = None
    scorers = [scorer for scorer in (task.rewarder, task.ender) if scorer is not None]
    task.info_keys = _entries_read(scorers, task, outcomes)

    real = concatenate([task.unscored(outcome) for outcome in outcomes])
    achieved = real.next_observation.achieved_goal
    goals = (real.goal, achieved, np.roll(achieved, 1, axis=0), np.roll(achieved, EPISODE, axis=0))
    trials = concatenate([real.replace(goal=goal) for goal in goals])
    for scorer in scorers:
        scorer.try_batches(task.steps(trials), len(trials))
    if task.ender is not None:
        _simplify_ending(task, real, trials)
    if task.cannot_relabel is None and task.known_radius is None:
        task.known_radius = _radius(task.reached, real, contract.spec.goal.leaves)

    for scorer in scorers:
        if scorer in (task.rewarder, task.ender) and not scorer.takes_batches:
            findings.notices.append(
                f"{scorer.name} does not give a batch the values that it gives single rows, so it "
                "is called row by row. For speed, write it along the last axis (axis=-1)."
            )
    if task.rewarder is not None and config.reward is None:
        paid, computed = real.reward, task.reward(real)
        if not np.allclose(paid, computed, rtol=1e-3, atol=1e-4 * np.abs(paid).max()):
            findings.notices.append(
                "the env's step pays something other than its compute_reward. The difference is "
                "kept under relabelling; if it depends on the goal, move it into compute_reward."
            )
    return findings


def _random_steps(pool: LocalPool) -> list[Outcome]:
    rng, outcomes = np.random.default_rng(0), []
    for i in range(STEPS):
        if i % EPISODE == 0 or not pool.idle.any():
            pool.reset(np.arange(pool.count), [i] * pool.count)
        lanes = np.flatnonzero(pool.idle)
        outcomes.append(outcome := pool.step(lanes, pool.random_actions(lanes, rng)))
        outcome.infos = [dict(info) for info in outcome.infos]
        pool.finish(lanes[outcome.terminated | outcome.truncated])
    return outcomes


def _answers(scorer: Scorer, task: EnvTask, outcome: Outcome) -> bool:
    """Base classes declare `compute_terminated` and leave it unwritten."""
    try:
        return not np.isnan(scorer.one(task.raw_step(outcome, 0, outcome.infos[0])))
    except InputError:
        return False


def _entries_read(scorers: list[Scorer], task: EnvTask, outcomes: list[Outcome]) -> list[str]:
    """The entries of `info` that are always there and that scoring reads, on or off the goal."""
    read: set[str] = set()
    for outcome in outcomes:
        step = task.raw_step(outcome, 0, WatchedInfo(outcome.infos[0], read))
        for scorer in scorers:
            scorer.one(step)
            scorer.one(replace(step, goal=step.achieved_goal))
    keys = sorted(key for key in read if all(key in o.infos[0] for o in outcomes))
    for key in keys:
        if np.asarray(outcomes[0].infos[0][key]).dtype.kind not in "biuf":
            raise InputError(
                f"the reward function reads info[{key!r}], which replay cannot store. "
                "Make it a number or an array of numbers."
            )
    return keys


def _simplify_ending(task: EnvTask, real: Batch, trials: Batch) -> None:
    """Stop calling a `compute_terminated` that never ends at the goal, or that rewards tell."""
    assert task.ender is not None
    on_goal = real.replace(goal=real.next_observation.achieved_goal)
    if not task.reached(on_goal).all():
        task.ender = None
    elif not task.ender.takes_batches and task.rewarder is not None:
        leaves = task.contract.spec.goal.leaves
        by_ending, by_reward = (_radius(f, real, leaves) for f in (task.reached, task.pays_in_full))
        if by_ending == by_reward and (task.reached(trials) == task.pays_in_full(trials)).all():
            task.ender = None
            task.ended_at_goal = 2**62  # no experience can outweigh the env's own word


def _radius(reached: Callable[[Batch], Array], real: Batch, leaves: Any) -> float | None:
    """Bisect between achieved goals and the task's for the distance at which they are reached."""
    if not all(np.dtype(leaf.dtype).kind == "f" for leaf in leaves):
        return None
    real = real[~reached(real)]
    if not len(real):
        return None
    achieved = real.next_observation.achieved_goal
    low, high = np.zeros(len(real)), np.ones(len(real))
    for _ in range(16):
        middle = (low + high) / 2
        inside = reached(real.replace(goal=achieved + middle[:, None] * (real.goal - achieved)))
        low, high = np.where(inside, middle, low), np.where(inside, high, middle)
    if np.median(low) < 1e-3:  # a dense reward is at its best only on the goal itself
        return None
    return float(f"{np.median(low * distance(achieved, real.goal)):.3g}")

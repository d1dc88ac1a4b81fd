"""Probing an env before training. It uses fixed seeds and step counts, and never the clock."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hrl.core.batch import Batch, concatenate
from hrl.core.errors import InputError
from hrl.envs.adapters.team import Team
from hrl.envs.adapters.vector import FirstOf
from hrl.envs.backends.base import reset_env
from hrl.envs.checks import copies, encoding
from hrl.envs.checks.findings import Findings
from hrl.envs.checks.rewards import check_relabelling
from hrl.envs.checks.trials import global_generators
from hrl.envs.checks.wrappers import WrapperTrace
from hrl.envs.config import TaskConfig
from hrl.envs.contract.contract import Contract
from hrl.envs.contract.describe import GOAL_KEYS, describe_env
from hrl.envs.make import Env
from hrl.envs.offline import no_env
from hrl.envs.pool import EnvStep, LocalPool
from hrl.envs.stacks import Listed, copied
from hrl.envs.task.env_task import EnvTask, find_tolerance, on_goal
from hrl.envs.task.scorer import Scorer, Step
from hrl.nets.frozen import SAME_FEATURES

STEPS = 23
EPISODE = 6
"""The steps between resets, which are few so that several goals are seen."""


def probe(
    env: Env,
    config: TaskConfig,
    options: Mapping[str, Any] | None = None,
    like: Contract | None = None,
    relabels: bool = False,
    make_copy: Callable[[], Env] | None = None,
) -> Findings:
    """Describe the task of `env`. The task keeps `env` for scoring, so nothing else may use it.

    With `like`, observations are encoded as for that stored policy. With `relabels`, the rewards of
    other goals are checked. With `make_copy`, copies are tested for a shared simulator.
    """
    trace = WrapperTrace(env)
    with global_generators(seed=0):
        plain = _plain_contract(env, config, options, like)
        with trace.recording():
            steps = _random_steps(LocalPool(lambda: env, 1, plain, options))
    unseen = config.action_mask == "auto" and plain.action_mask is None
    if unseen and plain.spec.actions.options and "action_mask" in steps[0].infos[0]:
        raise InputError(
            "the env's step gives info['action_mask'], but its reset does not. Give it there too, "
            "or set task.action_mask=null."
        )
    contract = encoding.reuse(plain, like) if like else encoding.fit(plain, env, config, steps)
    key = str(contract.achieved_goal).partition("info.")[2]
    is_mute = contract.spec.goal.is_text and key and not any(key in x.infos[0] for x in steps)
    if any(leaf.encoder for leaf in contract.spec.goal.leaves):
        config = _for_features(config, relabels or (contract.spec.goal.is_text and not is_mute))
    task = EnvTask(env, contract, config, config.facts, dict.fromkeys(config.facts.info_keys or ()))
    if is_mute:
        task.cannot_relabel = (
            "nothing says in words what a step has achieved. Set task.achieved_goal to a function "
            f"of the observation, or give a sentence or None in info[{key!r}] on every step."
        )
    findings = Findings(task, options, steps, relabels, [*encoding.notices(contract, env, steps)])
    if task.failure_fn is not None:  # so that a wrong function or key is refused before training
        task.failure_fn.one(task.raw_step(steps[0], 0))
    for step in steps if config.success else ():
        task.successes(step)
    try:
        _probe_functions(findings, trace)
    except InputError as error:
        if not task.uses_env_reward:
            raise
        findings.task.keys_read.clear()  # only an agent that relabels needs the env's functions
        task = findings.add(reward_calls="never", termination_calls="never", info_keys=())
        task.cannot_relabel = str(error)
    if (declared := env.metadata.get("ends_at_goal")) is not None:
        findings.add(ends_at_goal=declared)
    findings.statistics = copies.find_statistics(env, options)
    if config.facts.shares_simulator is None:
        shared = make_copy is not None and copies.shares_simulator(findings, make_copy)
        findings.add(shares_simulator=shared)
    if relabels and not any(x.scales or x.of == "observations" for x in findings.statistics):
        check_relabelling(findings, trace.repeater)
    return findings


def _for_features(config: TaskConfig, scores_goals: bool) -> TaskConfig:
    """The task for goals that are features, which the env's own functions cannot take."""
    if scores_goals and config.reward is None:
        return config.model_copy(update={"radius": config.radius or SAME_FEATURES})
    never = {"reward_calls": "never", "termination_calls": "never"}
    facts = config.facts if config.reward else config.facts.model_copy(update=never)
    return config.model_copy(update={"facts": facts})


def _plain_contract(
    env: Env, config: TaskConfig, options: Mapping[str, Any] | None, like: Contract | None
) -> Contract:
    """The contract as the spaces declare it, before any values have been seen."""
    if isinstance(env, Team) and (config.failure or config.ends_at_goal):
        raise InputError(
            "task.failure and task.ends_at_goal end an agent's episode, which in a PettingZoo env "
            "only the env can do. Remove them."
        )
    observation, info = reset_env(env, 0, options)
    if like is not None and like.from_data:
        plain = no_env.adopted(like, env, config, observation, info)
    else:
        like = env.stored if isinstance(env, no_env.Playback) else like
        plain = describe_env(env, config, observation, info, like)
        if isinstance(env, no_env.Playback):
            plain = env.refine(plain)
    if plain.action_mask and isinstance(env, FirstOf) and env.vector.num_envs > 1:
        raise InputError(
            "evaluation gives all copies in a VectorEnv one action, which their masks may forbid. "
            "Give the function that makes it a parameter `num_envs`."
        )
    return plain


def _random_steps(pool: LocalPool) -> list[EnvStep]:
    rng, steps = np.random.default_rng(0), list[EnvStep]()
    while (done := len(steps)) < STEPS:
        for step in pool.random_episode(done, rng, min(EPISODE - done % EPISODE, STEPS - done)):
            infos = [copied(dict(step.infos[i])) for i in range(len(step.lanes))]
            steps.append(replace(step, infos=Listed(infos)))
    return steps


def _probe_functions(findings: Findings, trace: WrapperTrace) -> None:
    """Find out how to call the reward and termination functions, and their tolerance."""
    task, contract = findings.task, findings.task.contract
    env_rewards = task.reward_fn is not None and task.uses_env_reward
    has_own_goals = (contract.achieved_goal, contract.desired_goal) == GOAL_KEYS
    if env_rewards and has_own_goals and task.facts.goal_scale is None:
        task = findings.add(**trace.goal_units(contract.spec.goal))
    steps = [task.raw_step(step, 0) for step in findings.steps]
    if task.termination_fn is None or not _is_implemented(task.termination_fn, steps[0]):
        task = findings.add(termination_calls="never")
    scorers = {"reward_calls": task.reward_fn, "termination_calls": task.termination_fn}
    for step in steps:
        for scorer in filter(None, scorers.values()):  # this records the keys of info that it reads
            scorer.one(step)
            scorer.one(replace(step, goal=step.achieved_goal))
    if env_rewards and task.reward_fn and _remembers(task.reward_fn, steps[0]):
        raise InputError(
            f"{task.reward_fn.name} depends on its previous call. Make it a function of its "
            "arguments alone, or set task.radius."
        )
    usual_keys = sorted(key for key in task.keys_read if all(key in x.info for x in steps))
    task, rows = findings.add(info_keys=usual_keys), findings.examples()

    achieved = rows.next_observation.achieved_goal
    goals = (rows.goal, achieved, np.roll(achieved, 1, axis=0), np.roll(achieved, EPISODE, axis=0))
    relabelled = concatenate([rows.replace(goal=goal) for goal in goals])
    calls: dict[str, Any] = dict.fromkeys(scorers, "never")
    for fact, function in scorers.items():
        if function is not None:
            batched = function.works_on_batches(task.steps(relabelled), len(relabelled))
            calls[fact] = "batched" if batched else "row_by_row"
    if findings.add(**calls).termination_fn is not None:
        findings.add(**_termination_facts(findings, rows, relabelled))
    task = findings.task
    if task.cannot_relabel is None and task.tolerance is None and findings.has_real_goals:
        findings.add(tolerance=find_tolerance(task.reached, rows))


def _is_implemented(scorer: Scorer, step: Step) -> bool:
    """Base classes declare `compute_terminated`, and many envs leave it unimplemented."""
    try:
        return not np.isnan(scorer.one(step))
    except InputError:
        return False


def _remembers(scorer: Scorer, step: Step) -> bool:
    """Whether a function depends on its previous call, as one that rewards progress does."""
    on_its_goal = replace(step, goal=step.achieved_goal)
    _, first, second, _, last = map(scorer.one, (step, step, step, on_its_goal, step))
    return first == second != last


def _termination_facts(findings: Findings, rows: Batch, relabelled: Batch) -> dict[str, Any]:
    """`compute_terminated` is dropped if it is false on the goal, or is slow and redundant."""
    task = findings.task
    if not task.reached(on_goal(rows)).all():
        return {"termination_calls": "never"}

    def has_full_reward(batch: Batch) -> Any:
        return task.shortfall(batch) <= 0

    if task.facts.termination_calls == "row_by_row" and task.reward_fn is not None:
        tests = (task.reached, has_full_reward)
        tolerances = {find_tolerance(test, rows) for test in tests if findings.has_real_goals}
        if len(tolerances) < 2 and (task.reached(relabelled) == has_full_reward(relabelled)).all():
            return {"termination_calls": "never", "ends_at_goal": True}
    return {"ends_at_goal": True}

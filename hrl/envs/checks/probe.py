"""Finding out, from a few random steps before training, how an env keeps the goal contract."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from hrl.core.batch import Batch, concatenate
from hrl.core.errors import InputError
from hrl.envs.adapters.team import Team
from hrl.envs.adapters.vector import FirstOf
from hrl.envs.backends.base import reset_env
from hrl.envs.checks import encoding
from hrl.envs.config import TaskConfig
from hrl.envs.contract.contract import Contract
from hrl.envs.contract.describe import describe_env
from hrl.envs.make import Env
from hrl.envs.offline import no_env
from hrl.envs.pool import LocalPool, Outcome
from hrl.envs.stacks import Listed, copied
from hrl.envs.task.env_task import EnvTask, find_radius, on_goal
from hrl.envs.task.goal_functions import GOAL_KEYS, GoalFunctions
from hrl.envs.task.scorer import Scorer, Step

STEPS = 23
EPISODE = 6
"""Steps between resets, so that several goals are seen."""


class Statistics(NamedTuple):
    """A wrapper whose output depends on what it saw in earlier episodes."""

    wrapper: str
    of: str
    """`observations` or `rewards`."""
    scales: bool = False
    """Whether it is known to rescale them. It might only add to them, as a novelty bonus does."""

    def __str__(self) -> str:
        keeps = f"the wrapper {self.wrapper} keeps statistics of {self.of}"
        if self.of == "rewards":
            return (
                f"{keeps}, so the scale of rewards drifts, differs between envs, and starts again "
                "on a resume. Remove it, or scale by a fixed number with TransformReward."
            )
        return (
            f"{keeps}, which each copy of the env starts without, so the policy would see other "
            "numbers in evaluation and once loaded. Remove it, and set agent.normalizer=running, "
            "whose statistics are saved with the policy."
        )


@dataclass
class Findings:
    """What is known of an env before training."""

    task: EnvTask
    env: Env
    """The one that the task scores with."""
    options: Mapping[str, Any] | None
    steps: list[Outcome]
    notices: list[str] = field(default_factory=list)
    """What works, but not as well as it could, and how to mend it."""
    slow: list[str] = field(default_factory=list)
    """The notices about slow scoring, which only concern an agent that relabels."""
    mended: list[str] = field(default_factory=list)
    """What relabelling does so that it pays as `step` does."""
    wrong: list[str] = field(default_factory=list)
    """Why relabelled rewards are wrong all the same."""
    untested: list[str] = field(default_factory=list)
    """Why they might be."""
    statistics: list[Statistics] = field(default_factory=list)
    is_closed: bool = False
    """Whether `env` can no longer be played."""

    @property
    def reports_success(self) -> bool:
        return any(not np.isnan(self.task.successes(step)).all() for step in self.steps)

    @property
    def has_real_goals(self) -> bool:
        """Whether goals are real numbers, so that there are goals between any two."""
        return all(np.dtype(x.dtype).kind == "f" for x in self.task.contract.spec.goal.leaves)


def probe(
    env: Env,
    config: TaskConfig,
    options: Mapping[str, Any] | None = None,
    like: Contract | None = None,
) -> Findings:
    """The task of `env`. It keeps `env` for scoring, so nothing else may use that env.

    With `like`, observations are encoded as for that stored policy.
    """
    if isinstance(env, Team) and (config.failure or config.ends_at_goal):
        raise InputError(
            "task.failure and task.ends_at_goal end an agent's episode, which in a PettingZoo env "
            "only the env can do. Remove them."
        )
    start = reset_env(env, 0, options)
    if like is not None and like.from_data:
        plain = no_env.adopted(like, env, config, *start)
    else:
        plain = describe_env(env, config, *start)
        if isinstance(env, no_env.Playback):
            plain = plain.model_copy(update={"from_data": True})
    if plain.action_mask and isinstance(env, FirstOf) and env.vector.num_envs > 1:
        raise InputError(
            "evaluation gives all copies in a VectorEnv one action, which their masks may forbid. "
            "Give the function that makes it a parameter `num_envs`."
        )
    with (functions := GoalFunctions(env)).recording():
        steps = _random_steps(LocalPool(lambda: env, 1, plain, options))
    unseen = config.action_mask == "auto" and plain.action_mask is None
    if unseen and plain.spec.actions.options and "action_mask" in steps[0].infos[0]:
        raise InputError(
            "the env's step gives info['action_mask'], but its reset does not. Give it there too, "
            "or set task.action_mask=null."
        )
    if like is None:
        contract = encoding.fitted(plain, env, config, steps)
    else:
        contract = encoding.encoded_like(plain, like)
    task = EnvTask(functions, contract, config)
    findings = Findings(task, env, options, steps, [*encoding.limits(contract, env, steps)])
    if task.failure is not None:
        task.failure.one(task.raw_step(steps[0], 0))
    for step in steps if config.success else ():
        task.successes(step)  # so that a wrong key or function is refused before training
    try:
        _study_scoring(findings)
    except InputError as error:
        if not task.uses_env_reward:
            raise
        task.rewarder = task.ender = None  # only an agent that relabels has to care
        task.keys_read.clear()
        task.cannot_relabel, task.info_keys = str(error), []
    return findings


def _random_steps(pool: LocalPool) -> list[Outcome]:
    rng, steps = np.random.default_rng(0), list[Outcome]()
    while (done := len(steps)) < STEPS:
        for step in pool.wander(done, rng, min(EPISODE - done % EPISODE, STEPS - done)):
            infos = [copied(dict(step.infos[i])) for i in range(len(step.lanes))]
            steps.append(replace(step, infos=Listed(infos)))
    return steps


def _study_scoring(findings: Findings) -> None:
    task, steps, contract = findings.task, findings.steps, findings.task.contract
    are_the_envs = (contract.achieved_goal, contract.desired_goal) == GOAL_KEYS
    if task.rewarder is not None and task.uses_env_reward and are_the_envs:
        if wrapper := task.functions.fit_units(contract.spec.goal):
            raise InputError(
                f"the wrapper {wrapper} changes the goals in a way that cannot be undone, and "
                "compute_reward expects the old ones. Give the wrapper a compute_reward of its "
                "own, or set task.radius or task.reward."
            )
        if task.functions.units is not None:
            findings.mended.append("a wrapper changes the goals' units, which relabelling undoes")
    if task.ender is not None and not _answers(task.ender, task, steps[0]):
        task.ender = None
    scorers = [scorer for scorer in (task.rewarder, task.ender) if scorer is not None]
    for step in (task.raw_step(outcome, 0) for outcome in steps):
        for scorer in scorers:  # which notes the keys of info that it reads, on the goal and off
            scorer.one(step)
            scorer.one(replace(step, goal=step.achieved_goal))
    first = task.raw_step(steps[0], 0)
    if task.rewarder is not None and task.uses_env_reward and _remembers(task.rewarder, first):
        raise InputError(
            f"{task.rewarder.name} depends on its previous call. Make it a function of its "
            "arguments alone, or set task.radius."
        )
    task.info_keys = sorted(k for k in task.keys_read if all(k in x.infos[0] for x in steps))

    real = task.examples(steps)
    achieved = real.next_observation.achieved_goal
    goals = (real.goal, achieved, np.roll(achieved, 1, axis=0), np.roll(achieved, EPISODE, axis=0))
    trials = concatenate([real.replace(goal=goal) for goal in goals])
    for scorer in scorers:
        scorer.try_batches(task.steps(trials), len(trials))
    if task.ender is not None:
        _simplify_ending(findings, real, trials)
    if task.cannot_relabel is None and task.known_radius is None and findings.has_real_goals:
        task.known_radius = find_radius(task.reached, real)
    for scorer in scorers:
        if scorer in (task.rewarder, task.ender) and not scorer.takes_batches:
            findings.slow.append(
                f"{scorer.name} does not give a batch the values that it gives single rows, so it "
                "is called row by row. For speed, write it along the last axis (axis=-1)."
            )


def _answers(scorer: Scorer, task: EnvTask, outcome: Outcome) -> bool:
    """Base classes declare `compute_terminated` and leave it unwritten."""
    try:
        return not np.isnan(scorer.one(task.raw_step(outcome, 0)))
    except InputError:
        return False


def _remembers(scorer: Scorer, step: Step) -> bool:
    """As one does that pays for progress since the distance that it last saw."""
    there = replace(step, goal=step.achieved_goal)
    _, first, second, _, last = map(scorer.one, (step, step, step, there, step))
    return first == second != last


def _simplify_ending(findings: Findings, real: Batch, trials: Batch) -> None:
    """Stop calling a `compute_terminated` that never ends at the goal, or that rewards tell."""
    task = findings.task
    assert task.ender is not None
    if not task.reached(on_goal(real)).all():
        task.ender = None
    elif not task.ender.takes_batches and task.rewarder is not None:
        tests = (task.reached, task.pays_in_full)
        radii = {find_radius(test, real) for test in tests if findings.has_real_goals}
        if len(radii) < 2 and (task.reached(trials) == task.pays_in_full(trials)).all():
            task.ender = None
            task.ended_at_goal = 2**62  # no experience can outweigh the env's own word

"""Diagnostics from evaluation episodes: values against returns, and subgoals reached."""

import contextlib
import copy
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hrl.agent.agent import Agent
from hrl.core.batch import Batch
from hrl.core.module import Module
from hrl.core.state import Service
from hrl.data.transitions import Transitions
from hrl.learn.optim import Adam
from hrl.modules.learners.loss_terms import SelfImitation
from hrl.modules.links.corrections import HindsightActions, OffPolicyCorrection
from hrl.ops.returns import discounted_sums
from hrl.roles import GoalSpace, Link, Policy, Stage, Transform
from hrl.tools.diagnostics import probes

REWARD_PRESERVING = (HindsightActions, OffPolicyCorrection, SelfImitation)
"""Stages that read replay, but do not change the reward of a real transition."""


def value_and_return(agent: Agent, steps: Batch) -> dict[str, float]:
    """The value at the start of each episode or command, and the discounted return from there.

    The return sums the rewards that the learner would see, after transforms and stages. Where the
    episode or command is cut short, the value of its last observation replaces the rest.

    Args:
        steps: Env steps as `Trace.views` gives them for this level.
    """
    level, learner = agent.level, agent.level.get("learner")
    if not probes.has_values(agent) or level.config.frozen:
        return {}
    rows = _decisions(level.link, steps)
    first = rows.extras.pop("begins")
    if isinstance(level.task, Link) or level.get("relabel"):  # values are for one goal throughout
        first[1:] |= (rows.goal[1:] != rows.goal[:-1]).any(1)
        rows.next_goal = rows.goal.copy()
    last = np.append(first[1:], True)
    start, end = (rows.observation[first], rows.goal[first]), rows[last]
    value = probes.values(agent, *start)
    found = {"value": float(value.mean())}
    lacks_memory = level.config.network.memory and not end.terminated.all()
    stages = [x for x in level.listed("stages") if not isinstance(x, REWARD_PRESERVING)]
    reads_replay = any(level.replay in level.needs.get(x, ()) for x in stages)
    if lacks_memory or reads_replay or not learner.reads_rewards:
        return found
    later = probes.learned_values(agent, end.next_observation, end.next_goal)
    rows = _as_learned(agent, rows, [] if learner.request.raw else stages)
    rewards = rows.reward.astype(float)
    rewards[last] += rows.discount[last] * later
    returns = discounted_sums(rewards, rows.discount * ~last)[first]
    returns += probes.potentials(agent, *start)
    errors = np.abs(value - returns)
    return found | {"return": float(returns.mean()), "value_error": float(errors.mean())}


def subgoals(agent: Agent, below: Batch) -> dict[str, float]:
    """How well a level's subgoals were reached, from the steps as the level `below` saw them."""
    link = agent.level.link
    if link is None or agent.below is None or not link.sets_places:
        return {}
    first = np.flatnonzero(below.extras["begins"])
    last, gap = np.append(first[1:], len(below)) - 1, agent.below.level.goal_space.gap
    before, after = below.observation.achieved_goal, below.next_observation.achieved_goal
    decided = below.extras.get("age", np.ones(len(below))) == 1
    each = {
        "reached": np.logical_or.reduceat(link.near(after, below.goal), first),
        "distance": gap(before[first], below.goal[first]),
        "left": gap(after[last], below.goal[last]),
        "steps": np.add.reduceat(decided.astype(int), first),
    }
    whole = ~below.cut[last] if not below.cut[last].all() else slice(None)
    return {f"subgoal_{name}": float(x[whole].mean()) for name, x in each.items()}


def _decisions(link: Link | None, steps: Batch) -> Batch:
    """One row for each decision: an env step or, above a link, all the steps of a command."""
    first = np.arange(len(steps)) if link is None else np.flatnonzero(steps.extras["age"] == 1)
    last = np.append(first[1:], len(steps)) - 1
    rows = steps[last].replace(observation=steps.observation[first], goal=steps.goal[first])
    rows.extras = {"begins": steps.extras["begins"][first]}
    if link is not None:
        rows.extras |= {"duration": last + 1 - first, "tested": np.zeros(len(first), bool)}
        if link.sums_rewards:
            rows.reward = np.add.reduceat(steps.reward, first)
    return rows


def _as_learned(agent: Agent, rows: Batch, stages: list[Stage]) -> Batch:
    """The rows with the rewards and discounts that the level's learner would be given."""
    level, request = agent.level, agent.level.get("learner").request
    transforms, stages = _copies(agent, level.filling(Transform), stages)
    with _no_notices():
        for transform in transforms:
            rows = transform.transform(rows)
        if rows.failed.any() and level.replay is not None:
            after = Transitions(level.replay, level.task).after_failure(rows, request.gamma)
            rows.reward = rows.reward + rows.failed.astype(np.float32) * after
        rows.discount = (request.gamma * ~rows.terminated).astype(np.float32)
        for stage in stages:
            rows = stage.process(rows)
    return rows


def _copies(agent: Agent, *groups: Sequence[Module]) -> Any:
    """Deep copies of modules and of their dependencies, so that processing rows changes no state.

    The copies share with the originals only what they never write to, such as replay and the task.
    """
    shared: list[object] = []
    for each in agent.levels():
        shared.append(each.level)
        for module in each.level.modules.values():
            shared += [module.config, module.spec, module._context]
            shared += [module] * isinstance(module, Policy | Link | GoalSpace)
            shared += [
                x
                for value in vars(module).values()
                for x in (value if type(value) is list else [value])
                if isinstance(x, Service | Adam) and not isinstance(x, Module)
            ]
        shared += [each.level.goal_space, each.level.task]
    memo = {id(x): x for x in shared if not any(x is y for group in groups for y in group)}
    return copy.deepcopy(groups, memo)


@contextlib.contextmanager
def _no_notices() -> Iterator[None]:
    """Silence the copies, whose log messages would not be true of the originals."""
    log = logging.getLogger("hrl")
    before, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = before

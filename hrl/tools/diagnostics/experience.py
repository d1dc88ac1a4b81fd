"""Diagnostics from a level's replay, and from its learner's latest batch."""

import numpy as np

from hrl.agent.agent import Agent
from hrl.core.arrays import move_all
from hrl.core.spaces import Array

STILL_WITHIN = 0.4
"""An achieved goal that stays within this share of the task's radius has not moved."""
UNKNOWN_TIME_LIMIT = 1000


def stored(agent: Agent, rows: Array) -> dict[str, float]:
    """The range of rewards in these rows of replay, and how far their achieved goals move."""
    level, replay = agent.level, agent.level.replay
    assert replay is not None
    reward = replay.read("reward", rows)
    found = {
        "reward_low": reward.min(),
        "reward_high": reward.max(),
        "terminated": replay.read("terminated", rows).mean(),
    }
    if has_state_goals(agent):
        rows, space = rows[: max(2**16 // level.spec.goal.size, 16)], level.goal_space
        start, before, after, end = (
            replay.read("achieved_goal", replay.shift(rows, steps))
            for steps in (-replay.steps_before(rows), 0, 1, replay.steps_left(rows))
        )
        still = [space.near(start, x, level.task, STILL_WITHIN) for x in (after, end)]
        found["moved"] = 1 - (still[0] & still[1]).mean()
        found["top_speed"] = space.gap(before, after).max()
        found["spread"] = space.gap(after, after[::-1].copy()).max()
    return {name: float(x) for name, x in found.items()}


def sampled(agent: Agent) -> dict[str, float]:
    """The relabelled and rewarded shares of the latest batch, and the bounds on its values."""
    level, replay, learner = agent.level, agent.level.replay, agent.level.get("learner")
    loader = agent.trainer.loaders.get(learner)
    if replay is None or loader is None or loader.latest is None:
        return {}
    rows, goal, reward, staged, discount, bounds = move_all(tuple(loader.latest), None)
    found = {}
    if (own := rows >= 0).any():  # the others come from sources
        rows, goal, reward = rows[own], goal[own], reward[own]
        if level.spec.goal.size:
            found["relabelled"] = (goal != replay.read("goal", rows)).any(1).mean()
        if has_state_goals(agent) and level.task.radius:
            found["rewarded"] = level.task.near(replay.achieved_by(rows), goal).mean()
        else:
            stored_reward = replay.read("reward", rows)
            rewards = reward if level.get("relabel") else stored_reward
            found["rewarded"] = (rewards > min(rewards.min(), stored_reward.min(), 0)).mean()
    if learner.reads_rewards:
        steps = level.task.time_limit or UNKNOWN_TIME_LIMIT
        returns = staged / np.where(discount < 1, 1 - discount, 1 / steps)
        found["bound_low"], found["bound_high"] = bounds or (returns.min(), returns.max())
    return {name: float(x) for name, x in found.items()}


def has_state_goals(agent: Agent) -> bool:
    """Whether a level's goals are states that it can reach, and not, say, an option's index."""
    return bool(agent.level.spec.goal.size) and getattr(agent.level.task, "sets_places", True)

"""Replay filled by hand."""

import numpy as np

import hrl
from hrl.core.module import Context
from hrl.roles import GoalSpace


def seen_at(points):
    """Observations whose state is also their achieved goal."""
    nothing = np.zeros((len(points), 0), np.uint8)
    return hrl.Observation(points, nothing, points, nothing.astype(bool))


def row(now, after, goal=0.0, reward=0.0, cut=False, failed=False):
    """One transition whose state is also its achieved goal."""

    def floats(value):
        return np.array(value, np.float32).reshape(1, -1)

    def observation(value):
        return seen_at(floats(value))

    goal = np.broadcast_to(floats(goal), floats(now).shape).copy()
    return hrl.Batch(
        observation=observation(now),
        goal=goal,
        action=floats(0),
        reward=floats(reward)[0],
        next_observation=observation(after),
        next_goal=goal,
        goal_free_reward=floats(0)[0],
        failed=np.array([failed]),
        terminated=np.array([failed]),
        cut=np.array([cut or failed]),
    )


def rows_at(points, cut):
    """One transition from each of these points, to twice that point."""
    zeros, no = np.zeros(len(points), np.float32), np.zeros(len(points), bool)
    before, after = seen_at(points), seen_at(2 * points)
    return hrl.Batch(before, points, points, zeros, after, points, zeros, no, no, cut)


def episode(replay, states, goal=99.0, rewards=None, failed=False, lane=0):
    for t in range(len(states) - 1):
        last = t == len(states) - 2
        reward = rewards[t] if rewards else 0.0
        replay.add(
            row(states[t], states[t + 1], goal, reward, last, last and failed), np.array([lane])
        )
    return replay


class Match(hrl.Task):
    """Pays `hit` on the goal and `miss` elsewhere."""

    radius = 0.5

    def __init__(self, miss, hit, ends):
        self.miss, self.hit, self.ends_at_goal = miss, hit, ends

    def on_goal(self, batch):
        return (batch.next_observation.achieved_goal == batch.goal).all(1)

    def reward(self, batch):
        return np.where(self.on_goal(batch), self.hit, self.miss)

    def ends(self, batch):
        return self.on_goal(batch) & self.ends_at_goal


def hindsight(replay, **settings):
    """The relabelling module on a ring of the test's own."""

    def find(role, **_):
        if role is GoalSpace:
            return [
                GoalSpace(GoalSpace.Config(), Context("agent.goal_space", None, 0, "cpu", find))
            ]
        return [replay if role is hrl.Replay else Match(-1, 0, False)]

    cls = hrl.modules.Hindsight
    return cls(cls.Config(**settings), Context("agent.relabel", None, 0, "cpu", find))

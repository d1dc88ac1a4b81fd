"""Playing whole episodes with no exploration: the one loop under evaluation and video."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hrl.agent.agent import Agent
from hrl.core.batch import Observation
from hrl.core.carry import Carry
from hrl.core.seeds import spawn
from hrl.core.spaces import Array
from hrl.core.state import Stateful
from hrl.envs.pool import LocalPool, Outcome

MAX_SHOWN = 16
Starts = Sequence[dict[str, Any]]


@dataclass
class Played:
    """One step of the lanes that are still playing."""

    lanes: Array
    episodes: Array
    steps: Array
    """How many steps each of these episodes has now taken."""
    outcome: Outcome
    carry: Carry
    lives: Array
    """A number for each agent in each episode. With one agent in an env, that of the episode."""


def play(
    agent: Agent,
    pool: LocalPool,
    count: int,
    seed: int,
    max_steps: int,
    stochastic: bool = False,
    pinned: Array | None = None,
    starts: Starts = (),
    first: int = 0,
) -> Iterator[Played]:
    """Episodes `first` to `count - 1`, each with a seed of its own, on whichever env is free.

    With `pinned`, all begin as episode 0, and in each the top level keeps to one of these actions.
    With `starts`, episodes take these reset options in turn, in place of the pool's.
    """
    rng = np.random.default_rng(spawn(seed, "eval", "actions")) if stochastic else None
    carry, team, started = Carry(pool.count), pool.team, first
    episode, steps = np.full(len(pool.envs), -1), np.zeros(len(pool.envs), int)
    while True:
        if len(free := np.flatnonzero(episode < 0)[: count - started]):
            episode[free], steps[free] = np.arange(started, started + len(free)), 0
            started += len(free)
            lanes, numbers = pool.lanes_of(free), episode[free].repeat(team)
            seeds = np.array(
                [spawn(seed, "eval", int(n) * (pinned is None)) % 2**31 for n in numbers]
            )
            turns = numbers % max(len(starts), 1)
            for turn in np.unique(turns):
                pool.options = starts[turn] if starts else pool.options
                pool.reset(lanes[turns == turn], seeds[turns == turn].tolist())
            carry.reset(lanes)
            if pinned is not None:
                agent.pin(carry, lanes, pinned[numbers])
        if not len(lanes := np.flatnonzero(pool.idle & (episode >= 0).repeat(team))):
            return
        action = agent.act(*pool.current(lanes), carry, lanes, np.zeros(len(lanes), bool), rng)
        outcome = pool.step(lanes, action)
        envs = lanes // team
        steps[envs] += 1
        lives = episode[envs] * team + lanes % team
        yield Played(lanes, episode[envs], steps[envs], outcome, carry, lives)
        agent.advance(outcome.next_observation, outcome.next_goal, carry, lanes)
        episode[pool.finish(lanes[outcome.terminated | outcome.truncated]) // team] = -1
        episode[steps >= max_steps] = -1


def repertoire(agent: Agent) -> Array:
    """The top level's actions that show its options or skills, as many as a picture can hold."""
    return np.empty(0) if agent.level.link is None else agent.level.link.repertoire()[:MAX_SHOWN]


def place(agent: Agent, observation: Observation, goal: Array) -> Array:
    """Where lanes are: in the space of the top level's subgoals, or of goals, or at all."""
    if (link := agent.level.link) is not None and link.sets_places:
        observation = link.view(observation, goal)
    if observation.achieved_goal.shape[1]:
        return agent.level.drawn_space.drawn(observation.achieved_goal)
    return observation.state if observation.state.shape[1] else observation.pixels[:, :2]


class Scores(Stateful):
    """The running return, length and success of some episodes."""

    def __init__(self, count: int) -> None:
        self.table = np.tile([0.0, 0.0, np.nan, np.nan], (count, 1))

    def add(self, episodes: Array, reward: Array, success: Array) -> None:
        total, length, last, ever = self.table.T
        total[episodes] += reward
        length[episodes] += 1
        last[episodes], ever[episodes] = success, np.fmax(ever[episodes], success)

    def pop(self, episodes: Array) -> Array:
        finished = self.table[episodes]
        self.table[episodes] = [0.0, 0.0, np.nan, np.nan]
        return finished


def summarize(table: Array) -> dict[str, float]:
    """Means over agents' episodes. Success is left out if the env never reported it."""
    table = table[table[:, 1] > 0]
    names = ("return", "length", "success", "success_any")
    reported = len(names) if not np.isnan(table[:, 3]).all() else 2
    return dict(zip(names[:reported], np.nan_to_num(table).mean(0).tolist(), strict=False))

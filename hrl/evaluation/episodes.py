"""Playing whole episodes without exploration, for evaluation and for video."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hrl.agent.agent import Agent
from hrl.config.run import EvalConfig
from hrl.core.batch import Observation
from hrl.core.carry import Carry
from hrl.core.seeds import spawn
from hrl.core.spaces import Array
from hrl.envs.backends.vector import VectorBackend
from hrl.envs.layers import layers
from hrl.envs.make import Env
from hrl.envs.pool import EnvPool, EnvStep

MAX_SKILLS_SHOWN = 16
DEFAULT_LIMIT = 10_000
ResetOptions = Sequence[dict[str, Any]]


@dataclass
class Played:
    """One step of the N lanes that are still playing. Every array is [N]."""

    lanes: Array
    episodes: Array
    lengths: Array
    """The number of steps that each episode has now taken."""
    step: EnvStep
    carry: Carry
    agent_episodes: Array
    """An index for each agent in each episode. With one agent per env it equals `episodes`."""

    @property
    def ended(self) -> Array:
        return self.step.batch.cut


def episode_limit(config: EvalConfig, env: Env) -> int:
    """Return `eval.max_steps`, or by default a limit that cuts no episode that `env` declares."""
    limits = [DEFAULT_LIMIT]
    for layer, name in itertools.product(layers(env), ("_max_episode_steps", "max_episode_steps")):
        with contextlib.suppress(AttributeError, TypeError, ValueError, OverflowError):
            limits.append(int(getattr(layer, name)))
    return config.max_steps or max(limits)


def play(
    agent: Agent,
    pool: EnvPool,
    count: int,
    seed: int,
    max_steps: int,
    stochastic: bool = False,
    pinned: Array | None = None,
    options: ResetOptions = (),
    first: int = 0,
) -> Iterator[Played]:
    """Play episodes `first` to `count - 1`, each with its own seed, on whichever env is free.

    With `pinned`, [count, ...], every episode starts like episode 0, and the top level repeats that
    episode's action. With `options`, episodes take these reset options in turn.
    """
    rng = np.random.default_rng(spawn(seed, "eval", "actions")) if stochastic else None
    carry, team, started = Carry(pool.count), pool.team, first
    episode, steps = np.full(pool.count // team, -1), np.zeros(pool.count // team, int)
    while True:
        if len(free := np.flatnonzero(episode < 0)[: count - started]):
            episode[free], steps[free] = np.arange(started, started + len(free)), 0
            started += len(free)
            lanes, numbers = pool.lanes_of(free), episode[free].repeat(team)
            seeds = np.array([*_seeds(seed, numbers if pinned is None else 0 * numbers)])
            turns = numbers % max(len(options), 1)
            for turn in np.unique(turns):
                pool.options = options[turn] if options else pool.options
                pool.reset(lanes[turns == turn], seeds[turns == turn].tolist())
            carry.reset(lanes)
            if pinned is not None:
                agent.pin(carry, lanes, pinned[numbers])
        if not len(lanes := np.flatnonzero(pool.idle & (episode >= 0).repeat(team))):
            return
        step, envs = _step(agent, pool, carry, lanes, rng), lanes // team
        steps[envs] += 1
        own = episode[envs] * team + lanes % team
        yield Played(lanes, episode[envs], steps[envs], step, carry, own)
        _advance(agent, pool, carry, step)
        episode[pool.finish(lanes[step.batch.cut]) // team] = -1
        episode[steps >= max_steps] = -1


def play_vector(
    agent: Agent,
    pool: EnvPool,
    count: int,
    seed: int,
    max_steps: int,
    stochastic: bool,
    options: ResetOptions,
) -> Iterator[Played]:
    """Play `count` episodes in a `VectorEnv`, in rounds of one episode for each of its envs.

    Episode i is played in env `i % pool.count`, and rounds take the `options` in turn. An env that
    finishes early has to keep stepping with the others, but those steps are not yielded.
    """
    assert isinstance(pool.backend, VectorBackend)
    rng = np.random.default_rng(spawn(seed, "eval", "actions")) if stochastic else None
    every = np.arange(pool.count)
    for turn, episodes in enumerate(np.arange(count).reshape(-1, pool.count)):
        pool.options = options[turn % len(options)]
        pool.backend.cancel_autoresets()
        pool.reset(every, _seeds(seed, episodes))
        carry, playing = Carry(pool.count), np.ones(pool.count, bool)
        carry.reset(every)
        for length in range(1, max_steps + 1):
            step = _step(agent, pool, carry, lanes := np.flatnonzero(pool.idle), rng)
            scored = step if playing.all() else step.select(np.flatnonzero(playing[lanes]))
            own = episodes[playing]
            yield Played(scored.lanes, own, np.full(len(own), length), scored, carry, own)
            _advance(agent, pool, carry, step)
            playing[ended := lanes[step.batch.cut]] = False
            if not playing.any():
                break
            if len(ended):
                pool.reset(ended, _seeds(seed, episodes[ended]))
                carry.reset(ended)


def repertoire(agent: Agent) -> Array:
    """Return top-level actions that show the options or skills, as many as fit in a picture."""
    link = agent.level.link
    return np.empty(0) if link is None else link.repertoire()[:MAX_SKILLS_SHOWN]


def position(agent: Agent, observation: Observation, goal: Array) -> Array:
    """Return a point to draw for each row: in subgoal space, else goal space, else the state."""
    if (link := agent.level.link) is not None and link.sets_places:
        observation = link.view(observation, goal)
    if observation.achieved_goal.shape[1]:
        return agent.level.drawn_space.drawn(observation.achieved_goal)
    return observation.state if observation.state.shape[1] else observation.pixels[:, :2]


def _seeds(seed: int, episodes: Array) -> Iterator[int]:
    return (spawn(seed, "eval", int(episode)) % 2**31 for episode in episodes)


def _step(agent: Agent, pool: EnvPool, carry: Carry, lanes: Array, rng: Any) -> EnvStep:
    actions = agent.act(pool.observation, pool.goal, carry, pool.mask(lanes), False, rng)
    return pool.step(lanes, actions[lanes])


def _advance(agent: Agent, pool: EnvPool, carry: Carry, step: EnvStep) -> None:
    agent.advance(pool.observation, pool.goal, carry, marked := pool.mask(step.lanes), ~marked)

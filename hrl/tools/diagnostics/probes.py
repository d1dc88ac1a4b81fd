"""Querying a level's actions and values without changing its state."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch

from hrl.agent.agent import Agent
from hrl.core.batch import Observation
from hrl.core.carry import Carry
from hrl.core.device import working_on
from hrl.core.spaces import Array
from hrl.modules.learners.base import ActionValuer
from hrl.modules.rewards.shaping import DistanceTerm
from hrl.roles import Valuer


@contextlib.contextmanager
def undisturbed(agent: Agent) -> Iterator[None]:
    """Turn gradients off, and afterwards restore every module's and every global random stream."""
    streams = [(x, x.rng.bit_generator.state, x.generator.get_state()) for x in agent.modules()]
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        with working_on(agent.level.device), torch.no_grad():
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
        for module, rng, generator in streams:
            module.rng.bit_generator.state = rng
            if not torch.equal(module.generator.get_state(), generator):
                module.generator.set_state(generator)


def decide(agent: Agent, observation: Observation, goal: Array) -> tuple[Array, Array | None]:
    """A level's best actions for N rows, as at the start of an episode or a command.

    Returns the actions, in [-1, 1] or as indices, and above a link the commands that they give.
    """
    carry, age = Carry(len(goal)), np.zeros(len(goal), np.int64)
    agent.actor.exploit(
        observation, goal, None if agent.level.path == "agent" else age, carry, age == 0, None
    )
    held = carry.groups[agent.actor.decided]
    return held["action"], held.get("command")


def has_values(agent: Agent) -> bool:
    return isinstance(agent.level.get("learner"), Valuer | ActionValuer)


def learned_values(agent: Agent, observation: Observation, goal: Array) -> Array:
    """The value that a level's learner gives each of N rows under its best action, [N]."""
    learner, inputs = agent.level.get("learner"), agent.level.inputs(observation, goal)
    if isinstance(learner, Valuer):
        return learner.value(inputs).cpu().numpy()
    action = inputs.new_tensor(decide(agent, observation, goal)[0])
    return learner.action_value(inputs, action[None])[0].cpu().numpy()


def potentials(agent: Agent, observation: Observation, goal: Array) -> Array:
    """The part of each value that `distance-term` supplies, and the critic does not learn, [N]."""
    terms = (x for x in agent.level.listed("stages") if isinstance(x, DistanceTerm))
    return sum((x.potential(observation, goal) for x in terms), np.zeros(len(goal), np.float32))


def values(agent: Agent, observation: Observation, goal: Array) -> Array:
    """V(s, g) of N rows, [N], in the units of the rewards that the learner sees."""
    return learned_values(agent, observation, goal) + potentials(agent, observation, goal)

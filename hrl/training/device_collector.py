"""Acting in a `VectorEnv` of tensors for a block of steps, without a copy to the host.

Observations, actions and rewards stay on the device, and the env starts its own episodes. The whole
block is then copied to the host, where training stores its steps one by one.
"""

import math
from collections import deque
from typing import Any

import optree
import torch
from gymnasium.vector import AutoresetMode

from hrl.agent.agent import Agent
from hrl.agent.loader import require_finite
from hrl.agent.recording import TOTALS
from hrl.config.run import RunConfig
from hrl.core.carry import Carry
from hrl.core.errors import InputError
from hrl.core.spaces import Array
from hrl.core.state import Service
from hrl.envs.adapters.tensors import cloned, on_host
from hrl.envs.backends.vector import VectorBackend
from hrl.envs.contract.tensors import read_tensors
from hrl.envs.pool import EnvPool

BLOCK_STEPS = 16
MAX_BYTES = 2**28
"""The most device memory that one block may use."""


class DeviceCollector(Service):
    """Takes steps before training asks for them. They are not saved, as a resume resets the env."""

    def __init__(self, config: RunConfig, agent: Agent, pool: EnvPool, envs: VectorBackend) -> None:
        self._agent, self._pool, self._envs = agent, pool, envs
        self._block_steps = config.collect.steps_ahead or BLOCK_STEPS
        self._carry = Carry(envs.count, agent.level.device)
        self._every = torch.ones(envs.count, dtype=torch.bool, device=agent.level.device)
        self._ended = ~self._every
        """The lanes whose episodes ended in the latest step."""
        self.waiting = deque[tuple[Any, Any]]()
        """The carry after each step that is not stored yet, and the env's result."""

    def next(self, carry: Carry, steps_left: int) -> Array:
        """Return the next step's actions, with its decisions in `carry` and its result queued."""
        levels = [*self._agent.levels()]
        if not self.waiting:
            wanted = min(steps_left, *(x.trainer.until_rollout(x.steps) for x in levels))
            self.waiting += on_host(self._collect(math.ceil(wanted / self._envs.count)))
        groups, self._envs.prefetched = self.waiting.popleft()
        for owner, group in groups.items():
            kept = TOTALS if owner.endswith("/decided") and owner in carry.groups else ()
            carry.put(owner, slice(None), {k: x for k, x in group.items() if k not in kept})
        for agent in levels:
            require_finite(agent.level.policy, "actions", groups[agent.actor.decided]["action"])
        return groups[levels[-1].actor.decided]["action"]

    def _collect(self, wanted: int) -> list[Any]:
        agent, envs, carry, steps, size = self._agent, self._envs, self._carry, list[Any](), 0
        *_, lowest = agent.levels()
        clock, seen = lowest.clock, self._read()
        while len(steps) < max(min(wanted, self._block_steps), 1) and size < MAX_BYTES:
            action = agent.act(*seen, carry, True, explore=True)
            with self._pool.calling_env("step"):
                result = envs.step(self._pool.contract.units.convert(action))
                ends, cuts = (torch.as_tensor(x).reshape(-1).to(self._every) for x in result[2:4])
            before, self._ended, seen = self._ended, ends | cuts, self._read()
            agent.advance(*seen, carry, True, self._ended)
            stored = {owner: group for owner, group in carry.groups.items() if "/" in owner}
            steps.append(cloned((stored, result)))
            size += sum(getattr(x, "nbytes", 0) for x in optree.tree_leaves(steps[-1]))
            # Under NEXT_STEP, the step after an episode's end only resets the env.
            carry.reset(
                self._ended | before if envs.mode == AutoresetMode.NEXT_STEP else self._ended
            )
            lowest.clock += envs.count
        lowest.clock = clock  # training counts these steps as it stores them
        return steps

    def _read(self) -> tuple[Any, Any]:
        with self._pool.calling_env("step"):
            observations = self._envs.bridge.observations
            return read_tensors(self._pool.contract, observations, {}, self._every)


def device_collector(
    config: RunConfig, agent: Agent, pool: EnvPool, notices: list[str]
) -> DeviceCollector | None:
    """Return None if each step must go through the host. On a GPU, a notice then says why."""
    envs, asked = pool.backend, config.collect.steps_ahead
    if not isinstance(envs, VectorBackend) or envs.bridge.device is None:
        why = "the env is not a VectorEnv of tensors"
    elif (why := _obstacle(config, agent, pool, envs)) is None:  # type: ignore[assignment]
        return DeviceCollector(config, agent, pool, envs)
    elif envs.bridge.device.type != "cpu":
        notices.append(f"every step of the env is copied to the host, since {why}.")
    if asked is not None:
        raise InputError(f"collect.steps_ahead can have no effect, since {why}. Remove it.")
    return None


def _obstacle(config: RunConfig, agent: Agent, pool: EnvPool, envs: VectorBackend) -> str | None:
    level, contract, task = agent.level, pool.contract, config.task
    own = torch.empty(0, device=level.device).device  # with its index
    levels = [*agent.levels()]
    steps = [x.actor.explore for x in levels] + [x.actor.end for x in levels[:-1]]
    reasons = {
        f"its tensors are on {envs.bridge.device}, and device={config.device}": (
            envs.bridge.device != own
        ),
        "it does not begin new episodes by itself": envs.takes_masks,
        "task.failure or task.ends_at_goal ends its episodes": task.failure or task.ends_at_goal,
        "task.success scores its steps": task.success,
        "its goals are not simply parts of its observations": None in contract.goal_roots,
        "its actions are masked": contract.action_mask,
        "a frozen encoder reads its observations": contract.spec.encoded,
        "frames are stacked": contract.spec.frames > 1,
        "the agent chooses its own goals": level.get("goals"),
        **{f"{x.needs_numpy} is not marked with takes_tensors": x.needs_numpy for x in steps},
        **{f"{x.level.link} has hooks": x.actor.commands.hooks for x in levels[:-1]},
    }
    return next((reason for reason, holds in reasons.items() if holds), None)

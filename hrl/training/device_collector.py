"""Acting in a `VectorEnv` of tensors for a block of steps, without a copy to the host.

Observations, actions and rewards stay on the device, and the env starts its own episodes. The whole
block is then copied to the host, where training stores its steps one by one.
"""

import math
from collections import defaultdict, deque
from typing import Any

import numpy as np
import optree
import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor

from hrl.agent.agent import Agent
from hrl.config.run import RunConfig
from hrl.core.acting import Decision
from hrl.core.arrays import cast, is_marked
from hrl.core.batch import Observation
from hrl.core.errors import InputError
from hrl.core.spaces import Layout
from hrl.core.state import Service
from hrl.envs.adapters.tensors import cloned, on_host
from hrl.envs.backends.vector import VectorBackend
from hrl.envs.pool import EnvPool
from hrl.envs.stacks import Path

BLOCK_STEPS = 16
MAX_BYTES = 2**28
"""The most device memory that one block may use."""


class DeviceCollector(Service):
    """Takes steps before training asks for them. They are not saved, as a resume resets the env."""

    def __init__(self, config: RunConfig, agent: Agent, pool: EnvPool, envs: VectorBackend) -> None:
        self._agent, self._pool, self._envs = agent, pool, envs
        self._block_steps = config.collect.steps_ahead or BLOCK_STEPS
        self._carries = defaultdict[str, dict[str, Any]](dict)
        self._ended: Tensor | bool = False
        """The lanes whose episodes ended in the latest step."""
        self.waiting = deque[tuple[Any, Any, Any]]()
        """The action, the extras and the env's result for each step that is not stored yet."""

    def next(self, steps_left: int) -> Decision:
        """Return the next step's decision for all lanes, and queue its result for the pool."""
        if not self.waiting:
            wanted = min(steps_left, self._agent.trainer.until_rollout(self._agent.steps))
            self.waiting += on_host(self._collect(math.ceil(wanted / self._envs.count)))
        action, extras, self._envs.prefetched = self.waiting.popleft()
        return Decision(action, extras)

    def _collect(self, wanted: int) -> list[Any]:
        agent, envs, steps, size = self._agent, self._envs, list[Any](), 0
        while len(steps) < max(min(wanted, self._block_steps), 1) and size < MAX_BYTES:
            clock = agent.clock + len(steps) * envs.count
            with self._pool.calling_env("step"):
                seen = self._read(envs.bridge.observations)
            decision = agent.actor.decide_on_device(*seen, self._carries, clock)
            with self._pool.calling_env("step"):
                result = envs.step(self._pool.contract.units.convert(decision.action))
                self._reset_carries(*result[2:4])
            steps.append(cloned((decision.action, decision.extras, result)))
            size += sum(getattr(x, "nbytes", 0) for x in optree.tree_leaves(steps[-1]))
        return steps

    def _read(self, tree: Any) -> tuple[Observation, Any]:
        """Flatten raw observations on the device, as `Contract.read` does on the host."""
        contract, count, device = self._pool.contract, self._envs.count, self._agent.level.device

        def packed(layout: Layout, root: Path | None = ()) -> Any:
            kind = np.dtype(layout.dtype).name
            parts = [cast(torch.zeros(count, 0, device=device), kind)]
            for leaf in layout.leaves:
                values = leaf.model_copy(update={"path": (*(root or ()), *leaf.path)}).pick(tree)
                parts.append(cast(torch.as_tensor(values, device=device), kind).reshape(count, -1))
            return torch.cat(parts, 1).detach()

        spec, mask = contract.spec, cast(packed(Layout()), "bool")
        achieved, goal = (packed(spec.goal, root) for root in contract.goal_roots)
        return Observation(packed(spec.state), packed(spec.pixels), achieved, mask), goal

    def _reset_carries(self, *flags: Any) -> None:
        """Zero the carry of the lanes whose next observation is the first of an episode."""
        device = self._agent.level.device
        ends, cuts = (torch.as_tensor(x, device=device).reshape(-1).bool() for x in flags)
        before, self._ended = self._ended, ends | cuts
        late = self._envs.mode == AutoresetMode.NEXT_STEP
        fresh = self._ended | before if late else self._ended
        for carry in self._carries.values():
            for name, x in carry.items():
                carry[name] = x.masked_fill(fresh.view(-1, *[1] * (x.ndim - 1)), 0)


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
    methods = {level.policy: level.policy.act} | {x: x.explore for x in level.listed("explore")}
    reasons = {
        f"its tensors are on {envs.bridge.device}, and device={config.device}": (
            envs.bridge.device != own
        ),
        "it does not begin new episodes by itself": envs.takes_masks,
        "task.failure or task.ends_at_goal ends its episodes": task.failure or task.ends_at_goal,
        "task.success scores its steps": task.success,
        "its goals are not simply parts of its observations": None in contract.goal_roots,
        "its actions are masked": contract.action_mask,
        "frames are stacked": contract.spec.frames > 1,
        "the agent has several levels": level.link,
        "the agent chooses its own goals": level.get("goals"),
        "the agent has a memory": level.config.network.memory,
        **{f"{x} is not marked with takes_tensors": not is_marked(f) for x, f in methods.items()},
    }
    return next((reason for reason, holds in reasons.items() if holds), None)

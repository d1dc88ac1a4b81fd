"""A Gymnasium `VectorEnv` as the back end, under any of the three autoreset modes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from hrl.core.errors import InputError
from hrl.envs.adapters.vector import info_of, lane_of
from hrl.envs.backends.base import Backend, Options, Start, Stepped, copied, stepped


class Vectored(Backend):
    """One that resets single lanes gets a seed for each episode. Any other resets itself."""

    repeats = False

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        self._env, self.count = env, env.num_envs
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._plain = isinstance(env, SyncVectorEnv | AsyncVectorEnv)
        self._actions = np.array(env.action_space.sample())
        self._over: dict[int, Start | None] = {}
        """Lanes whose episode has ended, each with the next one's start if that is known."""
        self._awaited: set[int] = set()

    def reset(self, seeds: Mapping[int, int], options: Options) -> dict[int, Start]:
        masked = self._plain or self._mode == AutoresetMode.DISABLED
        if not masked and seeds.keys() <= self._over.keys():
            known = {lane: self._over.pop(lane) for lane in seeds}
            self._awaited |= {lane for lane, start in known.items() if start is None}
            return {lane: start for lane, start in known.items() if start is not None}
        given, first = copied(options or {}), next(iter(seeds.values()))
        each: Any = [seeds.get(lane) for lane in range(self.count)]
        if len(seeds) < self.count:
            if not masked:
                raise InputError(
                    "this VectorEnv cannot reset one env, so only it can end episodes. Give it "
                    "the DISABLED autoreset mode, or drop task.failure and task.ends_at_goal."
                )
            given["reset_mask"] = np.isin(range(self.count), list(seeds))
        has_lanes = isinstance(self._env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        seed = each if has_lanes else first if len(seeds) == self.count else None
        observations, infos = self._env.reset(seed=seed, options=given or None)
        self._over, self._awaited = {}, set()
        return {lane: Start(lane_of(observations, lane), info_of(infos, lane)) for lane in seeds}

    def send(self, actions: Mapping[int, Any]) -> None:
        for lane, action in actions.items():
            self._actions[lane] = action

    def receive(self, everything: bool) -> dict[int, Stepped | Start]:
        observations, *flags, infos = self._env.step(self._actions.copy())
        arrived: dict[int, Stepped | Start] = {}
        for lane in range(self.count):
            observation, info = lane_of(observations, lane), info_of(infos, lane)
            if lane in self._awaited:  # this step was its reset, and is no transition
                arrived[lane] = Start(observation, info)
                continue
            arrived[lane] = step = stepped(observation, *(x[lane] for x in flags), info)  # type: ignore[call-arg]
            if step.terminated or step.truncated:
                at_once = self._mode == AutoresetMode.SAME_STEP
                self._over[lane] = Start(observation, info) if at_once else None
        self._awaited = set()
        return arrived

    def close(self) -> None:
        self._env.close()

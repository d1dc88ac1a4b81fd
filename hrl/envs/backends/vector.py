"""A Gymnasium `VectorEnv` as the back end, under any of the three autoreset modes."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import optree
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from hrl.core.errors import InputError
from hrl.core.spaces import Array
from hrl.envs.adapters.vector import FirstOf, declared_mode, final_key
from hrl.envs.backends.autoreset import FIX, AutoresetCheck, AutoresetError
from hrl.envs.backends.base import Backend, Options, RawResets, RawSteps
from hrl.envs.layers import SETTINGS, Address, read_settings
from hrl.envs.stacks import JoinedStack, Stack, VectorStack, copied, parts_of, required

NEXT_STEP, SAME_STEP = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP


class VectorBackend(Backend):
    """If the env can reset single lanes, each episode gets a seed. Otherwise it resets itself."""

    repeats = False

    def __init__(self, env: FirstOf, settings: Sequence[Address] = ()) -> None:
        self._env, self.bridge, self._settings = env.vector, env.bridge, settings
        self.count, self._declared = env.vector.num_envs, declared_mode(env.vector)
        self.mode = self._declared or NEXT_STEP
        is_plain = isinstance(self._env, SyncVectorEnv | AsyncVectorEnv)
        self.takes_masks = is_plain or self.mode == AutoresetMode.DISABLED
        self.prefetched: Any = None
        """The result of the next step, as NumPy arrays, if that step was taken in advance."""
        self._actions = optree.tree_map(np.array, self._env.action_space.sample())
        self._ended = np.zeros(self.count, bool)
        """The lanes whose episode the env has ended."""
        self._resetting = np.zeros(self.count, bool)
        """The lanes whose next step is their reset."""
        self._latest: tuple[Any, Any] = None, {}
        """The observations and infos of the last call."""
        self._paths = [path for path, x in parts_of(env.observation_space) if x.shape is not None]
        self._is_gymnasiums = isinstance(self._env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        self._check = AutoresetCheck(self.count)

    def reset(self, lanes: Array, seeds: Iterable[int], options: Options) -> RawResets | None:
        if not self.takes_masks and self._ended[lanes].all():
            self._ended[lanes] = False
            if self.mode == SAME_STEP:
                return self._started(lanes)
            self._resetting[lanes] = True
            return None
        given, chosen = copied(options or {}), np.isin(np.arange(self.count), lanes)
        if not chosen.all():
            if not self.takes_masks:
                raise InputError(
                    "this VectorEnv cannot reset one env, so hrl cannot end its episodes. Give it "
                    "the DISABLED autoreset mode, or drop task.failure and task.ends_at_goal."
                )
            given["reset_mask"] = chosen
        seed: Any = None
        if self._is_gymnasiums:
            by_lane = dict(zip(lanes.tolist(), seeds, strict=True))
            seed = [by_lane.get(lane) for lane in range(self.count)]
        elif chosen.all():
            seed = next(iter(seeds))
        observations, infos = self.bridge.reset(seed, given or None)
        self._latest = copied(observations), infos
        self._ended[:] = self._resetting[:] = False
        others = np.flatnonzero(~chosen)
        self._check.on_masked_reset(self._watched(others, self._stacks(others, *self._latest)[0]))
        return self._started(lanes)

    def cancel_autoresets(self) -> None:
        """Make the next `reset` of all lanes a real one, with its seeds and options."""
        self._ended[:] = False

    def send(self, lanes: Array, actions: Any) -> None:
        for kept, rows in zip(*map(optree.tree_leaves, (self._actions, actions)), strict=True):
            kept[lanes] = rows

    def step(self, actions: Any) -> tuple[Any, ...]:
        """Step the env, and leave the result on the env's device."""
        before = self._read_settings()
        *results, infos = self.bridge.step(actions)
        if before is not None:
            settings: dict[str, Any] = {SETTINGS: np.stack([before, self._read_settings()], axis=1)}
            if isinstance(infos.get("final_info"), dict):
                settings["final_info"] = infos["final_info"] | settings
            infos = {**infos, **settings}
        return *results, infos

    def receive(self, wait_for_all: bool) -> tuple[RawResets | None, RawSteps | None]:
        result = self.prefetched or self.bridge.on_host(self.step(copied(self._actions)))
        (observations, *numbers, infos), self.prefetched = result, None
        self._latest = copied(observations), infos
        if (size := np.size(numbers[0])) != self.count:
            raise InputError(
                f"the env's reward has {size} entries for {self.count} envs. Give one for each."
            )
        rewards, terminated, truncated = (np.asarray(x).reshape(self.count) for x in numbers)
        terminated, truncated = terminated.astype(bool), truncated.astype(bool)
        ended = terminated | truncated
        started, lanes = np.flatnonzero(self._resetting), np.flatnonzero(~self._resetting)
        self._resetting[:] = False
        resets = self._started(started, ended, rewards) if len(started) else None
        if not len(lanes):
            return resets, None
        self._ended[lanes] = ended[lanes]
        observations, infos = self._step_results(lanes, ended[lanes])
        for lane, observation in self._watched(lanes, observations).items():
            self._check.on_step(lane, observation, ended[lane])
        return resets, (
            lanes, observations, rewards[lanes], terminated[lanes], truncated[lanes], infos,
        )  # fmt: skip

    def close(self) -> None:
        self._env.close()

    def _read_settings(self) -> Any:
        """Return the attributes that the reward depends on, [envs, settings], or None."""
        if self._settings:
            inner = self._env.unwrapped
            envs = inner.envs if isinstance(inner, SyncVectorEnv) else [self._env]
            with contextlib.suppress(AttributeError, LookupError):  # it may be built differently
                rows = [read_settings(env, self._settings) for env in envs]
                return np.broadcast_to(rows, (self.count, len(self._settings)))
        return None

    def _step_results(self, lanes: Array, ended: Array) -> tuple[Stack, Stack]:
        """Return the observations and infos that the step led to, before any autoreset."""
        latest, infos = self._stacks(lanes, *self._latest), self._latest[1]
        if not ended.any():
            return latest
        if (key := final_key(infos)) is None:
            if self.mode == SAME_STEP:
                raise AutoresetError(
                    "this VectorEnv has the autoreset mode SAME_STEP, but an episode ended without "
                    f"its last observation in info. {FIX}"
                )
            return latest
        final = self._stacks(lanes[ended], infos[key], infos.get("final_info", infos))
        if self.mode == NEXT_STEP:  # a final observation that differs shows that it has reset
            shown = self._flat(self._stacks(lanes[ended], *self._latest)[0])
            if self._declared is None or not np.array_equal(self._flat(final[0]), shown):
                self.mode = SAME_STEP
        order = np.where(ended, len(lanes) + np.cumsum(ended) - 1, np.arange(len(lanes)))
        observations, infos = (JoinedStack(x, order) for x in zip(latest, final, strict=True))
        return observations, infos

    def _started(self, lanes: Array, ended: Any = None, rewards: Any = None) -> RawResets:
        """Return the lanes' first observations. Under NEXT_STEP they come with a step's results."""
        observations, infos = self._stacks(lanes, *self._latest)
        for lane, observation in self._watched(lanes, observations).items():
            # Many envs that declare NEXT_STEP leave a meaningless reward in the reset step.
            rewarded = rewards is not None and self._declared is None and bool(rewards[lane])
            ended_again = ended is not None and bool(ended[lane])
            self._check.on_reset(lane, observation, self.mode, ended_again, rewarded)
        return lanes, observations, infos

    def _watched(self, lanes: Array, observations: Stack) -> dict[int, Array]:
        """Return flat observations for those of the lanes that the check still needs."""
        is_trusted = self._is_gymnasiums and self.mode != SAME_STEP
        if is_trusted or self._check.is_done or not len(lanes):
            return {}
        watched = np.flatnonzero(lanes < self._check.count)
        rows = self._flat(JoinedStack([observations], watched)) if len(watched) else ()
        return dict(zip(lanes[watched].tolist(), rows, strict=True))

    def _flat(self, observations: Stack) -> Array:
        parts = [required(observations, path) for path in self._paths]
        return np.hstack([np.reshape(x, (len(observations), -1)) for x in parts], dtype=float)

    def _stacks(self, lanes: Array, observations: Any, infos: Any) -> tuple[Stack, Stack]:
        count = self.count
        return VectorStack(observations, lanes, count), VectorStack(infos, lanes, count, True)

"""The interface of a back end, and the simplest one: single envs in this process.

A lane is one env, or one agent in an env that has several. Back ends return Gymnasium's own tuples,
with a row for each lane and the lanes, [N], in front. Lanes are always in rising order.
"""

import abc
import traceback
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hrl.core.errors import InputError, RunError, describe
from hrl.core.spaces import Array
from hrl.envs.adapters.vector import final_key
from hrl.envs.layers import SETTINGS, Address, read_settings
from hrl.envs.make import Env
from hrl.envs.stacks import Listed, Misfit, Stack, copied, each_action

Options = Mapping[str, Any] | None
RawResets = tuple[Array, Stack, Stack]
"""The results of resets: (lanes, observations, infos)."""
RawSteps = tuple[Array, Stack, Array, Array, Array, Stack]
"""The results of steps: (lanes, observations, rewards, terminated, truncated, infos)."""
Results = dict[int, tuple[Any, ...]]
"""For each lane, the two values of a single env's `reset` or the five of its `step`."""


class Backend(abc.ABC):
    """Runs the envs. Values are in the env's own form, and observations are never overwritten."""

    count: int
    """The number of lanes."""
    team = 1
    """The number of neighbouring lanes that are agents of one env."""
    repeats = True
    """Whether one lane can be reset and stepped alone, which replaying an episode needs."""

    @abc.abstractmethod
    def reset(self, lanes: Array, seeds: Iterable[int], options: Options) -> RawResets | None:
        """Start episodes in these lanes. A lane that is not returned starts in a `receive`."""

    @abc.abstractmethod
    def send(self, lanes: Array, actions: Any) -> None:
        """Start a step in these lanes. `actions` is an array, or dicts and tuples of arrays."""

    @abc.abstractmethod
    def receive(self, wait_for_all: bool) -> tuple[RawResets | None, RawSteps | None]:
        """Return the episodes that have started and the steps that have finished."""

    def take_broken(self) -> Sequence[int]:
        """Return the lanes whose episodes were lost since the last call. They must be reset."""
        return ()

    @abc.abstractmethod
    def close(self) -> None: ...


class SingleEnvs(Backend):
    """A back end that calls its envs one by one. This class stacks their results."""

    @abc.abstractmethod
    def reset_each(self, seeds: Mapping[int, int], options: Options) -> Results: ...

    @abc.abstractmethod
    def send_each(self, actions: Mapping[int, Any]) -> None: ...

    @abc.abstractmethod
    def receive_each(self, wait_for_all: bool) -> Results: ...

    def reset(self, lanes: Array, seeds: Iterable[int], options: Options) -> RawResets | None:
        return _stacked(self.reset_each(dict(zip(lanes.tolist(), seeds, strict=True)), options), 2)

    def send(self, lanes: Array, actions: Any) -> None:
        self.send_each(dict(zip(lanes.tolist(), each_action(actions), strict=True)))

    def receive(self, wait_for_all: bool) -> tuple[RawResets | None, RawSteps | None]:
        results = self.receive_each(wait_for_all)
        return _stacked(results, 2), _stacked(results, 5)


class InProcess(SingleEnvs):
    """Envs in this process. Each info gets the values of `settings` before and after the step."""

    def __init__(self, envs: Sequence[Env], settings: Sequence[Address] = ()) -> None:
        self.envs, self.count, self._settings = envs, len(envs), settings
        self._sent: dict[int, Any] = {}

    def reset_each(self, seeds: Mapping[int, int], options: Options) -> Results:
        return {lane: reset_env(self.envs[lane], seed, options) for lane, seed in seeds.items()}

    def send_each(self, actions: Mapping[int, Any]) -> None:
        self._sent |= actions

    def receive_each(self, wait_for_all: bool) -> Results:
        sent, self._sent = self._sent, {}
        return {lane: self._step(self.envs[lane], action) for lane, action in sent.items()}

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _step(self, env: Env, action: Any) -> tuple[Any, ...]:
        before = read_settings(env, self._settings) if self._settings else None
        if len(result := env.step(action)) != 5:
            raise InputError(
                f"the env's step gave {len(result)} values. As in Gymnasium, return "
                "(observation, reward, terminated, truncated, info)."
            )
        step = stepped(*result)
        if self._settings:
            return *step[:4], {**step[4], SETTINGS: [before, read_settings(env, self._settings)]}
        return step


def stepped(
    observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
    """Check and copy the five values that one env's `step` returned."""
    if type(info) is not dict and not isinstance(info, Mapping):
        raise InputError(f"the env's step gave {info!r:.40} as its info. Return a dict.")
    if (terminated or truncated) and (key := final_key(info)):  # the env has reset itself
        observation, info = info[key], info.get("final_info", info)
    if type(reward) is not float:
        if (array := np.asarray(reward)).size != 1:
            raise InputError(
                f"the env's reward has {array.size} entries, but it must be one number. Combine "
                "them in a wrapper, for example as a weighted sum."
            )
        reward = array.item()
    return (
        copied(observation),
        reward,
        bool(terminated),
        bool(truncated),
        copied(info) if info else {},
    )


def reset_env(env: Env, seed: int, options: Options) -> tuple[Any, Mapping[str, Any]]:
    """Reset one env, and return its checked and copied (observation, info)."""
    try:
        result = env.reset(seed=seed, options=copied(options) if options else None)
    except Exception as error:
        if not options and not isinstance(error, TypeError):
            raise
        given = f"the options {dict(options)}" if options else "a seed and options"
        raise InputError(f"the env's reset failed when given {given}: {error!r}.") from error
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise InputError("the env's reset must return (observation, info), as in Gymnasium.")
    return copied(result[0]), result[1]


def cause_of(error: BaseException, method: str) -> str:
    """Say in one sentence what went wrong in an env's `reset` or `step`."""
    if isinstance(error, InputError | RunError):
        return str(error)
    if isinstance(error, Misfit):
        return f"after a {method}, {error}. It must match the env's observation_space."
    last = traceback.extract_tb(error.__traceback__)[-1]
    exited = isinstance(error, SystemExit)
    did = f"called sys.exit({error})" if exited else f"raised {describe(error)}"
    return f"the env's {method} {did} ({Path(last.filename).name}, line {last.lineno})."


def _stacked(results: Results, length: int) -> Any:
    """Stack the results with `length` values into `RawResets` or `RawSteps`, or return None."""
    if not (lanes := sorted([lane for lane, x in results.items() if len(x) == length])):
        return None
    observations, *numbers, infos = zip(*map(results.get, lanes), strict=True)
    return np.array(lanes), Listed(observations), *map(np.array, numbers), Listed(infos)

"""The interface of a back end, and the simplest one: single envs in this process."""

import abc
import traceback
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hrl.core.errors import InputError, RunError, describe
from hrl.core.spaces import Array
from hrl.envs.layers import SETTINGS, Address, read_settings
from hrl.envs.make import Env
from hrl.envs.stacks import Listed, Misfit, Stack, each_action
from hrl.envs.stacks import copied as copied

Options = Mapping[str, Any] | None


class Start(NamedTuple):
    """What one env's `reset` gave."""

    observation: Any
    info: Mapping[str, Any]


class Stepped(NamedTuple):
    """What one env's `step` gave."""

    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]


class Starts(NamedTuple):
    """The first observations of N episodes, by rising lane."""

    lanes: Array
    observations: Stack
    infos: Stack


class Steps(NamedTuple):
    """One step in each of N lanes, by rising lane. Every array is [N]."""

    lanes: Array
    observations: Stack
    rewards: Array
    terminated: Array
    truncated: Array
    infos: Stack


class Backend(abc.ABC):
    """Runs the envs. A lane is one env, or one agent in an env of several.

    Values are in the env's own form, and observations are never written to again.
    """

    count: int
    team = 1
    """How many lanes, side by side, are the agents of one env."""
    repeats = True
    """Whether one lane can be reset and stepped alone, so as to play its episode again."""

    @abc.abstractmethod
    def reset(self, lanes: Array, seeds: Iterable[int], options: Options) -> Starts | None:
        """Begin episodes in these lanes. Any that is left out begins in a later `receive`."""

    @abc.abstractmethod
    def send(self, lanes: Array, actions: Any) -> None:
        """Start a step in these lanes. `actions` is an array, or dicts and tuples of arrays."""

    @abc.abstractmethod
    def receive(self, everything: bool) -> tuple[Starts | None, Steps | None]:
        """The results of those steps: of all, or of as many as this back end waits for."""

    def take_broken(self) -> Sequence[int]:
        """The lanes whose episodes were lost since the last call. They must be reset."""
        return ()

    @abc.abstractmethod
    def close(self) -> None: ...


class SingleEnvs(Backend):
    """A back end whose envs are called one by one. This class stacks their results."""

    @abc.abstractmethod
    def reset_each(self, seeds: Mapping[int, int], options: Options) -> Mapping[int, Start]: ...

    @abc.abstractmethod
    def send_each(self, actions: Mapping[int, Any]) -> None: ...

    @abc.abstractmethod
    def receive_each(self, everything: bool) -> Mapping[int, Stepped | Start]: ...

    def reset(self, lanes: Array, seeds: Iterable[int], options: Options) -> Starts | None:
        return _starts(self.reset_each(dict(zip(lanes.tolist(), seeds, strict=True)), options))

    def send(self, lanes: Array, actions: Any) -> None:
        self.send_each(dict(zip(lanes.tolist(), each_action(actions), strict=True)))

    def receive(self, everything: bool) -> tuple[Starts | None, Steps | None]:
        arrived = self.receive_each(everything)
        starts = _starts({lane: x for lane, x in arrived.items() if isinstance(x, Start)})
        if not (lanes := sorted(lane for lane, x in arrived.items() if isinstance(x, Stepped))):
            return starts, None
        seen, rewards, ends, cuts, infos = zip(*[arrived[lane] for lane in lanes], strict=True)
        flags = np.array(rewards), np.array(ends), np.array(cuts)
        return starts, Steps(np.array(lanes), Listed(seen), *flags, Listed(infos))


class InProcess(SingleEnvs):
    """Envs in this process. Each step's info also gets the env's values of `settings`."""

    def __init__(self, envs: Sequence[Env], settings: Sequence[Address] = ()) -> None:
        self.envs, self.count, self._settings = envs, len(envs), settings
        self._sent: dict[int, Any] = {}

    def reset_each(self, seeds: Mapping[int, int], options: Options) -> dict[int, Start]:
        return {lane: reset_env(self.envs[lane], seed, options) for lane, seed in seeds.items()}

    def send_each(self, actions: Mapping[int, Any]) -> None:
        self._sent |= actions

    def receive_each(self, everything: bool) -> dict[int, Stepped]:
        sent, self._sent = self._sent, {}
        return {lane: self._step(self.envs[lane], action) for lane, action in sent.items()}

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _step(self, env: Env, action: Any) -> Stepped:
        before = read_settings(env, self._settings) if self._settings else None
        if len(results := env.step(action)) != 5:
            raise InputError(
                f"the env's step gave {len(results)} values. As in Gymnasium, return "
                "(observation, reward, terminated, truncated, info)."
            )
        step = stepped(*results)
        if self._settings:
            settings = [before, read_settings(env, self._settings)]
            return step._replace(info={**step.info, SETTINGS: settings})
        return step


def stepped(observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> Stepped:
    """Check and copy what an env's `step` returned."""
    if type(info) is not dict and not isinstance(info, Mapping):
        raise InputError(f"the env's step gave {info!r:.40} as its info. Return a dict.")
    if "final_obs" in info:  # the env has reset itself within this step
        observation, info = info["final_obs"], info.get("final_info", info)
    if type(reward) is not float:
        if (paid := np.asarray(reward)).size != 1:
            raise InputError(
                f"the env's reward has {paid.size} entries, and a value can only be learned for "
                "one number. Weigh and sum them in a wrapper."
            )
        reward = paid.item()
    return Stepped(copied(observation), reward, bool(terminated), bool(truncated), info)


def reset_env(env: Env, seed: int, options: Options) -> Start:
    """Reset one env, and check and copy what it returned."""
    try:
        result = env.reset(seed=seed, options=copied(options) if options else None)
    except Exception as error:
        if not options and not isinstance(error, TypeError):
            raise
        given = f"the options {dict(options)}" if options else "a seed and options"
        raise InputError(f"the env's reset failed when given {given}: {error!r}.") from error
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise InputError("the env's reset must return (observation, info), as in Gymnasium.")
    return Start(copied(result[0]), result[1])


def cause_of(error: BaseException, during: str) -> str:
    """What went wrong in an env's `reset` or `step`, as a sentence."""
    if isinstance(error, InputError | RunError):
        return str(error)
    if isinstance(error, Misfit):
        return f"after a {during}, {error}. It must keep to the env's observation_space."
    last = traceback.extract_tb(error.__traceback__)[-1]
    exited = isinstance(error, SystemExit)
    did = f"called sys.exit({error})" if exited else f"raised {describe(error)}"
    return f"the env's {during} {did} ({Path(last.filename).name}, line {last.lineno})."


def _starts(each: Mapping[int, Start]) -> Starts | None:
    if not (lanes := sorted(each)):
        return None
    observations, infos = zip(*[each[lane] for lane in lanes], strict=True)
    return Starts(np.array(lanes), Listed(observations), Listed(infos))

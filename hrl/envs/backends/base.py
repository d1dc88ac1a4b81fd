"""The interface of a back end, and the simplest one: envs in this process."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hrl.core.errors import InputError
from hrl.envs.make import Env

Options = Mapping[str, Any] | None


class Start(NamedTuple):
    observation: Any
    info: Mapping[str, Any]


class Stepped(NamedTuple):
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]


class Backend(abc.ABC):
    """Envs by lane, in their own values. What it returns is never written to again."""

    count: int
    team = 1
    """How many lanes, side by side, are the agents of one env."""
    repeats = True
    """Whether one lane can be reset and stepped alone, so as to play its episode again."""

    @abc.abstractmethod
    def reset(self, seeds: Mapping[int, int], options: Options) -> dict[int, Start]:
        """Begin episodes in these lanes. Any that is left out begins in a later `receive`."""

    @abc.abstractmethod
    def send(self, actions: Mapping[int, Any]) -> None:
        """Start a step in these lanes."""

    @abc.abstractmethod
    def receive(self, everything: bool) -> Mapping[int, Stepped | Start]:
        """What has come of those steps: of all, or of as many as this back end waits for."""

    def take_broken(self) -> Sequence[int]:
        """The lanes whose episodes were lost since the last call. They must be reset."""
        return ()

    @abc.abstractmethod
    def close(self) -> None: ...


class InProcess(Backend):
    def __init__(self, envs: Sequence[Env]) -> None:
        self.envs, self.count = envs, len(envs)
        self._sent: dict[int, Any] = {}

    def reset(self, seeds: Mapping[int, int], options: Options) -> dict[int, Start]:
        return {lane: reset_env(self.envs[lane], seed, options) for lane, seed in seeds.items()}

    def send(self, actions: Mapping[int, Any]) -> None:
        self._sent |= actions

    def receive(self, everything: bool) -> dict[int, Stepped]:
        sent, self._sent = self._sent, {}
        return {lane: stepped(*self.envs[lane].step(action)) for lane, action in sent.items()}

    def close(self) -> None:
        for env in self.envs:
            env.close()


def stepped(observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> Stepped:
    if "final_obs" in info:  # the env has reset itself within this step
        observation, info = info["final_obs"], info.get("final_info", info)
    if (paid := np.asarray(reward)).size != 1:
        raise InputError(
            f"the env's reward has {paid.size} entries, and a value can only be learned for "
            "one number. Weigh and sum them in a wrapper."
        )
    return Stepped(copied(observation), paid.item(), bool(terminated), bool(truncated), info)


def reset_env(env: Env, seed: int, options: Options) -> Start:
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


def copied(value: Any) -> Any:
    """Some envs hand out the same arrays on every step."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, Mapping):
        return {key: copied(item) for key, item in value.items()}
    if type(value) is tuple:
        return tuple(copied(item) for item in value)
    return value

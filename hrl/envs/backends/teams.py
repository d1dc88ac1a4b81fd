"""Envs of several agents in this process, with a lane for each agent."""

from collections.abc import Mapping, Sequence
from typing import Any

from hrl.core.errors import InputError
from hrl.envs.adapters.team import Team
from hrl.envs.backends.base import (
    InProcess,
    Options,
    SingleEnvs,
    Start,
    Stepped,
    copied,
    reset_env,
    stepped,
)
from hrl.envs.layers import Address
from hrl.envs.make import Env


class Teams(SingleEnvs):
    """An env's lanes are reset together. An agent that joins later begins in a later `receive`."""

    def __init__(self, envs: Sequence[Team]) -> None:
        self.envs, self.team = envs, len(envs[0].members)
        self.count = len(envs) * self.team
        self._sent: dict[int, Any] = {}

    def reset_each(self, seeds: Mapping[int, int], options: Options) -> dict[int, Start]:
        starts: dict[int, Start] = {}
        for index, env in enumerate(self.envs):
            if (seed := seeds.get(index * self.team)) is not None:
                reset_env(env, seed, options)
                starts |= self._starts(index, env.parallel.agents, *env.first_seen)
        return starts

    def send_each(self, actions: Mapping[int, Any]) -> None:
        self._sent |= actions

    def receive_each(self, everything: bool) -> dict[int, Stepped | Start]:
        sent, self._sent = self._sent, {}
        arrived: dict[int, Stepped | Start] = {}
        for index, env in enumerate(self.envs):
            lanes = {name: x for name, x in self._lanes(index).items() if x in sent}
            if not lanes:
                continue
            *results, infos = env.parallel.step({name: sent[x] for name, x in lanes.items()})
            for name, lane in lanes.items():
                if any(name not in each for each in results):
                    raise InputError(
                        f"the env's step left out {name!r}, who had acted. Give each such agent an "
                        "observation, a reward and both flags, on its last step too."
                    )
                observation, reward, terminated, truncated = (each[name] for each in results)
                gone = truncated or (not terminated and name not in env.parallel.agents)
                arrived[lane] = stepped(observation, reward, terminated, gone, infos.get(name, {}))
            joined = [name for name in env.parallel.agents if name not in lanes]
            arrived |= self._starts(index, joined, results[0], infos)
        return arrived

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _lanes(self, index: int) -> dict[Any, int]:
        return {name: index * self.team + i for i, name in enumerate(self.envs[index].members)}

    def _starts(self, index: int, names: list[Any], seen: Any, infos: Any) -> dict[int, Start]:
        lanes = self._lanes(index)
        return {lanes[name]: Start(copied(seen[name]), infos.get(name, {})) for name in names}


def in_process(envs: list[Env], settings: Sequence[Address] = ()) -> InProcess | Teams:
    teams = [env for env in envs if isinstance(env, Team)]
    return Teams(teams) if teams else InProcess(envs, settings)

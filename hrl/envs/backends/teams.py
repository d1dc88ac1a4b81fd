"""PettingZoo envs in this process, with a lane for each agent."""

from collections.abc import Mapping, Sequence
from typing import Any

from hrl.core.errors import InputError
from hrl.envs.adapters.team import Team
from hrl.envs.backends.base import InProcess, Options, Results, reset_env, stepped
from hrl.envs.layers import Address
from hrl.envs.make import Env
from hrl.envs.stacks import copied


class Teams(InProcess):
    """Resets an env's lanes together. An agent that joins later starts in a later `receive`."""

    envs: Sequence[Team]

    def __init__(self, envs: Sequence[Team]) -> None:
        super().__init__(envs)
        self.team = len(envs[0].members)
        self.count *= self.team

    def reset_each(self, seeds: Mapping[int, int], options: Options) -> Results:
        starts: Results = {}
        for index, env in enumerate(self.envs):
            if (seed := seeds.get(index * self.team)) is not None:
                reset_env(env, seed, options)
                starts |= self._starts(index, env.parallel.agents, *env.reset_result)
        return starts

    def receive_each(self, wait_for_all: bool) -> Results:
        sent, self._sent = self._sent, {}
        arrived: Results = {}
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

    def _lanes(self, index: int) -> dict[Any, int]:
        return {name: index * self.team + i for i, name in enumerate(self.envs[index].members)}

    def _starts(self, index: int, names: list[Any], observations: Any, infos: Any) -> Results:
        lanes = self._lanes(index)
        return {lanes[name]: (copied(observations[name]), infos.get(name, {})) for name in names}


def in_process(envs: list[Env], settings: Sequence[Address] = ()) -> InProcess:
    teams = [env for env in envs if isinstance(env, Team)]
    return Teams(teams) if teams else InProcess(envs, settings)

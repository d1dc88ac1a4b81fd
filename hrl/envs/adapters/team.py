"""An adapter for PettingZoo's parallel envs, whose agents all share one policy."""

from typing import Any

import gymnasium

from hrl.core.errors import InputError


class Team(gymnasium.Env[Any, Any]):
    """Looks like the first agent's env, for probing. `backends.teams` steps all the agents."""

    def __init__(self, parallel: Any) -> None:
        self.parallel, self.members = parallel, list(parallel.possible_agents)
        self.metadata = dict(parallel.metadata)
        self.render_mode = getattr(parallel, "render_mode", None)
        for kind in ("observation_space", "action_space"):
            first, *others = map(getattr(parallel, kind), self.members)
            for member, space in zip(self.members[1:], others, strict=True):
                if space != first:
                    raise InputError(
                        f"one policy needs one {kind}, but {self.members[0]} has {first} and "
                        f"{member} has {space}. Pad them to one in the function that makes the env."
                    )
            setattr(self, kind, first)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.reset_result = observations, infos = self.parallel.reset(seed=seed, options=options)
        first = self.parallel.agents[0]
        return observations[first], infos.get(first, {})

    def render(self) -> Any:
        return self.parallel.render()

    def close(self) -> None:
        self.parallel.close()


def as_team(env: Any, name: str) -> Team | None:
    """Wrap a PettingZoo env, or return None. Classes are matched by name to avoid the import."""
    kinds = {cls.__name__ for cls in type(env).__mro__ if cls.__module__.startswith("pettingzoo")}
    if "AECEnv" in kinds:
        raise InputError(f"{name} has its agents take turns. Name its `parallel_env` instead.")
    return Team(env) if "ParallelEnv" in kinds else None


def team_size(env: gymnasium.Env[Any, Any]) -> int:
    return len(env.members) if isinstance(env, Team) else 1

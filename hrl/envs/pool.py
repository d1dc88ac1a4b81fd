"""Several envs in this process, stepped together and reset by hand."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hrl.core.batch import Observation
from hrl.core.errors import InputError, RunError
from hrl.core.spaces import Array
from hrl.envs.contract import Contract
from hrl.envs.make import Env


@dataclass
class Outcome:
    """One step of some envs. Lists hold the env's own values, arrays the agent's."""

    observation: Observation
    goal: Array
    next_observation: Observation
    next_goal: Array
    reward: Array
    terminated: Array
    truncated: Array
    raw_observations: list[Any]
    raw_actions: Array
    raw_next_observations: list[Any]
    infos: list[Mapping[str, Any]]


class EnvPool:
    """Every reset is seeded and every action kept, so that an episode can be played again."""

    def __init__(
        self,
        make: Callable[[], Env],
        count: int,
        contract: Contract,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.envs = [make() for _ in range(count)]
        self.contract = contract
        self.options = options
        self._seeds = [0] * count
        self._actions: list[list[Array]] = [[] for _ in range(count)]
        self._raw: list[Any] = [None] * count
        self._observation = Observation.zeros(contract.spec, count)
        self._goal = np.zeros_like(self._observation.achieved_goal)

    def current(self, lanes: Array) -> tuple[Observation, Array]:
        return self._observation[lanes], self._goal[lanes]

    def reset(self, lanes: Array, seeds: Sequence[int]) -> None:
        infos = []
        for lane, seed in zip(lanes, seeds, strict=True):
            self._seeds[lane], self._actions[lane] = seed % 2**31, []
            raw, info = reset_env(self.envs[lane], self._seeds[lane], self.options)
            self._raw[lane] = _copy(raw)
            infos.append(info)
        self._show(lanes, infos, None)

    def step(self, lanes: Array, actions: Array) -> Outcome:
        observation, goal = self.current(lanes)
        before = [self._raw[lane] for lane in lanes]
        raw_actions = self.contract.units.convert(actions)
        results = []
        for lane, action, raw_action in zip(lanes, actions, raw_actions, strict=True):
            self._actions[lane].append(action)
            sent = raw_action.copy() if raw_action.ndim else raw_action.item()
            raw, reward, terminated, truncated, info = self.envs[lane].step(sent)
            if "final_obs" in info:  # the env has reset itself within this step
                raw, info = info["final_obs"], info.get("final_info", info)
            if np.size(reward) != 1:
                raise InputError("the env's reward must be one number. Sum it in a wrapper.")
            self._raw[lane] = _copy(raw)
            results.append((np.asarray(reward).item(), bool(terminated), bool(truncated), info))
        rewards, ends, cuts, infos = zip(*results, strict=True)
        if not np.isfinite(rewards).all():
            raise RunError("the env gave NaN or infinity as a reward.")
        next_observation, next_goal = self._show(lanes, infos, goal)
        after = [self._raw[lane] for lane in lanes]
        return Outcome(
            observation, goal, next_observation, next_goal, np.array(rewards, np.float64),
            np.array(ends), np.array(cuts), before, raw_actions, after, list(infos),
        )  # fmt: skip

    def state_dict(self) -> dict[str, Any]:
        actions = [np.array(taken) for taken in self._actions]
        return {"seeds": self._seeds, "actions": actions, "seen": self._seen()}

    def replay_episodes(self, state: dict[str, Any]) -> Array:
        """Play every env back to where `state` was taken. Returns the lanes that differ there."""
        lanes = np.arange(len(self.envs))
        self.reset(lanes, state["seeds"])
        same = np.ones(len(lanes), bool)
        for lane, actions in enumerate(state["actions"]):
            for action in actions:
                outcome = self.step(lanes[lane : lane + 1], action[None])
                if outcome.terminated[0] or outcome.truncated[0]:
                    same[lane] = False
                    break
        for now, then in zip(self._seen(), state["seen"], strict=True):
            same &= (now == then).all(1)
        return lanes[~same]

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _seen(self) -> list[Array]:
        return [*vars(self._observation).values(), self._goal]

    def _show(
        self, lanes: Array, infos: Sequence[Mapping[str, Any]], last_goal: Array | None
    ) -> tuple[Observation, Array]:
        observation, goal = self.contract.read([self._raw[x] for x in lanes], infos, last_goal)
        for kept, new in zip(self._seen(), [*vars(observation).values(), goal], strict=True):
            if not np.isfinite(new).all():
                raise RunError("the env gave NaN or infinity in an observation.")
            kept[lanes] = new
        return observation, goal


def reset_env(env: Env, seed: int, options: Mapping[str, Any] | None) -> tuple[Any, Any]:
    try:
        result = env.reset(seed=seed, options=_copy(options) if options else None)
    except Exception as error:
        if not options and not isinstance(error, TypeError):
            raise
        given = f"the options {dict(options)}" if options else "a seed and options"
        raise InputError(f"the env's reset failed when given {given}: {error!r}.") from error
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise InputError("the env's reset must return (observation, info), as in Gymnasium.")
    return result


def _copy(value: Any) -> Any:
    """Some envs hand out the same arrays on every step."""
    if isinstance(value, Mapping):
        return {key: _copy(item) for key, item in value.items()}
    return value.copy() if isinstance(value, np.ndarray) else value

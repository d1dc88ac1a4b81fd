"""The envs of a back end, in the agent's flat values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hrl.core.batch import Observation
from hrl.core.errors import RunError
from hrl.core.spaces import Array
from hrl.envs.backends.base import Backend, Options, Start, Stepped
from hrl.envs.backends.teams import in_process
from hrl.envs.contract.translation import Contract
from hrl.envs.make import Env


@dataclass
class Outcome:
    """One step of some envs. Lists hold the env's own values, arrays the agent's."""

    lanes: Array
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

    def __init__(self, backend: Backend, contract: Contract, options: Options = None) -> None:
        self.backend, self.contract, self.options = backend, contract, options
        self.count = count = backend.count
        self.team = backend.team
        self.idle = np.zeros(count, bool)
        """The lanes that wait for an action."""
        self.in_flight: dict[int, Array] = {}
        """The env action of each lane whose step is under way."""
        self._seeds = [0] * count
        self._actions: list[list[Array]] = [[] for _ in range(count)]
        self._raw: list[Any] = [None] * count
        self._observation = Observation.zeros(contract.spec, count)
        self._goal = np.zeros_like(self._observation.achieved_goal)

    def current(self, lanes: Array) -> tuple[Observation, Array]:
        return self._observation[lanes], self._goal[lanes]

    def reset(self, lanes: Array, seeds: Sequence[int]) -> None:
        for lane, seed in zip(lanes.tolist(), seeds, strict=True):
            self._seeds[lane], self._actions[lane] = seed % 2**31, []
        self.idle[lanes] = False
        self._begin(self.backend.reset({x: self._seeds[x] for x in lanes.tolist()}, self.options))

    def send(self, lanes: Array, actions: Array) -> None:
        sent = {}
        raw_actions = self.contract.units.convert(actions)
        for lane, action, raw in zip(lanes.tolist(), actions, raw_actions, strict=True):
            self._actions[lane].append(action)
            self.in_flight[lane], sent[lane] = raw, raw.copy() if raw.ndim else raw.item()
        self.idle[lanes] = False
        self.backend.send(sent)

    def receive(self, everything: bool) -> Outcome | None:
        """The steps that have arrived, if any have."""
        arrived = sorted(self.backend.receive(everything).items())
        self._begin({lane: x for lane, x in arrived if isinstance(x, Start)})
        if not (steps := {lane: x for lane, x in arrived if isinstance(x, Stepped)}):
            return None
        lanes = np.array(list(steps))
        (observation, goal), before = self.current(lanes), [self._raw[lane] for lane in steps]
        after, rewards, ends, cuts, infos = zip(*steps.values(), strict=True)
        if not np.isfinite(rewards).all():
            raise RunError("the env gave NaN or infinity as a reward.")
        raw_actions = np.array([self.in_flight.pop(lane) for lane in steps])
        return Outcome(
            lanes, observation, goal, *self._show(lanes, after, infos, (observation, goal)),
            np.array(rewards, np.float64), np.array(ends), np.array(cuts),
            before, raw_actions, list(after), list(infos),
        )  # fmt: skip

    def finish(self, lanes: Array) -> Array:
        """These lanes' episodes are over. Returns all lanes of the envs that have no agent left."""
        self.idle[lanes] = False
        envs = np.unique(lanes // self.team)
        return self.lanes_of(envs[~self.idle.reshape(-1, self.team)[envs].any(1)])

    def lanes_of(self, envs: Array) -> Array:
        return (envs[:, None] * self.team + np.arange(self.team)).ravel()

    def take_broken(self) -> Array:
        """The lanes whose worker was lost since the last call. They must be reset."""
        broken = self.backend.take_broken()
        for lane in broken:
            self.in_flight.pop(lane, None)
        return np.array(broken, int)

    def state_dict(self) -> dict[str, Any]:
        actions = [np.array(taken) for taken in self._actions]
        return {"seeds": self._seeds, "actions": actions, "seen": self._seen(), "idle": self.idle}

    def replay_episodes(self, state: dict[str, Any]) -> Array:
        """Play every env back to where `state` was taken. Returns the lanes that differ there."""
        every, lengths = np.arange(self.count), np.array([len(x) for x in state["actions"]])
        if not self.backend.repeats:
            return every
        self.reset(every, state["seeds"])
        done = np.zeros_like(lengths)
        while len(lanes := every[self.idle & (done < lengths)]):
            if self.team > 1:  # an env steps only with all its agents
                stuck = every[self.idle & (done == lengths)] // self.team
                if not len(lanes := lanes[~np.isin(lanes // self.team, stuck)]):
                    break
            self.send(lanes, np.array([state["actions"][lane][done[lane]] for lane in lanes]))
            done[lanes] += 1
            if (outcome := self.receive(everything=True)) is not None:
                self.finish(outcome.lanes[outcome.terminated | outcome.truncated])
            self.idle[self.take_broken()] = False
        same = (done == lengths) & (self.idle == state["idle"])
        for now, then in zip(self._seen(), state["seen"], strict=True):
            same &= (now == then).all(1) | ~self.idle
            now[~self.idle] = then[~self.idle]
        return self.lanes_of(np.unique(every[~same] // self.team))

    def close(self) -> None:
        self.backend.close()

    def _seen(self) -> list[Array]:
        return [*vars(self._observation).values(), self._goal]

    def _begin(self, starts: Mapping[int, Start]) -> None:
        if starts:
            observations, infos = zip(*starts.values(), strict=True)
            self._show(np.array(list(starts)), observations, infos, None)

    def _show(
        self,
        lanes: Array,
        raw: Sequence[Any],
        infos: Sequence[Any],
        last: tuple[Observation, Array] | None,
    ) -> tuple[Observation, Array]:
        observation, goal = self.contract.read(list(raw), infos, last)
        for kept, new in zip(self._seen(), [*vars(observation).values(), goal], strict=True):
            if not new.size:
                continue
            if new.dtype.kind == "f" and not np.isfinite(new).all():
                raise RunError("the env gave NaN or infinity in an observation.")
            kept[lanes] = new
        for lane, value in zip(lanes.tolist(), raw, strict=True):
            self._raw[lane] = value
        self.idle[lanes] = True
        return observation, goal


class LocalPool(EnvPool):
    """Envs in this process, for all but training."""

    def __init__(
        self, make: Callable[[], Env], count: int, contract: Contract, options: Options = None
    ) -> None:
        super().__init__(backend := in_process([make() for _ in range(count)]), contract, options)
        self.envs = backend.envs

    def step(self, lanes: Array, actions: Array) -> Outcome:
        self.send(lanes, actions)
        outcome = self.receive(everything=True)
        assert outcome is not None
        return outcome

    def random_actions(self, lanes: Array, rng: np.random.Generator) -> Array:
        actions = self.contract.spec.actions
        return actions.random(
            len(lanes), rng, self._observation.mask[lanes] if actions.masked else None
        )

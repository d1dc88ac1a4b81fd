"""The envs of a back end, seen through the contract: flat arrays with a row for each lane."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hrl.core.batch import Observation
from hrl.core.errors import InputError, RunError
from hrl.core.spaces import Array
from hrl.envs.backends.base import Backend, Options, Starts, Steps, cause_of
from hrl.envs.backends.teams import in_process
from hrl.envs.contract.contract import Contract, Reading, successes
from hrl.envs.make import Env
from hrl.envs.stacks import Stack


@dataclass
class Outcome:
    """One step in each of N lanes. Every array has N rows."""

    lanes: Array
    observation: Observation
    goal: Array
    next_observation: Observation
    next_goal: Array
    reward: Array
    terminated: Array
    truncated: Array
    success: Array
    """1 or 0, or NaN where `info` does not say."""
    exact_goal: Array
    """`goal` before it was rounded to float32."""
    exact_achieved: Array
    """The same for `next_observation.achieved_goal`."""
    raw_actions: Array
    """In the env's units. The parts of a nested action lie side by side, as `units.pack` has it."""
    raw_observation: Callable[[int], Any]
    """This and the rest are as the env gave them."""
    raw_next_observations: Stack
    infos: Stack


class EnvPool:
    """Steps a back end's envs, and checks and flattens what they give.

    Every reset is seeded and every action kept, so that an episode can be played again. Whatever
    goes wrong in an env becomes a `RunError` that begins with `name`. A pool with no name serves
    the checks before training, so there a broken contract stays an `InputError`.
    """

    def __init__(
        self, backend: Backend, contract: Contract, options: Options = None, name: str = ""
    ) -> None:
        self.backend, self.contract, self.options, self.name = backend, contract, options, name
        self.count = count = backend.count
        self.team = backend.team
        self.idle = np.zeros(count, bool)
        """The lanes that wait for an action."""
        self._busy = np.zeros(count, bool)
        self._sent = np.zeros((count, *contract.units.shape), contract.units.dtype)
        self._seeds = [0] * count * backend.repeats
        self._actions: list[list[Array]] = [[] for _ in self._seeds]
        self._stack, self._row = np.empty(count, object), np.zeros(count, int)
        """Where each lane's latest raw observation is."""
        self._observation = Observation.zeros(contract.spec, count)
        self._goal = np.zeros_like(self._observation.achieved_goal)
        self._exact_goal = self._goal.astype(contract.exact_dtype)

    @property
    def in_flight(self) -> int:
        """How many lanes have a step under way."""
        return int(self._busy.sum())

    def current(self, lanes: Array) -> tuple[Observation, Array]:
        """The observations and the goals that these lanes show now."""
        *parts, goal = (rows.take(lanes, 0) for rows in self._seen())  # quicker than indexing
        return Observation(*parts), goal

    def reset(self, lanes: Array, seeds: Iterable[int]) -> None:
        """Begin new episodes. `seeds` is read only as far as the back end needs."""
        seeds = (seed % 2**31 for seed in seeds)
        if self.backend.repeats:
            seeds = list(seeds)
            for lane, seed in zip(lanes.tolist(), seeds, strict=True):
                self._seeds[lane], self._actions[lane] = seed, []
        self.idle[lanes] = False
        try:
            self._begin(self.backend.reset(lanes, seeds, self.options))
        except (Exception, SystemExit) as error:
            if isinstance(error, InputError) and not self._stack[lanes].any():
                raise  # the first reset: its options are wrong
            raise self._failure(error, "reset") from error

    def send(self, lanes: Array, actions: Array) -> None:
        """Start a step with the agent's actions."""
        if self.backend.repeats:
            for lane, action in zip(lanes.tolist(), actions, strict=True):
                self._actions[lane].append(action)
        raw = self.contract.units.convert(actions)
        self._sent[self._index(lanes)] = self.contract.units.pack(raw)
        self.idle[lanes], self._busy[lanes] = False, True
        self.backend.send(lanes, raw)

    def receive(self, everything: bool) -> Outcome | None:
        """The steps that have arrived, if any have."""
        try:
            starts, steps = self.backend.receive(everything)
            self._begin(starts)
            return None if steps is None else self._outcome(steps)
        except (Exception, SystemExit) as error:
            raise self._failure(error, "step") from error

    @contextlib.contextmanager
    def blaming(self, during: str) -> Iterator[None]:
        """For calls of the env that are made from outside, such as its `step`."""
        try:
            yield
        except (Exception, SystemExit) as error:
            raise self._failure(error, during) from error

    def finish(self, lanes: Array) -> Array:
        """These lanes' episodes are over. Returns all lanes of the envs that have no agent left."""
        self.idle[lanes] = False
        if self.team == 1:
            return lanes
        envs = np.unique(lanes // self.team)
        return self.lanes_of(envs[~self.idle.reshape(-1, self.team)[envs].any(1)])

    def lanes_of(self, envs: Array) -> Array:
        return (envs[:, None] * self.team + np.arange(self.team)).ravel()

    def take_broken(self) -> Array:
        """The lanes whose worker was lost since the last call. They must be reset."""
        broken = np.array(self.backend.take_broken(), int)
        self._busy[broken] = False
        return broken

    def state_dict(self) -> dict[str, Any]:
        actions = [np.array(taken) for taken in self._actions]
        return {"seeds": self._seeds, "actions": actions, "seen": self._seen(), "idle": self.idle}

    def check_fits(self, state: dict[str, Any]) -> None:
        """Refuse a saved state whose observations had other sizes."""
        names = ("observation", "images", "goal", "action mask", "goal")
        for name, now, then in zip(names, self._seen(), state["seen"], strict=True):
            if now.shape[1] != then.shape[1]:
                raise InputError(
                    f"{self.name} has changed since this run began: its {name} had "
                    f"{then.shape[1]} entries, and now has {now.shape[1]}. Undo that change, or "
                    "choose another --out."
                )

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

    def _index(self, lanes: Array) -> Array | slice:
        """Lanes rise, so all of them are a slice, which is far quicker to write to."""
        return slice(None) if len(lanes) == self.count else lanes

    def _seen(self) -> list[Array]:
        return [*vars(self._observation).values(), self._goal]

    def _begin(self, starts: Starts | None) -> None:
        if starts is not None:
            reading = self.contract.read_exactly(starts.observations, starts.infos)
            self._show(starts.lanes, starts.observations, reading)

    def _outcome(self, steps: Steps) -> Outcome:
        lanes = steps.lanes
        if steps.rewards.dtype.kind not in "biuf":
            odd = next((x for x in steps.rewards.tolist() if not isinstance(x, int | float)), 0)
            raise RunError(f"the env gave {odd!r:.40} as a reward. It must be a number.")
        if not np.isfinite(steps.rewards).all():
            raise RunError("the env gave NaN or infinity as a reward.")
        (observation, goal), exact_goal = self.current(lanes), self._exact_goal.take(lanes, 0)
        stacks, rows = self._stack[lanes], self._row[lanes]
        new = self.contract.read_exactly(steps.observations, steps.infos, (observation, exact_goal))
        self._show(lanes, steps.observations, new)
        self._busy[lanes] = False
        return Outcome(
            lanes, observation, goal, new.observation, new.goal,
            steps.rewards.astype(np.float64), steps.terminated, steps.truncated,
            successes(steps.infos), exact_goal, new.exact_achieved, self._sent.take(lanes, 0),
            lambda i: stacks[i][0][rows[i]], steps.observations, steps.infos,
        )  # fmt: skip

    def _show(self, lanes: Array, raw: Stack, reading: Reading) -> None:
        spec, new = self.contract.spec, [*vars(reading.observation).values(), reading.goal]
        layouts = spec.state, None, spec.goal, None, spec.goal
        names, where = ("", "", "achieved_goal", "", "desired_goal"), self._index(lanes)
        for kept, rows, layout, name in zip(self._seen(), new, layouts, names, strict=True):
            if not rows.size:
                continue
            if layout is not None and not np.isfinite(rows).all():
                leaf = next(x for x, span in layout.spans if not np.isfinite(rows[:, span]).all())
                key = ".".join(filter(None, (name, *leaf.path)))
                under = f", under {key!r}" * bool(key)
                raise RunError(f"the env gave NaN or infinity in an observation{under}.")
            kept[where] = rows
        self._exact_goal[where] = reading.exact_goal
        holder = np.empty((), object)
        holder[()] = (raw,)  # NumPy would unpack a bare stack, as it has a length
        self._stack[where], self._row[where] = holder, np.arange(len(lanes))
        self.idle[lanes] = True

    def _failure(self, error: BaseException, during: str) -> Exception:
        if isinstance(error, InputError) and not self.name:
            return InputError(str(error))
        cause = cause_of(error, during)
        return RunError(f"{self.name}: {cause}" if self.name else cause)


class LocalPool(EnvPool):
    """Envs in this process, for all but training."""

    def __init__(
        self,
        make: Callable[[], Env],
        count: int,
        contract: Contract,
        options: Options = None,
        name: str = "",
    ) -> None:
        backend = in_process([make() for _ in range(count)])
        super().__init__(backend, contract, options, name)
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

    def wander(self, seed: int, rng: np.random.Generator, steps: int) -> Iterator[Outcome]:
        """Reset, and take up to so many random steps of that one episode."""
        self.reset(np.arange(self.count), [seed] * self.count)
        for _ in range(steps):
            if not len(lanes := np.flatnonzero(self.idle)):
                return
            yield (outcome := self.step(lanes, self.random_actions(lanes, rng)))
            self.finish(lanes[outcome.terminated | outcome.truncated])

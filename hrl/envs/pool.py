"""Stepping a back end's envs, and converting what they return into flat arrays."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hrl.core.batch import Batch, Observation, take
from hrl.core.errors import InputError, RunError
from hrl.core.spaces import Array, Layout
from hrl.envs.backends.autoreset import AutoresetError
from hrl.envs.backends.base import Backend, Options, RawResets, RawSteps, cause_of
from hrl.envs.backends.teams import in_process
from hrl.envs.contract.contract import Contract, successes
from hrl.envs.make import Env
from hrl.envs.own_reward import OWN_REWARD
from hrl.envs.stacks import JoinedStack, Stack, chained


@dataclass
class EnvStep:
    """One env step in each of N lanes: the transitions, and the raw values that a task may read."""

    lanes: Array
    batch: Batch
    """The transitions, with the env's rewards. They have no actions and no `info` yet."""
    reward: Array
    """`batch.reward` before it was rounded to float32."""
    own_reward: Array
    """The reward without reward wrappers. Reported returns are sums of it."""
    truncated: Array
    success: Array
    """The success flag: 1 or 0, or NaN where `info` does not report it."""
    exact_goal: Array
    """`batch.goal` before it was rounded to float32."""
    exact_achieved: Array
    """`batch.next_observation.achieved_goal` before it was rounded to float32."""
    raw_actions: Array
    """The actions in the env's units, with the parts of a nested action side by side."""
    raw_observation: Callable[[int], Any]
    """Returns one row's observation as the env gave it."""
    raw_next_observations: Stack
    infos: Stack

    def select(self, rows: Array) -> "EnvStep":
        """Return the steps at the indices `rows`."""
        stacks = {k: JoinedStack([x], rows) for k, x in vars(self).items() if isinstance(x, Stack)}
        raw = {"raw_observation": lambda i: self.raw_observation(int(rows[i]))}
        return EnvStep(**take(vars(self), rows) | stacks | raw)


class Arrival(NamedTuple):
    """The least that must be done with each step at once. `EnvPool.joined` does the rest later."""

    steps: RawSteps
    before: tuple[Array, ...]
    """The parts of the `Observation`, the goal and the exact goal."""
    after: tuple[Array, ...]
    """The parts of the next `Observation`, the next goal and the exact achieved goal."""
    sent: Array
    stacks: list[Stack]
    """The stack that holds each raw observation from before the step."""
    rows: Array
    """The row of each in its stack."""


class EnvPool:
    """Steps the envs of a back end, and checks and flattens their results.

    Every reset is seeded and every action is kept, so that a resume can replay the open episodes.
    Any failure in an env becomes a `RunError` that starts with `name`. A pool without a name serves
    the checks before training, where an `InputError` stays one.
    """

    def __init__(
        self, backend: Backend, contract: Contract, options: Options = None, name: str = ""
    ) -> None:
        self.backend, self.contract, self.options, self.name = backend, contract, options, name
        self.count = count = backend.count
        self.team = backend.team
        self.idle = np.zeros(count, bool)
        """The lanes that are waiting for an action."""
        self._every = np.ones(count, bool)
        self._busy = np.zeros(count, bool)
        self._sent = np.zeros((count, *contract.units.shape), contract.units.dtype)
        self._seeds = [0] * count * backend.repeats
        self._actions: list[list[Array]] = [[] for _ in self._seeds]
        self._stacks: list[Any] = [None] * count
        self._rows = self._all_rows = np.arange(count)
        """The stack that holds each lane's latest raw observation, and its row there."""
        self.observation = Observation.zeros(contract.spec, count)
        """Every lane's latest observation. It and `goal` are replaced, and never changed."""
        self.goal = np.zeros_like(self.observation.achieved_goal)
        self._exact_goal = self.goal.astype(contract.exact_dtype)

    @property
    def in_flight(self) -> int:
        """The number of lanes that are in the middle of a step."""
        return int(np.count_nonzero(self._busy))

    def reset(self, lanes: Array, seeds: Iterable[int]) -> None:
        """Start new episodes. `seeds` is read only as far as the back end needs."""
        seeds = (seed % 2**31 for seed in seeds)
        if self.backend.repeats:
            seeds = list(seeds)
            for lane, seed in zip(lanes.tolist(), seeds, strict=True):
                self._seeds[lane], self._actions[lane] = seed, []
        self.idle[lanes] = False
        try:
            self._read_resets(self.backend.reset(lanes, seeds, self.options))
        except (Exception, SystemExit) as error:
            if isinstance(error, InputError) and not any(self._stacks[x] for x in lanes):
                raise  # this is the first reset, so its options are wrong
            raise self._failure(error, "reset") from error

    def send(self, lanes: Array, actions: Array) -> None:
        """Start a step in these lanes, with an action of the agent for each."""
        if self.backend.repeats:
            for lane, action in zip(lanes.tolist(), actions.copy(), strict=True):
                self._actions[lane].append(action)
        raw = self.contract.units.convert(actions)
        self._sent = self._with(self._sent, lanes, self.contract.units.pack(raw))
        self.idle[lanes], self._busy[lanes] = False, True
        self.backend.send(lanes, raw)

    def receive(self, wait_for_all: bool = True) -> EnvStep | None:
        """Return the steps that have finished, or None if there are none."""
        arrival = self.arrive(wait_for_all)
        return None if arrival is None else self.joined([arrival])

    def arrive(self, wait_for_all: bool = True) -> Arrival | None:
        """Wait for steps to finish, and read their observations."""
        try:
            resets, steps = self.backend.receive(wait_for_all)
            self._read_resets(resets)
            if steps is None:
                return None
            lanes, raw = steps[0], self._stacks
            before = *self._latest(), self._exact_goal, self._sent, self._rows
            if len(lanes) < self.count:
                before, raw = (
                    tuple(x.take(lanes, 0) for x in before),
                    [raw[x] for x in lanes.tolist()],
                )
            after = self._read(lanes, steps[1], steps[5], (Observation(*before[:4]), before[5]))
            self._busy[lanes] = False
            return Arrival(steps, before[:6], after, before[6], raw, before[7])
        except (Exception, SystemExit) as error:
            raise self._failure(error, "step") from error

    def joined(self, arrivals: list[Arrival]) -> EnvStep:
        """Check the steps of these arrivals, and return them all in one, in order."""
        try:
            return _env_step(arrivals[0] if len(arrivals) == 1 else _joined(arrivals))
        except Exception as error:
            raise self._failure(error, "step") from error

    def step(self, lanes: Array, actions: Array) -> EnvStep:
        """Step these lanes, and wait for the result."""
        self.send(lanes, actions)
        step = self.receive()
        assert step is not None
        return step

    @contextlib.contextmanager
    def calling_env(self, method: str) -> Iterator[None]:
        """Report errors in the block as failures of the env's `method`."""
        try:
            yield
        except (Exception, SystemExit) as error:
            raise self._failure(error, method) from error

    def finish(self, lanes: Array) -> Array:
        """End these lanes' episodes, and return all lanes of the envs that have no agent left."""
        self.idle[lanes] = False
        if self.team == 1:
            return lanes
        envs = np.unique(lanes // self.team)
        return self.lanes_of(envs[~self.idle.reshape(-1, self.team)[envs].any(1)])

    def mask(self, lanes: Array) -> Array:
        """Return whether each lane is among these, [count]. Do not change the result."""
        if len(lanes) == self.count:
            return self._every
        (marked := np.zeros(self.count, bool))[lanes] = True
        return marked

    def lanes_of(self, envs: Array) -> Array:
        return (envs[:, None] * self.team + np.arange(self.team)).ravel()

    def take_broken(self) -> Array:
        """Return the lanes whose worker was lost since the last call. They must be reset."""
        broken = np.array(self.backend.take_broken(), int)
        self._busy[broken] = False
        return broken

    def state_dict(self) -> dict[str, Any]:
        actions = [np.array(taken) for taken in self._actions]
        return {"seeds": self._seeds, "actions": actions, "seen": self._latest(), "idle": self.idle}

    def check_fits(self, state: dict[str, Any]) -> None:
        """Refuse a saved state whose observations had other sizes."""
        names = ("observation", "images", "goal", "action mask", "goal")
        for name, now, saved in zip(names, self._latest(), state["seen"], strict=True):
            if now.shape[1] != saved.shape[1]:
                raise InputError(
                    f"{self.name} has changed since this run began: its {name} had "
                    f"{saved.shape[1]} entries, and now has {now.shape[1]}. Undo that change, or "
                    "choose another --out."
                )

    def replay_episodes(self, state: dict[str, Any]) -> Array:
        """Replay the open episodes of a saved state, and return the lanes that end up elsewhere."""
        every, lengths = np.arange(self.count), np.array([len(x) for x in state["actions"]])
        if not self.backend.repeats:
            return every
        self.reset(every, state["seeds"])
        taken = np.zeros_like(lengths)
        while len(lanes := every[self.idle & (taken < lengths)]):
            if self.team > 1:  # an env steps only when all its agents have an action
                stuck = every[self.idle & (taken == lengths)] // self.team
                if not len(lanes := lanes[~np.isin(lanes // self.team, stuck)]):
                    break
            self.send(lanes, np.array([state["actions"][lane][taken[lane]] for lane in lanes]))
            taken[lanes] += 1
            if (step := self.receive()) is not None:
                self.finish(step.lanes[step.batch.cut])
            self.idle[self.take_broken()] = False
        same = (taken == lengths) & (self.idle == state["idle"])
        for now, saved in zip(self._latest(), state["seen"], strict=True):
            same &= (now == saved).all(1) | ~self.idle
            now[~self.idle] = saved[~self.idle]
        return self.lanes_of(np.unique(every[~same] // self.team))

    def close(self) -> None:
        self.backend.close()

    def _with(self, kept: Array, lanes: Array, rows: Array) -> Array:
        """Return `kept` with new rows for these lanes, and leave the array itself as it is."""
        if len(lanes) == self.count:
            return rows
        (kept := kept.copy())[lanes] = rows
        return kept

    def _latest(self) -> list[Array]:
        return [*vars(self.observation).values(), self.goal]

    def _read_resets(self, resets: RawResets | None) -> None:
        if resets is not None:
            self._read(*resets, None)

    def _read(self, lanes: Array, raw: Stack, infos: Stack, last: Any) -> tuple[Array, ...]:
        """Flatten, check and keep new observations. Return them as `Arrival.after`."""
        observation, goal, exact_achieved, exact_goal = self.contract.read_exactly(raw, infos, last)
        new = *vars(observation).values(), goal
        for rows in new:
            if (
                rows.size
                and rows.dtype.kind == "f"
                and np.count_nonzero(np.isfinite(rows)) < rows.size
            ):
                raise self._not_finite(new)
        if len(lanes) == self.count:
            self.observation, self.goal, self._exact_goal = observation, goal, exact_goal
            self._stacks, self._rows = [raw] * self.count, self._all_rows
        else:
            pairs = zip((*self._latest(), self._exact_goal), (*new, exact_goal), strict=True)
            *parts, self.goal, self._exact_goal = (self._with(x, lanes, y) for x, y in pairs)
            self.observation, self._stacks = Observation(*parts), self._stacks.copy()
            self._rows = self._with(self._rows, lanes, self._all_rows[: len(lanes)])
            for lane in lanes.tolist():
                self._stacks[lane] = raw
        self.idle[lanes] = True
        return *new, exact_achieved

    def _not_finite(self, parts: tuple[Array, ...]) -> RunError:
        spec, names = self.contract.spec, ("", "", "achieved_goal", "", "desired_goal")
        layouts = spec.state, spec.pixels, spec.goal, Layout(), spec.goal
        key = next(
            ".".join(filter(None, (name, *leaf.path)))
            for rows, layout, name in zip(parts, layouts, names, strict=True)
            for leaf, span in layout.spans
            if not np.isfinite(rows[:, span]).all()
        )
        under = f", under {key!r}" if key else ""
        return RunError(f"the env gave NaN or infinity in an observation{under}.")

    def _failure(self, error: BaseException, method: str) -> Exception:
        prefix = f"{self.name}: " if self.name else ""
        if isinstance(error, AutoresetError if self.name else InputError):
            return InputError(f"{prefix}{error}")
        return RunError(prefix + cause_of(error, method))


def _joined(arrivals: list[Arrival]) -> Arrival:
    steps, before, after, sent, stacks, rows = zip(*arrivals, strict=True)

    def join(tuples: Any) -> Any:
        columns = zip(*tuples, strict=True)
        return tuple(chained(x) if isinstance(x[0], Stack) else np.concatenate(x) for x in columns)

    raw = [*itertools.chain(*stacks)], np.concatenate(rows)
    return Arrival(join(steps), join(before), join(after), np.concatenate(sent), *raw)


def _env_step(arrival: Arrival) -> EnvStep:
    steps, before, after, sent, stacks, rows = arrival
    lanes, observations, rewards, terminated, truncated, infos = steps
    if rewards.dtype.kind not in "biuf":
        wrong = next((x for x in rewards.tolist() if not isinstance(x, int | float)), 0)
        raise RunError(f"the env gave {wrong!r:.40} as a reward. It must be a number.")
    if not np.isfinite(rewards).all():
        raise RunError("the env gave NaN or infinity as a reward.")
    own_rewards = rewards = rewards.astype(np.float64)
    if len((own := infos.entry((OWN_REWARD,)))[1]):
        own_rewards = rewards.copy()
        own_rewards[slice(None) if own[0] is None else own[0]] = np.ravel(own[1])
    batch = Batch(
        observation=Observation(*before[:4]),
        goal=before[4],
        action=np.empty((len(lanes), 0)),
        reward=rewards.astype(np.float32),
        next_observation=Observation(*after[:4]),
        next_goal=after[4],
        goal_free_reward=np.zeros(len(lanes), np.float32),
        failed=terminated,
        terminated=terminated,
        cut=terminated | truncated,
    )
    return EnvStep(
        lanes, batch, rewards, own_rewards, truncated, successes(infos), before[5], after[5], sent,
        lambda i: stacks[i][rows[i]], observations, infos,
    )  # fmt: skip


class LocalPool(EnvPool):
    """A pool of `count` envs in this process, for everything except training."""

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

    def random_actions(self, lanes: Array, rng: np.random.Generator) -> Array:
        actions = self.contract.spec.actions
        masks = self.observation.mask[lanes] if actions.masked else None
        return actions.random(len(lanes), rng, masks)

    def random_episode(self, seed: int, rng: np.random.Generator, steps: int) -> Iterator[EnvStep]:
        """Reset, and play one episode with random actions for at most `steps` steps."""
        self.reset(np.arange(self.count), [seed] * self.count)
        for _ in range(steps):
            if not len(lanes := np.flatnonzero(self.idle)):
                return
            yield (step := self.step(lanes, self.random_actions(lanes, rng)))
            self.finish(lanes[step.batch.cut])

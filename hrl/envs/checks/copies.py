"""Testing whether copies of an env are independent, and whether its wrappers keep statistics."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
import optree
from gymnasium.vector import AsyncVectorEnv, VectorEnv, VectorWrapper

from hrl.core.spaces import Array
from hrl.envs import layers
from hrl.envs.adapters.team import Team
from hrl.envs.backends.base import Options, reset_env
from hrl.envs.checks.findings import Findings, Statistics
from hrl.envs.checks.trials import global_generators
from hrl.envs.config import TaskConfig
from hrl.envs.contract.actions import describe_actions, pack_masks
from hrl.envs.make import Env
from hrl.envs.stacks import copied, each_action

STEPS = 6
ROUNDS = 5
"""How often a second copy must seem to change the first, to rule out chance."""
EPISODES = 20
"""How many rescaled episodes a wrapper is shown."""
RUNNING_STATISTICS = {"observations": "obs_rms", "rewards": "return_rms"}
"""The attributes in which Gymnasium's normalizers keep their statistics."""
_WRAPPERS = gymnasium.Wrapper | VectorWrapper


def shares_simulator(findings: Findings, make: Callable[[], Env]) -> bool:
    """Whether a second copy of the env cannot be made, or changes the first.

    An env that allows no second copy is closed, to make room for the next. It can still score.
    """
    env, options = findings.env, findings.options
    if isinstance(env, Team):
        return False
    try:
        alone = [_play(env, options, 0)[0]]
    except (Exception, SystemExit):  # training will report it
        return False
    try:
        other = make()
    except (Exception, SystemExit):  # the first was made in just this way
        findings.is_closed = True
        env.close()
        return True

    def disturb(turn: int) -> None:
        # Copies that only draw from the same global generator share no simulator.
        with global_generators(turn), contextlib.suppress(Exception, SystemExit):
            _play(other, options, 100 + turn, 4)

    try:
        disturbed = [_play(env, options, 0, between=disturb)[0]]
        shared = other.unwrapped is env.unwrapped or not np.array_equal(alone[0], disturbed[0])
        while shared and other.unwrapped is not env.unwrapped and len(alone) < ROUNDS:
            alone.append(_play(env, options, 0)[0])
            disturbed.append(_play(env, options, 0, between=disturb)[0])
            shared = _is_disturbed(alone, disturbed)
    except (Exception, SystemExit):  # an env that fails by itself is for training to report
        shared = _works(other, options) and not _works(env, options)
    if not shared:  # or closing the copy might close the simulator
        with contextlib.suppress(Exception):
            other.close()
    return shared


def find_statistics(env: Env, options: Options) -> list[Statistics]:
    """Gymnasium's normalizers are found by their attributes, and a user's wrappers by a test."""
    chain = layers.layers(env)
    found = [
        Statistics(type(layer).__name__, of, scales=True)
        for layer in chain
        for of, name in RUNNING_STATISTICS.items()
        if name in vars(layer) and getattr(layer, "update_running_mean", True)
    ]
    if isinstance(inner := chain[-1], AsyncVectorEnv):
        for of, name in RUNNING_STATISTICS.items():
            if inner.call("has_wrapper_attr", name)[0] and inner.get_attr("update_running_mean")[0]:
                found.append(Statistics(f"Normalize{of.title()[:-1]}", of, scales=True))
    for layer in chain:
        if isinstance(layer, _WRAPPERS) and layers.is_own(layer):
            with contextlib.suppress(Exception, SystemExit):  # not every wrapper can be copied
                kinds = set(_statistics_kept(layer, options)) - {x.of for x in found}
                found += [Statistics(type(layer).__name__, of) for of in sorted(kinds)]
    return found


def _works(env: Env, options: Options) -> bool:
    with contextlib.suppress(Exception, SystemExit):
        _play(env, options, 0)
        return True
    return False


def _is_disturbed(alone: list[Array], disturbed: list[Array]) -> bool:
    """Whether a second copy changed the episodes. Each is [T + 1, size], from the same seed."""
    length = min(map(len, alone + disturbed))
    a, b = (np.array([x[:length] for x in plays]) for plays in (alone, disturbed))
    slack = 1e-3 * np.ptp(a[0], axis=0).max() + 1e-12
    repeats = (np.ptp(a, axis=0) <= slack).all(0) & (np.ptp(b, axis=0) <= slack).all(0)
    differs = np.abs(a[0] - b[0]) > slack
    if differs[:, repeats & ~differs[0]].any():
        return True
    # Where a seed does not repeat an episode, another copy's moves show as jumps.
    usual, moves = (np.linalg.norm(np.diff(x, axis=1), axis=-1) for x in (a, b))
    return bool(usual.size > 6 and np.median(moves) > 2 * usual.max())


def _statistics_kept(wrapper: Any, options: Options) -> Iterator[str]:
    """Yields `observations`, `rewards` or both, if the wrapper keeps statistics of them.

    Three copies of it see one recorded episode many times, and at first the third sees it rescaled.
    Statistics set only the third apart, whereas noise also separates the first two.
    """
    recording = _RecordedEnv(wrapper.env)
    kept = {id(x): x for x in layers.layers(wrapper.env)} | {id(wrapper.env): recording}
    recorder, *copies = (copy.deepcopy(wrapper, dict(kept)) for _ in range(4))
    _play(recorder, options, 0)
    recording.is_playing, outputs = True, []
    for each, factor in zip(copies, (1, 1, 3), strict=True):
        for episode in range(2 * EPISODES):
            recording.factor = factor if episode < EPISODES else 1
            output = _play(each, options, 0, goals=False)
        outputs.append(output)
    for of, first, second, last in zip(RUNNING_STATISTICS, *outputs, strict=True):
        chance = 3 * np.abs(second - first).max() + 1e-3 * np.abs(last).max()
        if np.abs(last - second).max() > chance:
            yield of


class _RecordedEnv:
    """Records one episode of an env, and then repeats it whatever the actions, times `factor`."""

    def __init__(self, env: Any) -> None:
        self.is_playing, self.factor = False, 1
        self._env, self._results, self._next = env, list[Any](), 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, **options: Any) -> Any:
        self._next = 0
        return self._result(lambda: self._env.reset(**options), 1)

    def step(self, action: Any) -> Any:
        self._next += 1
        return self._result(lambda: self._env.step(action), 2)

    def _result(self, call: Callable[[], Any], rescaled: int) -> Any:
        """The first `rescaled` values are the observation, and after a step the reward."""
        if not self.is_playing:
            self._results.append(copied(call()))
        result = copied(self._results[self._next])
        if self.factor == 1:
            return result
        return *optree.tree_map(self._rescale, result[:rescaled]), *result[rescaled:]

    def _rescale(self, value: Any) -> Any:
        kind = np.asarray(value).dtype.kind
        return value // 2 if kind == "u" else self.factor * (value + 1) if kind == "f" else value


def _play(
    env: Any,
    options: Options,
    seed: int,
    steps: int = STEPS,
    between: Callable[[int], None] = lambda turn: None,
    goals: bool = True,
) -> tuple[Array, Array]:
    """The flat observations, [T + 1, size], and the rewards, [T], of a short random episode."""
    observation, info = reset_env(env, seed, options)
    seen, rewards = [_flat(observation, goals)], []
    actions = copy.deepcopy(env.action_space)  # a class may hold one for all its instances
    actions.seed(seed)
    for turn in range(steps):
        between(turn)
        holders = [] if isinstance(env, VectorEnv) else [observation, info]
        masks = [x["action_mask"] for x in holders if isinstance(x, Mapping) and "action_mask" in x]
        action = _sample_allowed(env, actions, masks[0]) if masks else actions.sample()
        observation, reward, terminated, truncated, info = env.step(action)
        seen.append(_flat(observation, goals))
        rewards.append(np.ravel(reward)[0])
        if np.any(terminated) or np.any(truncated):
            break
    return np.array(seen), np.array(rewards, float)


def _sample_allowed(env: Env, space: Any, mask: Any) -> Any:
    """A random action that `mask` allows, drawn by the generator of `space`."""
    actions, units = describe_actions(env, TaskConfig(action_bounds=(-1, 1)))
    allowed = pack_masks([mask], actions, units, "action_mask") if actions.options else None
    return each_action(units.convert(actions.random(1, space.np_random, allowed)))[0]


def _flat(observation: Any, goals: bool) -> Array:
    if not goals and isinstance(observation, Mapping):  # a curriculum may draw on earlier episodes
        observation = {key: x for key, x in observation.items() if key != "desired_goal"}
    leaves = [np.ravel(leaf) for leaf in optree.tree_leaves(observation)]
    return np.concatenate([x for x in leaves if x.dtype.kind in "biuf"], dtype=float)

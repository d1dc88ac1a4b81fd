"""Finding out whether copies of an env are independent, and whether a new one is like an old."""

import contextlib
import copy
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import optree
import torch
from gymnasium.vector import VectorEnv

from hrl.core.spaces import Array
from hrl.envs import layers
from hrl.envs.adapters.team import Team
from hrl.envs.backends.base import Options, reset_env
from hrl.envs.make import Env

STEPS = 6


class Statistics(NamedTuple):
    """A wrapper whose output depends on what it saw in earlier episodes."""

    wrapper: str
    of: str
    """`observations` or `rewards`."""
    scales: bool = False
    """Whether it is known to rescale them. It might only add to them, as a novelty bonus does."""

    def __str__(self) -> str:
        keeps = f"the wrapper {self.wrapper} keeps statistics of {self.of}"
        if self.of == "rewards":
            return (
                f"{keeps}, so the scale of rewards drifts, differs between envs, and starts again "
                "on a resume. Remove it, or scale by a fixed number with TransformReward."
            )
        return (
            f"{keeps}, which each copy of the env starts without, so the policy would see other "
            "numbers in evaluation and once loaded. Remove it, and set agent.normalizer=running, "
            "whose statistics are saved with the policy."
        )


def shares_simulator(env: Env, make: Callable[[], Env], options: Options) -> bool:
    """Whether playing a second copy changes what happens in `env`."""
    if isinstance(env, Team) or layers.is_well_known(env):
        return False
    try:
        other = make()
    except Exception:  # the first was made in just this way
        return True

    def disturb(turn: int) -> None:
        with _global_streams_kept():
            _play(other, options, 100 + turn, 2)

    with contextlib.suppress(Exception, SystemExit):  # training will report it
        alone, again, disturbed = (
            _play(env, options, 0)[0],
            _play(env, options, 0)[0],
            _play(env, options, 0, STEPS, disturb)[0],
        )
        if _same(alone, again):
            shared = not _same(alone, disturbed)
        else:  # a seed does not repeat it, so look for jumps
            usual = np.concatenate([_moves(alone), _moves(again)])
            shared = bool(len(usual) > 4 and np.median(_moves(disturbed)) > 2 * usual.max())
        if shared:
            return True  # closing the copy might close the simulator
    with contextlib.suppress(Exception):
        other.close()
    return False


def find_statistics(env: Env, make: Callable[[], Env], options: Options) -> list[Statistics]:
    """Gymnasium's normalizers are known by their attributes, and the user's own by a test."""
    found = [
        Statistics(type(layer).__name__, of, scales=True)
        for layer in layers.layers(env)
        for name, of in (("obs_rms", "observations"), ("return_rms", "rewards"))
        if name in vars(layer) and getattr(layer, "update_running_mean", True)
    ]
    if found or isinstance(env, Team) or layers.is_well_known(env) or len(layers.layers(env)) == 1:
        return found
    with contextlib.suppress(Exception, SystemExit):  # training will report it
        found += _remembering_wrappers(env, make, options)
    return found


def freeze_reward_statistics(env: Env) -> Env:
    """A new `NormalizeReward` that never updates passes on the env's own rewards."""
    for layer in layers.layers(env):
        if "return_rms" in vars(layer) and hasattr(layer, "update_running_mean"):
            layer.update_running_mean = False
    return env


def _remembering_wrappers(
    env: Env, make: Callable[[], Env], options: Options
) -> Iterator[Statistics]:
    def repeats(layer: Any) -> list[bool]:
        return list(map(_same, _play(layer, options, 0), _play(layer, options, 0)))

    def after(earlier: int, depth: int) -> tuple[Array, Array]:
        with contextlib.closing(make()) as new:
            _play(layer := layers.layers(new)[depth], options, earlier)
            return _play(layer, options, 0)

    chain, outermost = layers.layers(env), repeats(env)
    for part, of in enumerate(("observations", "rewards")):
        if outermost[part]:
            continue
        depth = next(i for i in reversed(range(len(chain))) if not repeats(chain[i])[part])
        if depth == len(chain) - 1:
            continue  # the env itself does not repeat
        # Noise and curricula do not repeat either, but they ignore what earlier episodes held.
        first, again, other = (after(earlier, depth)[part] for earlier in (1, 1, 2))
        if _same(first, again) and not _same(first, other):
            yield Statistics(type(chain[depth]).__name__, of)


def _play(
    env: Any,
    options: Options,
    seed: int,
    steps: int = STEPS,
    between: Callable[[int], None] = lambda turn: None,
) -> tuple[Array, Array]:
    """The flat observations, [T + 1, size], and the rewards, [T], of a short random episode."""
    observation, info = reset_env(env, seed, options)
    seen, paid = [_flat(observation)], []
    (space := copy.deepcopy(env.action_space)).seed(seed)  # copies may share one space
    for turn in range(steps):
        between(turn)
        mask = None if isinstance(env, VectorEnv) else _mask(observation, info)
        action = space.sample(*[] if mask is None else [mask])
        observation, reward, terminated, truncated, info = env.step(action)
        seen.append(_flat(observation))
        paid.append(np.ravel(reward)[0])
        if np.any(terminated) or np.any(truncated):
            break
    return np.array(seen), np.array(paid, float)


def _mask(*holders: Any) -> Array | None:
    masks = [x["action_mask"] for x in holders if isinstance(x, dict) and "action_mask" in x]
    return np.asarray(masks[0], np.int8) if masks else None


def _flat(observation: Any) -> Array:
    leaves = [np.ravel(leaf) for leaf in optree.tree_leaves(observation)]
    return np.concatenate([x for x in leaves if x.dtype.kind in "biuf"], dtype=float)


def _same(a: Array, b: Array) -> bool:
    """Equal, but for a thousandth of the most that anything changes within the episode."""
    if a.shape != b.shape:
        return False
    return bool(np.abs(a - b).max() <= 1e-3 * np.ptp(a, axis=0).max() + 1e-12)


def _moves(seen: Array) -> Array:
    return np.linalg.norm(np.diff(seen, axis=0), axis=1)


@contextlib.contextmanager
def _global_streams_kept() -> Iterator[None]:
    """Copies that only draw from the same global generator share no simulator."""
    shared: Any = np.random
    numpy_state, python_state = shared.get_state(), random.getstate()
    with torch.random.fork_rng(devices=[]):
        try:
            yield
        finally:
            shared.set_state(numpy_state)
            random.setstate(python_state)

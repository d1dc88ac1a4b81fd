"""Calling an env's `compute_reward` and `compute_terminated` from outside of its wrappers.

Wrappers pass these calls through untouched, even if they change the goals or the reward. So goals
are taken back to the units that the function knows, and reward wrappers are applied to its result.
"""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from hrl.core.spaces import Array, Layout
from hrl.envs.adapters.tensors import on_host
from hrl.envs.adapters.vector import FirstOf
from hrl.envs.layers import layers
from hrl.envs.make import Env
from hrl.envs.stacks import copied, lane_of
from hrl.envs.task.scorer import Scorer, Step

GOAL_KEYS = ("achieved_goal", "desired_goal")
NOISE = 0.05
"""The share of the goals' range by which a wrapper may blur them."""


class GoalFunctions:
    """Those of one env. Its functions take the goal `scale * goal + shift`."""

    def __init__(self, env: Env) -> None:
        self.env = env
        self.units: tuple[Array, Array] | None = None
        self.repeater: str | None = None
        """A wrapper that takes several steps for one, and may pay for more than the last."""
        chain = [layer for layer in layers(env) if not isinstance(layer, FirstOf)]
        owners = [layer for layer in chain if hasattr(layer, "compute_reward")]
        while len(owners) > 1 and _only_passes_on(*owners[:2]):
            del owners[0]
        self.wrappers = list(itertools.takewhile(lambda x: x not in owners[:1], chain))
        """The layers around the one that works out `compute_reward`, outermost first."""
        self._layers = chain[: len(self.wrappers) + 1]
        self._seen: list[list[Any]] = [[] for _ in self._layers]
        """What each layer last observed, in each step of the outermost."""

    def scorer(self, method: str, read: dict[str, Any]) -> Scorer | None:
        try:
            function = self.env.get_wrapper_attr(method)
        except AttributeError:
            return None
        pays = [x for x in self.wrappers[::-1] if isinstance(x, gymnasium.RewardWrapper)]
        afterwards = [x.reward for x in pays if method == "compute_reward"]

        def score(step: Step) -> Any:
            value = function(self.inner(step.achieved_goal), self.inner(step.goal), step.info)
            for change in afterwards:
                value = change(value)
            return value

        return Scorer(f"the env's {method}", score, read)

    def inner(self, goal: Any) -> Any:
        """A goal, or a batch of them, in the units of the env's functions."""
        return goal if self.units is None else self.units[0] * goal + self.units[1]

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Note what each layer observes in the steps that are taken meanwhile."""

        results: list[list[Any]] = [[] for _ in self._layers]

        def spy(depth: int, layer: Any) -> Any:
            def step(action: Any, own: Any = layer.step) -> Any:
                result = own(action)
                pair = result[:2]
                is_vector = isinstance(layer, VectorEnv)
                results[depth].append(lane_of(on_host(pair), 0) if is_vector else copied(pair))
                if depth == 0:
                    self._note(results)
                return result

            return step

        spied = [(i, x) for i, x in enumerate(self._layers) if "step" not in vars(x)]
        for depth, layer in spied:
            layer.step = spy(depth, layer)
        try:
            yield
        finally:
            for _, layer in spied:
                del layer.step

    def fit_units(self, layout: Layout) -> str | None:
        """Find `units` from the recorded steps. Returns the wrapper to blame, if there are none."""
        seen = [[_goals(x) for x in each] for each in self._seen]
        outer, inner = seen[0], seen[-1]
        if len(outer) != len(inner) or not outer or any(x is None for x in (*outer, *inner)):
            return None
        if _alike(outer, inner):
            return None
        ours, theirs = np.array(outer), np.array(inner)  # [steps, 2, size]
        if ours.shape == theirs.shape and len(layout.leaves) == 1:
            if units := _linear_map(*(x.reshape(-1, layout.size) for x in (ours, theirs))):
                scale, shift = (x.reshape(layout.leaves[0].shape) for x in units)
                self.units = scale, shift
                return None
            if _is_harmless(ours, theirs):
                return None
        pairs = zip(self._layers, seen, seen[1:], strict=False)
        changed = (x for x, a, b in pairs if not isinstance(x, VectorEnv) and not _alike(a, b))
        return type(next(changed, self._layers[0])).__name__

    def _note(self, results: list[list[Any]]) -> None:
        """`results` has each layer's (observation, reward) pairs in one step of the outermost."""
        for layer, own, under in zip(self._layers, results, results[1:], strict=False):
            if len(under) > len(own) == 1 and not (own[0][1] == under[-1][1] != 0):
                self.repeater = type(layer).__name__
        for seen, own in zip(self._seen, results, strict=True):
            seen += [observation for observation, _ in own[-1:]]
            own.clear()


def _only_passes_on(outer: Any, inner: Any) -> bool:
    """Whether a wrapper's `compute_reward` is just that of a layer under it."""
    if outer.compute_reward == inner.compute_reward:
        return True
    given = object(), object(), object()
    with contextlib.suppress(Exception), mock.patch.object(inner, "compute_reward", lambda *x: x):
        return bool(outer.compute_reward(*given) == given)
    return False


def _is_harmless(ours: Array, theirs: Array) -> bool:
    """Slight noise, or an offset for each episode, leaves the distances between goals alone."""
    offset = ours - theirs
    if np.abs(offset).max() <= NOISE * np.ptp(theirs, axis=(0, 1)).max():
        return True
    goal_stays = (np.diff(theirs[:, 1], axis=0) == 0).all(1)
    changes = np.diff(offset, axis=1), np.diff(offset, axis=0)[goal_stays]
    return all(np.allclose(x, 0, atol=1e-6) for x in changes)


def _goals(observation: Any) -> Array | None:
    """[2, size]: the achieved and the desired goal of an observation that has them."""

    def flat(goal: Any) -> Array:
        parts = [flat(goal[key]) for key in sorted(goal)] if isinstance(goal, Mapping) else [goal]
        return np.concatenate([np.ravel(part) for part in parts], dtype=float)

    with contextlib.suppress(LookupError, TypeError, ValueError):
        return np.array([flat(observation[key]) for key in GOAL_KEYS])
    return None


def _alike(ours: list[Any], theirs: list[Any]) -> bool:
    """Equal, but for rounding to float32."""
    return len(ours) == len(theirs) and all(
        a is not None and b is not None and a.shape == b.shape and np.allclose(a, b, 2e-7, 1e-12)
        for a, b in zip(ours, theirs, strict=False)
    )


def _linear_map(outer: Array, inner: Array) -> tuple[Array, Array] | None:
    """(scale, shift), each [size], with inner = scale * outer + shift for all [N, size] rows."""
    x, y = outer - outer.mean(0), inner - inner.mean(0)
    varies = np.abs(x).max(0) > 1e-4 * np.abs(x).max()
    if not varies.any():
        return None
    scale = (x * y).sum(0) / np.where(varies, (x * x).sum(0), 1)
    scale[~varies] = np.median(scale[varies])  # an entry that never moved shows no scale of its own
    if np.abs(scale * x - y).max() > 1e-4 * np.abs(y).max():
        return None
    return scale, inner.mean(0) - scale * outer.mean(0)

"""Calling an env's `compute_reward` and `compute_terminated` from outside of its wrappers.

Wrappers pass these calls through untouched, even if they change the goals or the reward. So goals
are taken back to the units that the function knows, and reward wrappers are applied to its result.
"""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from hrl.core.spaces import Array, Layout
from hrl.envs.adapters.tensors import on_host
from hrl.envs.adapters.vector import FirstOf
from hrl.envs.contract.scorer import Scorer, Step
from hrl.envs.layers import layers
from hrl.envs.make import Env
from hrl.envs.stacks import copied, lane_of

GOAL_KEYS = ("achieved_goal", "desired_goal")


class GoalFunctions:
    """Those of one env. Its functions take the goal `scale * goal + shift`."""

    def __init__(self, env: Env) -> None:
        self.env = env
        self.units: tuple[Array, Array] | None = None
        chain = [layer for layer in layers(env) if not isinstance(layer, FirstOf)]
        self.wrappers = list(itertools.takewhile(lambda x: not hasattr(x, "compute_reward"), chain))
        """The layers around the one that has `compute_reward`, outermost first."""
        self._layers = chain[: len(self.wrappers) + 1]
        self._seen: list[list[Any]] = [[] for _ in self._layers]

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

        def spy(layer: Any, seen: list[Any]) -> Any:
            def step(action: Any, own: Any = layer.step) -> Any:
                result = own(action)
                is_vector = isinstance(layer, VectorEnv)
                seen.append(lane_of(on_host(result[0]), 0) if is_vector else copied(result[0]))
                return result

            return step

        spied = [x for x in zip(self._layers, self._seen, strict=True) if "step" not in vars(x[0])]
        for layer, seen in spied:
            layer.step = spy(layer, seen)
        try:
            yield
        finally:
            for layer, _ in spied:
                del layer.step

    def fit_units(self, layout: Layout) -> str | None:
        """Find `units` from the recorded steps. Returns the wrapper to blame, if there are none."""
        seen = [[_goals(x) for x in each] for each in self._seen]
        outer, inner = seen[0], seen[-1]
        # A wrapper that repeats actions shows only some of the steps under it.
        if len(outer) != len(inner) or not outer or any(x is None for x in (*outer, *inner)):
            return None
        if _alike(outer, inner):
            return None
        ours, theirs = np.array(outer), np.array(inner)
        if ours.shape == theirs.shape and len(layout.leaves) == 1:
            if (
                units := _linear_map(*(x.reshape(-1, layout.size) for x in (ours, theirs)))
            ) is not None:
                scale, shift = (x.reshape(layout.leaves[0].shape) for x in units)
                self.units = scale, shift
                return None
            if np.allclose(np.diff(ours, axis=1), np.diff(theirs, axis=1), atol=1e-6):
                return None  # both goals are moved alike, which keeps their distance
        pairs = zip(self._layers, seen, seen[1:], strict=False)
        changed = (x for x, a, b in pairs if not isinstance(x, VectorEnv) and not _alike(a, b))
        return type(next(changed, self._layers[0])).__name__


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

"""Finding out what an env's wrappers do to its goals, and whether one repeats actions."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import optree
from gymnasium.vector import VectorEnv

from hrl.core.errors import InputError
from hrl.core.spaces import Array, Layout
from hrl.envs.adapters.tensors import on_host
from hrl.envs.contract.describe import GOAL_KEYS
from hrl.envs.make import Env
from hrl.envs.task.goal_functions import reward_layers

NOISE = 0.05
"""The most noise that a wrapper may add to goals, as a share of their range."""


class WrapperTrace:
    """The goals that each layer of an env shows, down to the layer with `compute_reward`."""

    def __init__(self, env: Env) -> None:
        self.repeater: str | None = None
        """A wrapper that takes several inner steps for one, and may sum their rewards."""
        self._layers = reward_layers(env)
        self._goals: list[list[Any]] = [[] for _ in self._layers]
        """For each layer, its last goals in each step of the outermost layer."""

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Record the steps that the env takes inside this context."""
        results: list[list[Any]] = [[] for _ in self._layers]

        def spy(depth: int, layer: Any) -> Any:
            def step(action: Any, own: Any = layer.step) -> Any:
                result = own(action)
                observation, reward = on_host(result[:2])
                lane = 0 if isinstance(layer, VectorEnv) else ()
                results[depth].append((_goals(observation, lane), np.array(reward).flat[0]))
                if depth == 0:
                    self._record(results)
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

    def goal_units(self, layout: Layout) -> dict[str, Any]:
        """The facts `goal_scale` and `goal_shift`, if the wrappers change the units of goals."""
        first, last = self._goals[0], self._goals[-1]
        if len(first) != len(last) or any(x is None for x in first + last) or _equal(first, last):
            return {}
        outer, inner = np.array(first), np.array(last)  # [steps, 2, size]
        if outer.shape == inner.shape and len(layout.leaves) == 1:
            if units := _linear_map(*(x.reshape(-1, layout.size) for x in (outer, inner))):
                return {"goal_scale": units[0].tolist(), "goal_shift": units[1].tolist()}
            if _keeps_distances(outer, inner):
                return {}
        pairs = zip(self._layers, self._goals, self._goals[1:], strict=False)
        changers = (x for x, a, b in pairs if not isinstance(x, VectorEnv) and not _equal(a, b))
        raise InputError(
            f"the wrapper {type(next(changers, self._layers[0])).__name__} changes the goals in a "
            "way that cannot be undone, and compute_reward expects the old ones. Give the wrapper "
            "a compute_reward of its own, or set task.radius or task.reward."
        )

    def _record(self, results: list[list[Any]]) -> None:
        """`results` has each layer's (goals, reward) pairs from one step of the outermost layer."""
        for layer, own, under in zip(self._layers, results, results[1:], strict=False):
            if len(under) > len(own) == 1 and not (own[0][1] == under[-1][1] != 0):
                self.repeater = type(layer).__name__
        for recorded, own in zip(self._goals, results, strict=True):
            recorded += [goals for goals, _ in own[-1:]]
            own.clear()


def _goals(observation: Any, lane: Any) -> Array | None:
    """The achieved and the desired goal, [2, size], or None if the observation lacks them."""

    def flat(goal: Any) -> Array:
        goal = dict(goal) if isinstance(goal, Mapping) else goal
        parts = optree.tree_leaves(goal)
        return np.concatenate([np.ravel(np.asarray(x)[lane]) for x in parts], dtype=float)

    with contextlib.suppress(LookupError, TypeError, ValueError):
        return np.array([flat(observation[key]) for key in GOAL_KEYS])
    return None


def _equal(outer: list[Any], inner: list[Any]) -> bool:
    """Whether two layers showed the same goals, up to rounding to float32."""
    return len(outer) == len(inner) and all(
        a is not None and b is not None and a.shape == b.shape and np.allclose(a, b, 2e-7, 1e-12)
        for a, b in zip(outer, inner, strict=False)
    )


def _keeps_distances(outer: Array, inner: Array) -> bool:
    """Whether the change is only slight noise, or an offset that is fixed for each episode."""
    offset = outer - inner
    if np.abs(offset).max() <= NOISE * np.ptp(inner, axis=(0, 1)).max():
        return True
    goal_stays = (np.diff(inner[:, 1], axis=0) == 0).all(1)
    changes = np.diff(offset, axis=1), np.diff(offset, axis=0)[goal_stays]
    return all(np.allclose(x, 0, atol=1e-6) for x in changes)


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

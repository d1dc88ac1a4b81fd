"""Choosing how each array is stored and shown to the networks, so that it keeps its meaning.

Float32 has about seven digits, which is too few for map coordinates or timestamps. A uint8 grid may
hold object ids, which dividing by 255 would make almost equal.
"""

import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from hrl.core.errors import InputError, RunError
from hrl.core.spaces import Array, Layout, Leaf, Spec, value_under
from hrl.envs.config import TaskConfig
from hrl.envs.contract.actions import UNBOUNDED
from hrl.envs.contract.contract import Contract
from hrl.envs.contract.describe import MOST_IDS
from hrl.envs.layers import layers, package
from hrl.envs.make import Env
from hrl.envs.pool import EnvStep
from hrl.envs.stacks import parts_of
from hrl.nets import frozen

BOARD_SIDE, MOST_BOARD_IDS = 16, 128
"""A grid with sides of at most `BOARD_SIDE` is seldom a picture, so it may hold more ids."""
LARGE = 1e5
"""Numbers of this size or more are always kept in float64."""
MINIGRID_IDS = 11
CHECK_EVERY, MAX_LOST_CHANGES = 7, 8
FLOAT32_EPSILON = 2.0**-23
log = logging.getLogger("hrl")


def fit(contract: Contract, env: Env, task: TaskConfig, steps: Sequence[EnvStep]) -> Contract:
    """`contract` with the encoding that suits the values in these steps."""
    declared: dict[Any, Any] = dict(parts_of(env.observation_space))
    is_minigrid = any(package(layer) == "minigrid" for layer in layers(env))
    root, spans = contract.goal_roots[0] or (), dict(contract.spec.goal.spans)

    def fields(leaf: Leaf, is_goal: bool) -> dict[str, Any]:
        if leaf.encoder:
            return {}
        if is_goal:
            after = np.array([x.exact_achieved[0, spans[leaf]] for x in steps])
            before = np.array([x.exact_goal[0, spans[leaf]] for x in steps])
            follows = [
                np.array_equal(a.next_observation.achieved_goal[0], b.observation.achieved_goal[0])
                for a, b in itertools.pairwise(step.batch for step in steps)
            ]
            changes = np.diff(after, axis=0)[follows]
        else:
            before = np.array([np.ravel(leaf.pick(x.raw_observation(0))) for x in steps])
            after = np.array([np.ravel(leaf.pick(x.raw_next_observations[0])) for x in steps])
            changes = after.astype(float) - before
        values = np.concatenate([before, after])
        if leaf.is_image:
            space = declared[root * is_goal + leaf.path]
            high = float(np.abs([space.low, space.high], dtype=float).max())
            if leaf.is_bytes:
                return _grid(leaf, values, int(high), task.symbols, is_minigrid)
            return {"top": (high if high < UNBOUNDED else float(np.abs(values).max())) or 1.0}
        is_rounded = leaf.dtype == "float32" and (values == values.astype(np.float32)).all()
        if leaf.classes or np.dtype(leaf.dtype).itemsize < 4 or is_rounded:
            return {}
        precise = _needs_float64(values, changes) if task.precise is None else task.precise
        return _precision(leaf, precise)

    return _with_leaves(contract, fields)


def reuse(contract: Contract, stored: Contract) -> Contract:
    """`contract` with the encoding of a stored policy, wherever their arrays match."""
    policy_action, env_action = (_action_keys(x) for x in (stored, contract))
    if policy_action != env_action:
        raise InputError(
            f"the env's action is {env_action}, and the policy's is {policy_action}. Use an env "
            "with the same action space, in the same order."
        )
    spec = stored.spec
    known = {(x.path, x.shape, False): x for x in (*spec.state.leaves, *spec.pixels.leaves)}
    known |= {(x.path, x.shape, True): x for x in spec.goal.leaves}

    def fields(leaf: Leaf, is_goal: bool) -> dict[str, Any]:
        other = known.get((leaf.path, leaf.shape, is_goal), leaf)
        if leaf.encoder and other.encoder:  # it may have moved, but must give the same features
            frozen.check(leaf.model_copy(update={"fingerprint": other.fingerprint}))
            return {"fingerprint": other.fingerprint}
        if leaf.is_image:
            return {name: getattr(other, name) for name in ("classes", "top", "channels_last")}
        return _precision(leaf, other.precise)

    return _with_leaves(contract, fields)


def notices(contract: Contract, env: Env, steps: Sequence[EnvStep]) -> Iterator[str]:
    """Notices about digits that even float64 storage cannot keep."""
    spec, observation = contract.spec, steps[0].raw_next_observations[0]
    if not any(leaf.precise for leaf in (*spec.state.leaves, *spec.goal.leaves)):
        return
    for path, space in parts_of(env.observation_space):
        name = ".".join(path) or "the observation"
        values = np.asarray(value_under(path, observation))
        if values.dtype.kind in "iu" and np.abs(values).max(initial=0) > 2**53:
            yield f"{name} is past 2**53, where float64 loses its last digits. Subtract an origin."
        if space.dtype == np.float32 and values.dtype == float and np.abs(values).max() >= LARGE:
            yield (
                f"{name} is declared as float32, so workers and a VectorEnv round it, but it needs "
                "float64. Give its Box dtype=np.float64."
            )


class EncodingWatch:
    """Samples one env every few steps, and stops the run if its values outgrow their encoding."""

    def __init__(self, contract: Contract, task: TaskConfig) -> None:
        spec, self._calls, self._strict = contract.spec, 0, task.strict
        leaves = dict.fromkeys((*spec.state.leaves, *spec.pixels.leaves))
        self._grids = [x for x in leaves if x.is_bytes and (x.classes or x.top < 255)]
        self._lost: dict[Leaf | None, Any] = {}
        """How many consecutive changes rounding has lost, by leaf. The goal's key is None."""
        if task.precise is None and spec.state.dtype is np.float32:
            wide = (x for x in spec.state.leaves if x.dtype in ("float64", "int64") and x.visible)
            self._lost |= dict.fromkeys(wide, 0)
        if task.precise is None and spec.goal.size and spec.goal.dtype is np.float32:
            self._lost[None] = 0
        self._last: EnvStep | None = None

    def look(self, step: EnvStep) -> None:
        last, self._last, due = self._last, step, self._calls // CHECK_EVERY
        self._calls += int((step.lanes == step.lanes[0]).sum())  # it may hold several steps
        if last is not None and (self._lost or self._grids):
            for check in range(due + 1, self._calls // CHECK_EVERY + 1):
                self._check(step, last, check % len(step.lanes))

    def _check(self, step: EnvStep, last: EnvStep, row: int) -> None:
        after = step.raw_next_observations[row]
        for leaf in list(self._grids):
            if (most := np.max(leaf.pick(after))) >= (leaf.classes or 4 * leaf.top):
                self._grids.remove(leaf)
                self._report(
                    f"{leaf.name} was taken for a grid of small ids, but now holds {most}. Set "
                    "task.symbols to the number of ids, or to 0 for pixels, and start a new run.",
                    loses_data=leaf.classes > 0,
                )
        for key in list(self._lost):
            now = step.exact_achieved[row] if key is None else np.ravel(key.pick(after))
            if np.abs(now).max(initial=0) < 1024:
                continue
            if key is not None:
                self._count(key, np.ravel(key.pick(step.raw_observation(row))), now)
                continue
            earlier = np.concatenate([last.exact_achieved, step.exact_achieved[:row]])
            same = np.flatnonzero(np.append(last.lanes, step.lanes[:row]) == step.lanes[row])
            if len(same):
                self._count(key, earlier[same[-1]], now)

    def _count(self, key: Leaf | None, before: Array, now: Array) -> None:
        change, size, streak = np.abs(now.astype(float) - before), np.abs(now), self._lost[key]
        is_lost = (size >= 1024) & (FLOAT32_EPSILON * size > 0.05 * change)
        self._lost[key] = streak = np.where(change > 1e-12 * size, (streak + 1) * is_lost, streak)
        if streak.max() >= MAX_LOST_CHANGES:
            del self._lost[key]
            self._report(
                f"{key.name if key else 'achieved_goal'} has reached {size[streak.argmax()]:.3g}, "
                "where float32 rounds its changes away. Set task.precise=true, and start a new run."
            )

    def _report(self, problem: str, loses_data: bool = True) -> None:
        if self._strict and loses_data:
            raise RunError(f"{problem} To go on all the same, set task.strict=false.")
        log.warning("%s", problem)


def _action_keys(contract: Contract) -> str:
    leaves = contract.action_leaves
    named = [f"{'.'.join(leaf.keys)} ({leaf.actions})" for leaf in leaves]
    return ", ".join(named) if leaves[0].path else "one array"


def _precision(leaf: Leaf, precise: bool) -> dict[str, Any]:
    """A precise leaf is widened, since an env may give float64 where it declares float32."""
    is_widened = precise and leaf.dtype == "float32"
    return {"precise": precise, "dtype": "float64" if is_widened else leaf.dtype}


def _needs_float64(values: Array, changes: Array) -> bool:
    """Whether float32 is too coarse for these values, [N, size], or their changes, [M, size]."""
    size, spread = np.abs(values.astype(float)).max(0), np.ptp(values.astype(float), axis=0)
    if size.max(initial=0) >= LARGE or (values == values.astype(np.float32)).all():
        return bool(size.max(initial=0) >= LARGE)
    change, least = np.abs(changes).max(0, initial=0), 1e-12 * size
    scale = np.where(change > least, change, np.where(spread > least, spread, np.inf))
    by_entry = (size >= 16) & (FLOAT32_EPSILON * size > 0.01 * scale)
    as_a_whole = FLOAT32_EPSILON * size.max() > 1e-3 * spread.max() > least.max()
    return bool(by_entry.any() or as_a_whole)


def _grid(
    leaf: Leaf, frames: Array, declared: int, symbols: int | None, is_minigrid: bool
) -> dict[str, Any]:
    """Ids become categories if their number is known, and otherwise are scaled to their range."""
    seen = int(frames.max())
    if symbols is not None:
        return {"classes": symbols}
    if is_minigrid and 0 < seen < MINIGRID_IDS:
        return {"classes": MINIGRID_IDS}
    if seen <= declared < MOST_IDS:
        return {"classes": declared + 1}
    most_ids = MOST_BOARD_IDS if max(leaf.shape) <= BOARD_SIDE else MOST_IDS
    if seen < most_ids and np.ptp(frames, axis=1).any():
        return {"top": seen}
    return {"top": declared if seen <= declared else 255}


def _with_leaves(contract: Contract, fields: Callable[[Leaf, bool], dict[str, Any]]) -> Contract:
    """`contract` with each leaf updated by `fields(leaf, is_goal)`."""

    def layout(name: str) -> Layout:
        leaves = getattr(contract.spec, name).leaves
        new = {x: x.model_copy(update=fields(x, name == "goal")) for x in dict.fromkeys(leaves)}
        return Layout(leaves=tuple(new[leaf] for leaf in leaves))

    layouts: dict[str, Any] = {name: layout(name) for name in ("state", "pixels", "goal")}
    return contract.replace(spec=Spec(**dict(contract.spec) | layouts))

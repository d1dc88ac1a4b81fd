"""Choosing how each array is stored and shown to the networks, so that it keeps its meaning.

Float32 has about seven digits, which is too few for map coordinates or timestamps. And a uint8
grid may hold object ids, which dividing by 255 would make all but equal.
"""

import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from hrl.core.errors import InputError
from hrl.core.spaces import Array, Layout, Leaf, Spec
from hrl.envs.config import TaskConfig
from hrl.envs.contract.contract import Contract, keys_of
from hrl.envs.layers import layers, package
from hrl.envs.make import Env
from hrl.envs.pool import Outcome
from hrl.envs.stacks import parts_of

MOST_IDS = 32
"""A uint8 grid whose values stay under this is taken to hold ids."""
BOARD, MOST_BOARD_IDS = 16, 128
"""The same for a grid with sides of at most `BOARD`, which is seldom a picture."""
LARGE = 1e5
"""Numbers from this size up are always kept in float64."""
MINIGRID_IDS = 11
CHECK_EVERY, PATIENCE = 7, 8
log = logging.getLogger("hrl")


def fitted(contract: Contract, env: Env, task: TaskConfig, steps: Sequence[Outcome]) -> Contract:
    """`contract` with the encoding that these steps call for."""
    declared = dict(parts_of(env.observation_space))
    is_minigrid = any(package(layer) == "minigrid" for layer in layers(env))
    root = tuple(key for name in keys_of(contract.achieved_goal)[:1] for key in name.split("."))
    spans = dict(contract.spec.goal.spans)

    def refit(leaf: Leaf, is_goal: bool) -> dict[str, Any]:
        if is_goal:
            after = np.array([x.exact_achieved[0, spans[leaf]] for x in steps])
            before = np.array([x.exact_goal[0, spans[leaf]] for x in steps])
            moves = np.diff(after, axis=0)[[_follows(*pair) for pair in itertools.pairwise(steps)]]
        else:
            before = np.array([np.ravel(leaf.pick(x.raw_observation(0))) for x in steps])
            after = np.array([np.ravel(leaf.pick(x.raw_next_observations[0])) for x in steps])
        values = np.concatenate([before, after])
        if leaf.is_image:
            space: Any = declared.get(root * is_goal + leaf.path)
            most = 255 if space is None else int(space.high.max())
            return _grid(leaf, values, most, task.symbols, is_minigrid)
        is_rounded = leaf.dtype == "float32" and (values == values.astype(np.float32)).all()
        if leaf.classes or np.dtype(leaf.dtype).itemsize < 4 or is_rounded:
            return {}
        precise = task.precise
        if precise is None:
            precise = _loses(values, moves if is_goal else after.astype(float) - before)
        return _precise(leaf, precise)

    return _changed(contract, refit)


def encoded_like(contract: Contract, stored: Contract) -> Contract:
    """`contract` with the encoding of a stored policy, wherever their arrays match."""
    ours, theirs = (_action_keys(x) for x in (stored, contract))
    if ours != theirs:
        raise InputError(
            f"the env's action is {theirs}, and the policy's is {ours}. Use an env "
            "with the same action space, in the same order."
        )
    spec = stored.spec
    known = {(x.path, x.shape, False): x for x in (*spec.state.leaves, *spec.pixels.leaves)}
    known |= {(x.path, x.shape, True): x for x in spec.goal.leaves}

    def adopt(leaf: Leaf, is_goal: bool) -> dict[str, Any]:
        other = known.get((leaf.path, leaf.shape, is_goal), leaf)
        if leaf.is_image:
            return {name: getattr(other, name) for name in ("classes", "top", "channels_last")}
        return _precise(leaf, other.precise)

    return _changed(contract, adopt)


def limits(contract: Contract, env: Env, steps: Sequence[Outcome]) -> Iterator[str]:
    """Notices of the digits that are lost even so."""
    spec, seen = contract.spec, steps[0].raw_next_observations[0]
    if not any(leaf.precise for leaf in (*spec.state.leaves, *spec.goal.leaves)):
        return
    for path, space in parts_of(env.observation_space):
        name = ".".join(path) or "the observation"
        values = np.asarray(Leaf(path=path, shape=()).pick(seen))
        if values.dtype.kind in "iu" and np.abs(values).max(initial=0) > 2**53:
            yield f"{name} is past 2**53, where float64 loses its last digits. Subtract an origin."
        if space.dtype == np.float32 and values.dtype == float and np.abs(values).max() >= LARGE:
            yield (
                f"{name} is declared as float32, so workers and a VectorEnv round it, but it needs "
                "float64. Give its Box dtype=np.float64."
            )


class EncodingWatch:
    """Looks at a lane now and then, and warns once where the env has outgrown its encoding."""

    def __init__(self, contract: Contract, task: TaskConfig) -> None:
        spec, self._calls = contract.spec, 0
        leaves = dict.fromkeys((*spec.state.leaves, *spec.pixels.leaves))
        self._grids = [x for x in leaves if x.is_image and (x.classes or x.top < 255)]
        self._streaks: dict[Leaf | None, Any] = {}
        """For each rounded leaf, and None for the goal: how many moves in a row were lost."""
        if task.precise is None and spec.state.dtype is np.float32:
            self._streaks |= {x: 0 for x in leaves if x.dtype in ("float64", "int64") and x.visible}
        if task.precise is None and spec.goal.size and spec.goal.dtype is np.float32:
            self._streaks[None] = 0
        self._last: Outcome | None = None

    def look(self, outcome: Outcome) -> None:
        last, self._last, self._calls = self._last, outcome, self._calls + 1
        if self._calls % CHECK_EVERY or last is None or not (self._streaks or self._grids):
            return
        row = self._calls // CHECK_EVERY % len(outcome.lanes)
        after = outcome.raw_next_observations[row]
        for leaf in list(self._grids):
            if (most := np.max(leaf.pick(after))) >= (leaf.classes or 4 * leaf.top):
                self._grids.remove(leaf)
                log.warning(
                    "the observation %s was taken for a grid of small ids, but now holds %d. Set "
                    "task.symbols to the number of ids, or to 0 for pixels, and train anew.",
                    ".".join(leaf.path) or "array", most,
                )  # fmt: skip
        for key in list(self._streaks):
            now = outcome.exact_achieved[row] if key is None else np.ravel(key.pick(after))
            if np.abs(now).max(initial=0) < 1024:
                continue
            if key is not None:
                self._count(key, np.ravel(key.pick(outcome.raw_observation(row))), now)
            elif np.array_equal(last.lanes, outcome.lanes):
                self._count(key, last.exact_achieved[row], now)

    def _count(self, key: Leaf | None, before: Array, now: Array) -> None:
        move, size = np.abs(now.astype(float) - before), np.abs(now)
        moved = move > 1e-12 * size
        lost = (size >= 1024) & (_rounding(size) > 0.05 * move)
        streak = self._streaks[key]
        self._streaks[key] = streak = np.where(moved, (streak + 1) * lost, streak)
        if streak.max() >= PATIENCE:
            del self._streaks[key]
            name = "achieved_goal" if key is None else ".".join(key.path) or "the observation"
            log.warning(
                "%s has reached %.3g, where float32 loses its moves. Set task.precise=true to keep "
                "it in float64, and train anew.",
                name, size[streak.argmax()],
            )  # fmt: skip


def _action_keys(contract: Contract) -> str:
    leaves = contract.action_leaves
    named = [f"{'.'.join(leaf.keys)} ({leaf.actions})" for leaf in leaves]
    return ", ".join(named) if leaves[0].path else "one array"


def _precise(leaf: Leaf, precise: bool) -> dict[str, Any]:
    """An env may give float64 where it declares float32."""
    widened = precise and leaf.dtype == "float32"
    return {"precise": precise, "dtype": "float64" if widened else leaf.dtype}


def _follows(first: Outcome, second: Outcome) -> bool:
    return np.array_equal(
        first.next_observation.achieved_goal[0], second.observation.achieved_goal[0]
    )


def _rounding(size: Array) -> Array:
    """The gap between neighbouring float32 numbers of this size, within a factor of 2."""
    return size * 2.0**-23


def _loses(values: Array, moves: Array) -> bool:
    """Whether float32 is too coarse for these values, [N, size], or their moves, [M, size]."""
    size, spread = np.abs(values.astype(float)).max(0), np.ptp(values.astype(float), axis=0)
    if size.max(initial=0) >= LARGE or (values == values.astype(np.float32)).all():
        return bool(size.max(initial=0) >= LARGE)
    move = np.abs(moves).max(0, initial=0)
    scale = np.where(move > 1e-12 * size, move, np.where(spread > 1e-12 * size, spread, np.inf))
    by_entry = (size >= 16) & (_rounding(size) > 0.01 * scale)
    as_a_whole = _rounding(size.max()) > 1e-3 * spread.max() > 1e-12 * size.max()
    return bool(by_entry.any() or as_a_whole)


def _grid(
    leaf: Leaf, frames: Array, declared: int, symbols: int | None, is_minigrid: bool
) -> dict[str, Any]:
    """Ids become categories if their number is known, and else are scaled to their own range."""
    shape, seen = leaf.shape, int(frames.max())
    fields: dict[str, Any] = {
        "channels_last": len(shape) == 3 and 4 < shape[2] < shape[0] == shape[1]
    }
    if symbols is not None:
        return fields | {"classes": symbols}
    if is_minigrid and 0 < seen < MINIGRID_IDS:
        return fields | {"classes": MINIGRID_IDS}
    if seen <= declared < MOST_IDS:
        return fields | {"classes": declared + 1}
    if (
        seen < (MOST_BOARD_IDS if max(shape) <= BOARD else MOST_IDS)
        and np.ptp(frames, axis=1).any()
    ):
        return fields | {"top": seen}
    return fields | {"top": declared if seen <= declared else 255}


def _changed(contract: Contract, change: Callable[[Leaf, bool], dict[str, Any]]) -> Contract:
    def layout(name: str) -> Layout:
        leaves = getattr(contract.spec, name).leaves
        new = {x: Leaf(**dict(x) | change(x, name == "goal")) for x in dict.fromkeys(leaves)}
        return Layout(leaves=tuple(new[leaf] for leaf in leaves))

    fields = {name: getattr(contract, name) for name in Contract.model_fields}
    layouts: dict[str, Any] = {name: layout(name) for name in ("state", "pixels", "goal")}
    fields["spec"] = Spec(**dict(contract.spec) | layouts)
    return Contract(**fields)

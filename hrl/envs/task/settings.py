"""Following the attributes of an env that its `compute_reward` reads, such as a tolerance."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from hrl.core.batch import Batch
from hrl.core.errors import InputError, unknown
from hrl.core.spaces import Array
from hrl.envs import layers
from hrl.envs.pool import EnvStep

MAX_REVERSALS = 4
"""A setting that changes direction this often in each env is no curriculum."""


def numeric_attributes(env: Any) -> Iterator[tuple[str, layers.Address]]:
    """Every number and flag that the env holds, with a name such as `MyEnv.config.tolerance`."""
    chain = layers.layers(env)
    for address, value in layers.attributes(env):
        if isinstance(value, int | float | np.integer | np.floating):
            yield ".".join([type(chain[address[0]]).__name__, *address[1:]]), address


class RewardSettings:
    """Keeps these attributes of the scoring env equal to those of the training envs.

    Back ends report their values in `info`, from before and after each step. The scoring env takes
    the values that changed last, so all of replay is scored with the current ones.
    """

    def __init__(self, env: Any, names: Sequence[str]) -> None:
        known = dict(numeric_attributes(env)) if names else {}
        for name in set(names) - known.keys():
            raise InputError(f"task.facts.reward_settings: {unknown('attribute', name, known)}")
        self._env, self._names, self.addresses = env, names, [known[name] for name in names]
        self._now = self._measured = self.read()
        self._by_lane, self._direction = np.empty((2, 0, len(names)))
        self._reversals = np.zeros(len(names))

    def read(self) -> Array:
        return np.array(layers.read_settings(self._env, self.addresses))

    def write(self, values: Array) -> None:
        for address, value in zip(self.addresses, values.tolist(), strict=True):
            old = layers.get(self._env, address)
            is_whole = isinstance(old, int | np.integer) and value.is_integer()
            layers.put(self._env, address, type(old)(value) if is_whole else value)

    def follow(self, step: EnvStep, report: Callable[[str], None], is_first: bool) -> bool:
        """Adopt the values after these steps. Returns whether the tolerance may have changed."""
        lanes, (before, after) = step.lanes, self._reported(step)
        if (more := lanes[-1] + 1 - len(self._by_lane)) > 0:
            self._by_lane = np.pad(self._by_lane, [(0, more), (0, 0)], constant_values=np.nan)
            self._direction = np.pad(self._direction, [(0, more), (0, 0)])
        if not (changed := after != (last := self._by_lane[lanes])).any():
            return False
        direction = np.nan_to_num(np.sign(after - last))
        self._reversals += (direction * self._direction[lanes] < 0).sum(0) / len(self._by_lane)
        self._direction[lanes] = np.where(direction, direction, self._direction[lanes])
        self._by_lane[lanes] = after
        differs = ~np.isclose(before, before[0], 0.02, 0).all(0) & (before == after).all(0)
        if (unsteady := (self._reversals >= MAX_REVERSALS) | (is_first & differs)).any():
            report(
                f"compute_reward reads `{self._names[unsteady.argmax()]}`, which differs from one "
                "episode to another and is not passed in `info`"
            )
        self._now = after[changed.any(1)][-1]
        self.write(self._now)
        if np.allclose(self._now, self._measured, rtol=0.02, atol=0):
            return False
        self._measured = self._now
        return True

    def score(
        self, reward: Callable[[Batch], Array], rows: Batch, step: EnvStep, expected: Array
    ) -> Array:
        """The reward of each step under the settings that its env used, [N].

        An env may change them before or after it computes a reward. Of the two results, the one
        that is nearer to `expected` is taken.
        """
        reported = self._reported(step)
        results = np.tile(reward(rows), (2, 1))
        if (apart := (reported != self._now).any(-1)).any():
            for values in np.unique(reported[apart], axis=0):
                side, row = (reported == values).all(-1).nonzero()
                self.write(values)
                results[side, row] = reward(rows[row])
            self.write(self._now)
        return np.where(np.less(*np.abs(results - expected)), *results)

    def _reported(self, step: EnvStep) -> Array:
        """The values before and after each step, [2, N, settings]."""
        has, values = step.infos.entry((layers.SETTINGS,))
        count, size = len(step.lanes), len(self._names)
        values = np.reshape(values, (count, -1, size)) if has is None else self._now
        return np.broadcast_to(values, (count, 2, size)).swapaxes(0, 1)

"""Checking, all through a run, that relabelled rewards are what the env's `step` would pay."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hrl.core.batch import Batch
from hrl.core.spaces import Array
from hrl.core.state import Stateful
from hrl.envs import layers
from hrl.envs.pool import Outcome

FIX = "Move all that depends on the goal into compute_reward, or set task.reward or task.radius."
LEAST_FAR = 10
"""Steps away from the goal that must be seen before any near it is judged."""
MOST_ODD = 2.5
LEAST_FOR_A_TREND = 500
MANY_LANES = 256
log = logging.getLogger("hrl")


class Evidence(NamedTuple):
    """N steps, under their own goals. Every array is [N]."""

    rest: Array
    """What `step` paid beyond the task's reward."""
    paid: Array
    computed: Array
    """What the reward function gives."""
    in_full: Array
    """What it gives exactly on the goal."""
    reached: Array
    success: Array
    """1, 0 or NaN, as the env reports it."""
    distance: Array
    distance_before: Array
    timed_out: Array


class RewardMonitor(Stateful):
    """Tells whether what `step` pays beyond the task's reward depends on the goal.

    A cost that ignores the goal takes the same range of values at the goal as away from it. So a
    step at the goal is odd if its rest lies further outside that range than the range is wide. If
    the rest is constant elsewhere, the first odd success gives the `bonus`. After three more odd
    steps, or if the rest is all but a function of the distance to the goal, there is one warning.
    The steps at a time limit have a range of their own, since an env may charge for running out.
    """

    unsaved = ("tested", "warned")

    def __init__(self) -> None:
        self.bonus, self.calls = 0.0, 0
        self.tested = self.warned = False
        """Whether rests were tested by moving the env's goal, and whether the user was told."""
        self.far, self.low, self.high = np.zeros(2, int), np.zeros(2), np.zeros(2)
        """Before and at a time limit: steps away from the goal, and the range of their rests."""
        self.odd, self.last_odd, self.scale = 0.0, 0.0, 0.0
        self.moments = np.zeros((6, 6))
        """Over recent steps, the sum of x x^T, with x = (1, d, d^2, d before, computed, rest)."""

    def is_curious(self, rest: Array) -> bool:
        """False for the usual env, which pays exactly the task's reward.

        With many lanes and no bonus left to find, a step now and then is evidence enough.
        """
        self.calls += 1
        if len(rest) >= MANY_LANES and (self.tested or self.bonus) and self.calls % 7:
            return False
        settled = self.far[0] >= LEAST_FAR and not (self.low.any() or self.high.any())
        return not self.warned and not (settled and np.abs(rest).max() <= 1e-4 * self.scale)

    def observe(self, seen: Evidence) -> Array:
        """Returns the rests, less any bonus that they reveal."""
        self.scale = max(self.scale, float(np.abs([seen.paid, seen.in_full]).max(initial=0)))
        slack, kind = 1e-4 * self.scale, seen.timed_out.astype(int)
        rest = np.where(np.abs(seen.rest) > slack, seen.rest, 0)
        as_if_there = (rest != 0) & (np.abs(seen.paid - seen.in_full) <= slack)
        near = seen.reached | (seen.success == 1)
        near |= as_if_there & (self.low[0] <= 0 <= self.high[0])
        for k in (0, 1):
            if len(far := rest[~near & (kind == k)]):
                known = [self.low[k], self.high[k]] if self.far[k] else []
                self.low[k], self.high[k] = min([far.min(), *known]), max([far.max(), *known])
                self.far[k] += len(far)
        if self.far[0] < LEAST_FAR:
            return seen.rest
        odd, sure = near & self._is_odd(rest, kind, slack), seen.reached & (seen.success != 0)
        is_new = not (self.tested or self.bonus or self.odd) and self.high[0] - self.low[0] <= slack
        if is_new and (first := odd & sure & ~seen.timed_out).any():
            self.bonus = float(rest[first][0] - self.low[0])
            return self.observe(seen._replace(rest=seen.rest - self.bonus * seen.reached))
        # The count fades, so that rounding at the rim of the goal never adds up to a warning.
        self.odd *= (
            0.998 ** int(near.sum()) * self._is_odd(self.last_odd, np.arange(2), slack).any()
        )
        if odd.any():
            self.odd += float(odd.sum() if odd.mean(where=near) > 0.002 else 0)
            self.last_odd = float(rest[odd][-1])
        if self.odd > MOST_ODD:
            self.warn(
                f"near the goal, the env's step pays {self.last_odd:+.3g} beside what its "
                "compute_reward gives here, as with a bonus, a new tolerance or noisy goals"
            )
        elif self._has_trend(Evidence(*(x[~near] for x in seen._replace(rest=rest))), slack):
            self.warn(
                "what the env's step pays beyond compute_reward follows the distance to the goal"
            )
        return seen.rest

    def warn(self, cause: str) -> None:
        if not self.warned:
            log.warning("%s, so relabelled rewards are wrong. %s", cause, FIX)
        self.warned = True

    def _is_odd(self, rest: Any, kind: Array, slack: float) -> Array:
        """A range that rests on too few steps judges nothing."""
        margin = np.where(self.far < LEAST_FAR, np.inf, self.high - self.low + slack)
        return (rest < (self.low - margin)[kind]) | (rest > (self.high + margin)[kind])

    def _has_trend(self, seen: Evidence, slack: float) -> bool:
        d = seen.distance.astype(float)
        x = np.stack([np.ones_like(d), d, d * d, seen.distance_before, seen.computed, seen.rest], 1)
        self.moments += x.T @ x
        if self.moments[0, 0] < LEAST_FOR_A_TREND:
            return False
        means, self.moments = self.moments / self.moments[0, 0], np.zeros((6, 6))
        spread = means[1:, 1:] - np.outer(means[0, 1:], means[0, 1:])
        explained = spread[-1, :-1] @ np.linalg.lstsq(spread[:-1, :-1], spread[:-1, -1], 1e-9)[0]
        # A good policy's costs follow the distance too, though less closely.
        share = 0.9999 if self.tested else 0.95
        return bool(spread[-1, -1] > slack**2 and explained > share * spread[-1, -1])


class SettingsFollower:
    """Keeps the numbers that shape the reward, such as a tolerance, as the training envs have them.

    Back ends report them in `info`. The scoring env takes the values that changed last.
    """

    def __init__(
        self, env: Any, addresses: Sequence[layers.Address], examples: Batch, monitor: RewardMonitor
    ) -> None:
        self.addresses, self.examples = addresses, examples
        self._env, self._monitor = env, monitor
        self._now = self._measured = np.array(layers.read_settings(env, addresses))
        self._reported = self._now[None]
        self._by_lane, self._direction = np.empty((2, 0, len(addresses)))
        self._turns = np.zeros(len(addresses))

    def follow(self, outcome: Outcome) -> bool:
        """Returns whether they have changed enough to measure the radius again."""
        has, values = outcome.infos.entry((layers.SETTINGS,))
        self._reported = np.asarray(values, float) if has is None else self._now[None]
        if has is not None:
            return False
        lanes, values = outcome.lanes, self._reported
        if (more := lanes[-1] + 1 - len(self._by_lane)) > 0:
            self._by_lane = np.pad(self._by_lane, [(0, more), (0, 0)], constant_values=np.nan)
            self._direction = np.pad(self._direction, [(0, more), (0, 0)])
        if not (changed := values != (last := self._by_lane[lanes])).any():
            return False
        direction = np.nan_to_num(np.sign(values - last))
        self._turns += (direction * self._direction[lanes] < 0).sum(0) / len(self._by_lane)
        self._direction[lanes] = np.where(direction, direction, self._direction[lanes])
        self._by_lane[lanes] = values
        unsteady = (self._turns >= 4) | (np.isnan(last).all(0) & (values != values[0]).any(0))
        if unsteady.any():
            name = self.addresses[int(unsteady.argmax())][-1]
            self._monitor.warn(
                f"compute_reward reads the env's `{name}`, which differs from one episode to "
                "another and is not passed in `info`"
            )
        self._now = values[changed.any(1)][-1]
        self._apply(self._now)
        if np.allclose(self._now, self._measured, rtol=0.02, atol=0):
            return False
        self._measured = self._now
        return True

    def score(self, reward: Callable[[Batch], Array], batch: Batch) -> Array:
        """The reward of the steps that were last followed, each under its own env's settings."""
        result = reward(batch)
        if (apart := (self._reported != self._now).any(1)).any():
            for values in np.unique(self._reported[apart], axis=0):
                rows = (self._reported == values).all(1)
                self._apply(values)
                result[rows] = reward(batch[rows])
            self._apply(self._now)
        return result

    def _apply(self, values: Array) -> None:
        for address, value in zip(self.addresses, values.tolist(), strict=True):
            old = layers.get(self._env, address)
            is_whole = isinstance(old, int | np.integer) and value.is_integer()
            layers.put(self._env, address, type(old)(value) if is_whole else value)

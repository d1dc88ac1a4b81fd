"""Checking throughout training that relabelled rewards are those that the env's `step` gives.

A step's *residual* is the reward from `step` minus the task's reward for the same goal. Relabelling
keeps the residual, which is right only if the residual does not depend on the goal.
"""

import logging
from typing import Any, NamedTuple

import numpy as np

from hrl.core.errors import RunError
from hrl.core.spaces import Array
from hrl.core.state import Stateful

WRONG_REWARDS = (
    "{}, so relabelled rewards would be wrong. Set task.radius or task.reward, or move all that "
    "depends on the goal into compute_reward. To train all the same, set task.strict=false."
)
MIN_FAR_STEPS = 10
"""How many steps away from the goal must be seen before a step near it is checked."""
MAX_OUTLIERS = 2.5
TREND_STEPS = 500
MANY_ENVS = 256
log = logging.getLogger("hrl")


class Evidence(NamedTuple):
    """N steps, each scored for its own goal. Every array is [N]."""

    residual: Array
    step_reward: Array
    computed: Array
    """The result of `compute_reward`."""
    on_goal: Array
    """The result of `compute_reward` if the step had ended exactly on the goal."""
    reached: Array
    success: Array
    """The env's success flag: 1, 0, or NaN if it gives none."""
    distance: Array
    distance_before: Array
    timed_out: Array


class RewardMonitor(Stateful):
    """Stops the run if residuals depend on the goal.

    A cost that ignores the goal has the same range at the goal as away from it. So a step near the
    goal is an outlier if its residual is outside that range by more than the range's width. Three
    outliers stop the run, and so does a residual that is nearly a function of the distance.
    """

    unsaved = ("_tested", "_strict", "_warned")

    def __init__(self, tested: bool, strict: bool) -> None:
        """`tested` says whether probing has measured the bonus, by moving the env's goal."""
        self._tested, self._strict, self._warned = tested, strict, False
        self.bonus = 0.0
        """The bonus at the goal as the first success showed it, if probing could not measure it."""
        self.far, self.low, self.high = np.zeros(2, int), np.zeros(2), np.zeros(2)
        """The number of steps away from the goal, and the range of their residuals.

        Index 1 is for steps at a time limit, since an env may charge for running out of time.
        """
        self.odd, self.last_odd = 0.0, 0.0
        """A decaying count of outliers, and the residual of the latest."""
        self.calls, self.scale = 0, 0.0
        self.moments = np.zeros((6, 6))
        """The sum of x x^T over recent steps, for x = (1, d, d^2, d before, computed, residual)."""

    def wants(self, residual: Array) -> bool:
        """Whether these steps need to be observed. In most envs, all residuals are zero."""
        self.calls += 1
        if len(residual) >= MANY_ENVS and (self._tested or self.bonus) and self.calls % 7:
            return False  # with so many envs, every seventh step is enough evidence
        is_usual = self.has_seen_only_zeros and np.abs(residual).max() <= 1e-4 * self.scale
        return not (self._warned or is_usual)

    @property
    def has_seen_only_zeros(self) -> bool:
        return self.far[0] >= MIN_FAR_STEPS and not any([*self.low, *self.high])

    def observe(self, seen: Evidence) -> Array:
        """Check these steps, and return the part of each reward that ignores the goal, [N]."""
        self.scale = max(self.scale, float(np.abs([seen.step_reward, seen.on_goal]).max(initial=0)))
        slack, kind = 1e-4 * self.scale, seen.timed_out.astype(int)
        residual = np.where(np.abs(seen.residual) > slack, seen.residual, 0)
        as_on_goal = (residual != 0) & (np.abs(seen.step_reward - seen.on_goal) <= slack)
        near = seen.reached | (seen.success == 1) | as_on_goal & (self.low[0] <= 0 <= self.high[0])
        for k in (0, 1):
            if len(far := residual[~near & (kind == k)]):
                known = [self.low[k], self.high[k]] if self.far[k] else []
                self.low[k], self.high[k] = min([far.min(), *known]), max([far.max(), *known])
                self.far[k] += len(far)
        if self.far[0] < MIN_FAR_STEPS:
            return seen.residual

        outlier = near & self._is_outlier(residual, kind, slack)
        surely_reached = seen.reached & (seen.success != 0)
        may_be_bonus = outlier & surely_reached & ~seen.timed_out
        is_constant = self.high[0] - self.low[0] <= slack
        if is_constant and not (self._tested or self.bonus or self.odd) and may_be_bonus.any():
            self.bonus = float(residual[may_be_bonus][0] - self.low[0])
            return self.observe(seen._replace(residual=seen.residual - self.bonus * seen.reached))

        # The count decays, so that rounding at the edge of the goal never adds up to a stop.
        still_odd = self._is_outlier(self.last_odd, np.arange(2), slack).any()
        self.odd *= 0.998 ** int(near.sum()) * still_odd
        if outlier.any():
            self.odd += float(outlier.sum() if outlier.mean(where=near) > 0.002 else 0)
            self.last_odd = float(residual[outlier][-1])
        if self.odd > MAX_OUTLIERS:
            self.report(
                f"near the goal, the env's step gives {self.last_odd:+.3g} more than its "
                "compute_reward, as with a late bonus, a hidden tolerance or noisy goals"
            )
        elif self._has_trend(
            Evidence(*(x[~near] for x in seen._replace(residual=residual))), slack
        ):
            self.report("the env's step adds a reward that follows the distance to the goal")
        # Where the env and the task disagree about arrival, that difference belongs to the goal.
        usual = seen.residual.clip(self.low[kind], self.high[kind])
        return np.where(outlier & ~surely_reached, usual, seen.residual)

    def report(self, cause: str) -> None:
        """Stop the run because relabelled rewards are wrong. Unless it is strict, warn once."""
        if self._strict:
            raise RunError(WRONG_REWARDS.format(cause))
        if not self._warned:
            log.warning("%s, so relabelled rewards are wrong.", cause)
        self._warned = True

    def _is_outlier(self, residual: Any, kind: Array, slack: float) -> Array:
        margin = np.where(self.far < MIN_FAR_STEPS, np.inf, self.high - self.low + slack)
        return (residual < (self.low - margin)[kind]) | (residual > (self.high + margin)[kind])

    def _has_trend(self, far: Evidence, slack: float) -> bool:
        """Whether a regression on the distance explains nearly all variance of recent residuals."""
        d = far.distance.astype(float)
        x = np.stack(
            [np.ones_like(d), d, d * d, far.distance_before, far.computed, far.residual], 1
        )
        self.moments += x.T @ x
        if self.moments[0, 0] < TREND_STEPS:
            return False
        means, self.moments = self.moments / self.moments[0, 0], np.zeros((6, 6))
        cov = means[1:, 1:] - np.outer(means[0, 1:], means[0, 1:])
        explained = cov[-1, :-1] @ np.linalg.lstsq(cov[:-1, :-1], cov[:-1, -1], 1e-9)[0]
        # A good policy's action costs follow the distance too, though less closely.
        share = 0.9999 if self._tested else 0.95
        return bool(cov[-1, -1] > slack**2 and explained > share * cov[-1, -1])

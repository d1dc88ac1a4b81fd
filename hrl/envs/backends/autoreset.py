"""Checking that a `VectorEnv` resets its envs as its autoreset mode says.

If it does not, stored transitions join two episodes. The evidence is in the observations: a reset
makes them jump by more than ordinary steps do. The jump should come after an episode's last
observation, and only in the env that was reset.
"""

import numpy as np
from gymnasium.vector import AutoresetMode

from hrl.core.errors import InputError
from hrl.core.spaces import Array

WATCHED_LANES = 16
EPISODES = 12
"""The check stops once it has seen this many episodes end."""
MIN_FAULTS = 3
FIX = (
    "Set metadata['autoreset_mode'] to the gymnasium.vector.AutoresetMode that it follows. If it "
    "resets in an episode's last step, return a copy of the last observation in info['final_obs']."
)


class AutoresetError(InputError):
    """A `VectorEnv` does not follow its autoreset mode."""


class AutoresetCheck:
    """Watches the first episodes of `count` envs. Observations are flat, [len(lanes), size]."""

    def __init__(self, count: int) -> None:
        self.count = min(count, WATCHED_LANES)
        self._latest: dict[int, Array] = {}
        self._end_jumped: dict[int, bool] = {}
        """For each lane whose episode has just ended, whether its last step was a jump."""
        self._range: tuple[Array, Array] | None = None
        """The least and the greatest change of each entry in an ordinary step."""
        self._episodes = self._faults = self._mask_faults = 0

    @property
    def is_done(self) -> bool:
        return self._episodes >= EPISODES

    def on_step(self, lane: int, observation: Array, ended: bool) -> None:
        change, self._latest[lane] = observation - self._latest[lane], observation
        if ended:
            self._end_jumped[lane] = self._is_jump(change)
        else:
            low, high = self._range or (change, change)
            self._range = np.minimum(low, change), np.maximum(high, change)

    def on_reset(
        self, lane: int, observation: Array, mode: AutoresetMode, ended: bool, rewarded: bool
    ) -> None:
        """Check the first observation of an episode.

        Under NEXT_STEP it comes from a step, which should be neither `ended` nor `rewarded`.
        """
        change = observation - self._latest.get(lane, observation)
        self._latest[lane] = observation
        if (end_jumped := self._end_jumped.pop(lane, None)) is None:
            return
        if change.any():
            has_reset = self._is_jump(change)
            is_suspect = ended or end_jumped or (rewarded and self._range is not None)
        else:  # outside NEXT_STEP, this means that the last observation was the new episode's
            has_reset, is_suspect = False, ended or (end_jumped and mode != AutoresetMode.NEXT_STEP)
        self._episodes += 1
        self._faults += is_suspect and not has_reset
        if self._faults >= MIN_FAULTS and self._faults > self._episodes / 2:
            raise AutoresetError(
                f"this VectorEnv does not reset its envs as the autoreset mode {mode.name} "
                f"requires, so stored steps would join two episodes. {FIX}"
            )

    def on_masked_reset(self, others: dict[int, Array]) -> None:
        """Check the observations of the envs that a `reset_mask` left out."""
        changes = [x - self._latest[lane] for lane, x in others.items()]
        self._latest |= others
        self._mask_faults += any(x.any() and self._is_jump(x) for x in changes)
        if self._mask_faults >= MIN_FAULTS:
            raise AutoresetError(
                "this VectorEnv has the autoreset mode DISABLED, but its reset also changes envs "
                "that options['reset_mask'] leaves out. Reset only the envs in that mask."
            )

    def _is_jump(self, change: Array) -> bool:
        if self._range is None:
            return False
        low, high = self._range
        margin = high - low + 1e-3 * np.maximum(-low, high)
        return bool(((change < low - margin) | (change > high + margin)).any())

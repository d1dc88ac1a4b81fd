"""Keeps `batch.bounds` valid while stages change rewards.

Learners clip their value targets to `batch.bounds`, and some to `batch.extras["ceiling"]`, which is
an upper bound for each transition. If a later stage changes a reward by x, a value can change by up
to x / (1 - discount), so both bounds must widen by that much.
"""

import numpy as np

from hrl.core.arrays import Function, copy, move
from hrl.core.batch import Batch
from hrl.roles.experience import Stage


def maintains_bounds(process: Function) -> Function:
    """Mark a stage's `process` that keeps the bounds valid itself. An override is not marked."""
    process.maintains_bounds = True  # type: ignore[attr-defined]
    return process


def process_within_bounds(stage: Stage, batch: Batch) -> Batch:
    """Run `stage`, and widen the bounds by the largest changes that it has ever made to values.

    The widening lasts, since a rare bonus also raises the values in batches that do not contain it.
    A stage that sets new bounds itself keeps them.
    """
    if (bounds := batch.bounds) is None or hasattr(stage.process, "maintains_bounds"):
        return stage.process(batch)
    reward, discount = (move(copy(x), None) for x in (batch.reward, batch.discount))
    batch = stage.process(batch)
    if len(batch) != len(reward):  # old and new transitions cannot be compared
        return batch.replace(bounds=None)
    new_reward, new_discount = move(batch.reward, None), move(batch.discount, None)
    change = np.asarray(new_reward, np.float64) - reward
    if (discount != new_discount).any():  # its effect depends on the next value
        change = change + np.outer(bounds, new_discount - discount)
    if change.any():
        shifts = change / np.maximum(1 - new_discount, 1e-12)
        low, high = stage.value_shift
        stage.value_shift = min(low, float(shifts.min())), max(high, float(shifts.max()))
    low, high = stage.value_shift
    if batch.bounds == bounds:
        batch.bounds = bounds[0] + low, bounds[1] + high
    if high and "ceiling" in batch.extras:
        batch.extras["ceiling"] = batch.extras["ceiling"] + high
    return batch

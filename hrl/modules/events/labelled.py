"""Events whose bounds and kinds come from a dataset's skill labels."""

import numpy as np

from hrl.core.batch import places_in_runs
from hrl.core.spaces import Array
from hrl.modules.events.segments import Segments, Trajectories, kinds_of, moves, uninterrupted
from hrl.modules.events.table import Events

MIN_EFFECT = 1 / 4
"""A skill that changes the world in a smaller share of its runs is an approach, such as a reach."""


def labelled_segments(
    steps: Trajectories, events: Events, gap: int, labels: Array, is_recorded: Array
) -> Segments:
    """Find the changes that each labelled skill makes to the world. Its label is their kind.

    An event ends where another skill begins, or where the world rests, since a skill may be
    repeated. If one label moves different objects, the most common keeps its number, and the others
    get the numbers after the last label. The agent's own events join the recorded kinds.

    Args:
        steps: N steps.
        events: The table that has the tolerances.
        gap: An event ends when the world has been still for this many steps.
        labels: Each step's label, or a negative number, [N]. In the agent's own experience it is
            the kind that was commanded, which only decides between kinds that fit alike.
        is_recorded: Whether each step is from the dataset, [N].
    """
    latest = labels[np.maximum.accumulate(np.arange(len(labels)) * (labels >= 0))]
    ends = steps.ends | (is_recorded & (latest != np.roll(latest, -1)))
    first, last, moved = moves(steps, events.tolerance, events.still, gap, ends)
    label, recorded = labels[first], is_recorded[first]
    changed = (np.abs(steps.after[last] - steps.before[first]) > events.tolerance).any(1)
    runs = np.bincount(latest[ends & is_recorded & (latest >= 0)])
    masks, kind = np.zeros((len(runs), moved.shape[1]), bool), np.full(len(first), -1)
    for number in np.flatnonzero(runs):
        own = changed & recorded & (label == number)
        if own.sum() >= MIN_EFFECT * runs[number] and len((found := kinds_of(moved[own]))[0]):
            numbers = np.r_[number, len(masks) + np.arange(len(found[0]) - 1), -1]
            masks = np.vstack([masks, found[0][1:]])
            masks[number], kind[own] = found[0][0], numbers[found[1]]

    own = changed & ~recorded
    fits = np.asarray((masks >= moved[own, None]).all(-1))
    preference = (np.arange(len(masks)) == label[own, None]) / 2 - masks.sum(1)
    kind[own] = np.where(fits.any(1), np.where(fits, preference, -np.inf).argmax(1), -1)

    start = first - places_in_runs(steps.ends)[first]
    lead = np.maximum(start, np.append(0, last + 1)[:-1])
    return uninterrupted(Segments(lead, first, last, kind, masks).select(kind >= 0), steps, gap)

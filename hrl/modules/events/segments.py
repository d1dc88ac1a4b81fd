"""Cutting trajectories where objects come to rest. These functions take N steps in their order.

An *entry* is one number of the achieved goal. The *world* is the entries that describe objects,
which rest unless the agent acts on them. The others describe the agent's own *body*.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy  # which loads its parts only when they are used

from hrl.core.batch import last_in_runs, places_in_runs
from hrl.core.spaces import Array

STILL = 1 / 15
"""An entry is still in a step that changes it by less than this share of its tolerance."""
GUESSED_TOLERANCE = 1 / 10
"""Where the task gives no tolerance, it is this share of the entry's range."""
RAREST_KIND = 1 / 150
"""A kind with a smaller share of all events is taken for an accident."""
SIDE_EFFECT = 1 / 15
"""So is a kind that is this much rarer than one whose entries it moves too, as in a collision."""
SLOW = 0.15
"""A step is slow if it changes no entry of the state by more than this share of its top speed."""
AIMLESS = 0.7
"""A run of steps goes nowhere if its net change is at most this share of the path's length."""
MAX_MEASURED = 50_000
"""Statistics of single entries are computed on about this many steps."""


@dataclass
class Trajectories:
    """The achieved goals before and after N steps, each [N, size], and the episodes' ends, [N]."""

    before: Array
    after: Array
    ends: Array

    def __getitem__(self, entries: Array | list[int]) -> "Trajectories":
        return Trajectories(self.before[:, entries], self.after[:, entries], self.ends)

    @property
    def sample(self) -> slice:
        return slice(None, None, len(self.ends) // MAX_MEASURED + 1)

    def ranges(self) -> Array:
        """The range of each entry, without its outliers, [size]."""
        low, high = np.quantile(self.after[self.sample], [0.001, 0.999], axis=0)
        return np.where(high > low, high - low, np.ptp(self.after, axis=0))

    def is_binary(self) -> Array:
        """Whether each entry has only two values, as a switch has, [size]."""
        values = self.after[self.sample]
        return ((values == values.min(0)) | (values == values.max(0))).all(0)

    def still_limits(self, tolerance: Array) -> Array:
        """The largest change of each entry that counts as standing still, [size].

        Sensor noise raises it. Noise shows in successive changes of opposite signs: the median of
        their products is about -0.2 times their variance, so the limit is 4.5 standard deviations.
        """
        change = self.after - self.before
        products = change[:-1][self.sample] * change[1:][self.sample]
        noise = 10 * np.sqrt(-np.median(products, axis=0).clip(max=0)) if len(products) else 0
        return np.clip(noise, STILL * tolerance, tolerance)

    def moving(self, limits: Array) -> Array:
        """Whether each entry moves in each step, [N, size]."""
        return np.abs(self.after - self.before) > limits

    def settling(self, limits: Array) -> Array:
        """Which steps belong to a move that runs from its episode's first step on, [N]."""
        moving = self.moving(limits).any(1)
        return moving & (places_in_runs(~moving | self.ends) == places_in_runs(self.ends))

    def pauses(self, state: Array, limits: Array) -> Array:
        """Which steps belong to a run of slow ones that goes nowhere, [N].

        `state` is what was observed before each step, [N, entries]. A slow approach is no pause.
        """
        change = (np.roll(state, -1, 0) - state) * ~self.ends[:, None]
        change /= np.quantile(np.abs(change[self.sample]), 0.999, axis=0) + 1e-30
        is_slow = (np.abs(change) <= SLOW).all(1) & ~(self.ends | self.moving(limits).any(1))
        begins, change = (is_slow & ~np.roll(is_slow, 1))[is_slow], change[is_slow]
        net, path = (np.add.reduceat(x, np.flatnonzero(begins)) for x in (change, np.abs(change)))
        is_slow[is_slow] = (np.abs(net).sum(1) <= AIMLESS * path.sum(1))[np.cumsum(begins) - 1]
        return is_slow

    def moved(self, first: Array, last: Array, tolerance: Array) -> Array:
        """Which entries stray by half their tolerance in each of R runs of steps, [R, size]."""
        bounds = np.stack([first, last + 1], 1).ravel()
        values, start = np.vstack([self.after, self.after[-1:]]), self.before[first]
        high, low = (x.reduceat(values, bounds)[::2] for x in (np.maximum, np.minimum))
        return np.maximum(high - start, start - low) > tolerance / 2

    def runs(self, moving: Array, gap: int) -> tuple[Array, Array]:
        """The first and the last step of each run of `moving` steps, with pauses of up to `gap`."""
        steps = np.flatnonzero(moving)
        apart = (np.diff(steps) > gap + 1) | (np.diff(last_in_runs(self.ends)[steps]) > 0)
        return steps[np.r_[True, apart][: len(steps)]], steps[np.r_[apart, True][: len(steps)]]


@dataclass
class Segments:
    """E events, by the indices of their steps. All arrays but `masks` are [E]."""

    lead: Array
    """The first step of the approach to each event: the step after the previous one ended."""
    first: Array
    last: Array
    kind: Array
    masks: Array
    """The entries that each kind of event moves, [kinds, size]."""

    def select(self, kept: Array) -> "Segments":
        parts = (x[kept] for x in (self.lead, self.first, self.last, self.kind))
        return Segments(*parts, masks=self.masks)  # type: ignore[misc]


def world_entries(steps: Trajectories, gap: int) -> Array:
    """A mask of the entries of whole observations that place an object, [size].

    Such an entry rests in most steps, for about as long as the others do, and a run of its moves
    can leave it at a new value. A gripper rests too briefly, and a velocity or a spring returns to
    where it was. Copies of an earlier entry are left out. So is an entry that the agent does not
    set, such as a block's orientation: moves only nudge it, and it does not follow the body.
    """
    tolerance = GUESSED_TOLERANCE * steps.ranges()
    moving = steps.moving(steps.still_limits(tolerance))
    rest, is_nudged = np.zeros(len(tolerance)), np.zeros(len(tolerance), bool)
    for entry in np.flatnonzero(moving.any(0) & (moving.mean(0) < 0.5)):
        first, last = steps.runs(moving[:, entry], gap)
        start, end = steps.before[first, entry], steps.after[last, entry]
        if (np.abs(end - start) > tolerance[entry]).mean() > 0.05:
            rest[entry] = places_in_runs(moving[:, entry] | steps.ends).mean()
            is_nudged[entry] = np.square(end - start).mean() < (start.var() + end.var()) / 2
    if not rest.any():
        return rest > 0
    world = np.flatnonzero(rest >= np.median(rest[rest > 0]) / 3)
    with np.errstate(invalid="ignore", divide="ignore"):
        alike = np.abs(np.atleast_2d(np.corrcoef(steps.after[steps.sample][:, world].T)))
    world = world[~np.tril(alike > 0.999, -1).any(1)]
    body = steps.after[:, rest < np.median(rest[rest > 0]) / 3]
    for entry in world[is_nudged[world]]:
        rows = moving[:, entry]
        is_nudged[entry] = best_line(body[rows], steps.after[rows, entry]).r_squared < 0.5
    free_moves = np.asarray(moving[:, world[~is_nudged[world]]].any(1))
    kept = [x for x in world if not is_nudged[x] or free_moves[moving[:, x]].mean() < 0.5]
    return np.isin(np.arange(len(tolerance)), kept)


class Line(NamedTuple):
    """The least-squares fit `y = gain * x[:, column] + offset`."""

    column: int = 0
    gain: float = 0.0
    offset: float = 0.0
    r_squared: float = 0.0


def best_line(x: Array, y: Array) -> Line:
    """Fit `y`, [N], to the one column of `x`, [N, size], that predicts it best."""
    if not x.size:
        return Line()
    centered = x - (mean := x.mean(0, np.float64))
    covariance, variance = (y - y.mean()) @ centered / len(y), centered.var(0) + 1e-30
    r_squared = covariance**2 / (variance * y.var() + 1e-30)
    gain = (covariance / variance)[best := int(r_squared.argmax())]
    return Line(best, gain, y.mean() - gain * mean[best], r_squared[best])


def moves(
    steps: Trajectories, tolerance: Array, still: Array, gap: int, ends: Array | None = None
) -> tuple[Array, Array, Array]:
    """The first and the last step of R runs of moves, and the entries they move, [R, size].

    What settles at the start of an episode is not the agent's doing, and is left out. A run ends
    with its episode or, if they are given, at any of the steps marked in `ends`.
    """
    moving = steps.moving(still).any(1) & ~steps.settling(still)
    pieces = steps if ends is None else Trajectories(steps.before, steps.after, ends)
    first, last = _split_between_objects(pieces, moving, tolerance, gap)
    moved = steps.moved(first, last, tolerance)
    return first[kept := moved.any(1)], last[kept], moved[kept]


def rest_segments(
    steps: Trajectories, tolerance: Array, still: Array, gap: int, is_aimless: bool = False
) -> Segments:
    """Find the runs of moves that leave some entry more than its tolerance from where it was.

    An event's kind is the set of entries that it moves. An infinite `tolerance` hides an entry.
    If the steps are those of an agent that `is_aimless` at first, most events are accidents, and a
    rare one may be a discovery. Kinds are then whole objects, however rare.
    """
    first, last, moved = moves(steps, tolerance, still, gap)
    lead = np.maximum(first - places_in_runs(steps.ends)[first], np.append(0, last + 1)[:-1])
    kept = (np.abs(steps.after[last] - steps.before[first]) > tolerance).any(1)
    if is_aimless:
        objects = same_object(moved[kept] & ~steps.is_binary())  # lights may flip in any pattern
        masks, kind = kinds_of(moved[kept] @ objects, 0, 1)
    else:
        masks, kind = kinds_of(moved[kept], RAREST_KIND, SIDE_EFFECT)
    found = Segments(lead[kept], first[kept], last[kept], kind, masks).select(kind >= 0)
    return uninterrupted(found, steps, gap)


def uninterrupted(found: Segments, steps: Trajectories, gap: int) -> Segments:
    """Drop the events that an episode's end cuts, unless that is how many of their kind end."""
    is_cut = last_in_runs(steps.ends)[found.last] - found.last < gap
    often_cut = 4 * np.bincount(found.kind, is_cut) > np.bincount(found.kind)
    return found.select(~is_cut | often_cut[found.kind])


def _split_between_objects(
    steps: Trajectories, moving: Array, tolerance: Array, gap: int
) -> tuple[Array, Array]:
    """Like `Trajectories.runs`, but a shorter pause ends a run if another object moves next."""
    first, last = steps.runs(moving, 0)
    moved, is_first = (
        steps.moved(first, last, tolerance),
        np.isin(first, steps.runs(moving, gap)[0]),
    )
    for parts in np.split(np.arange(len(first)), np.flatnonzero(is_first)[1:]):
        if len(parts := parts[moved[parts].any(1)]) > 1:
            earlier = np.logical_or.accumulate(moved[parts[:-1]])
            later = np.logical_or.accumulate(moved[parts[:0:-1]])[::-1]
            is_first[parts[1:]] = ~(earlier & later).any(1)
    # Those runs show which entries form an object, and that separates a, b, a in quick succession.
    runs = np.logical_or.reduceat(moved, np.flatnonzero(is_first)) if len(moved) else moved
    parts = np.flatnonzero(moved.any(1))
    objects = moved[parts] @ same_object(runs)
    is_first[parts[1:]] |= ~(objects[1:] & objects[:-1]).any(1)
    return first[is_first], last[np.roll(is_first, -1)]


def same_object(moved: Array) -> Array:
    """Which pairs of entries are parts of one object, [size, size], given E events, [E, size].

    An entry is part of one object with those that move in two of three of its events.
    """
    together = moved.T.astype(np.float32) @ moved
    is_joined = together > np.maximum(2 / 3 * together.diagonal(), 1)[:, None]
    objects = scipy.sparse.csgraph.connected_components(is_joined, directed=False)[1]
    return objects[:, None] == objects


def kinds_of(
    moved: Array, rarest: float = RAREST_KIND, side_effect: float = SIDE_EFFECT
) -> tuple[Array, Array]:
    """Group E events by the entries that they moved, [E, size].

    An event that moved only some entries of a more common kind belongs to that kind, as when a
    block happens to keep its x. Returns the kinds' masks, the most common first, and each event's
    kind, which is -1 for an accident.
    """
    masks, mask_of, counts = np.unique(moved, axis=0, return_inverse=True, return_counts=True)
    kinds, kind_of = list[int](), np.zeros(len(masks), np.int64)
    for index in np.argsort(-counts, kind="stable"):
        holding = np.flatnonzero((masks[kinds] >= masks[index]).all(1))
        kind_of[index] = holding[0] if len(holding) else len(kinds)
        kinds += [index] * (not len(holding))
    totals, masks = np.bincount(kind_of, counts), masks[kinds]
    parts = ((masks[:, None] >= masks).all(-1) * totals).max(1, initial=0)
    least = np.maximum(side_effect * parts, max(rarest * len(moved), 2))
    order = np.argsort(-totals, kind="stable")
    order = order[(totals >= least)[order]]
    numbers = np.full(len(kinds), -1)
    numbers[order] = np.arange(len(order))
    return masks[order], numbers[kind_of][mask_of]

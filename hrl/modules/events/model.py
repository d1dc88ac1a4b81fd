"""A learned model of which events are possible, and where they lead."""

import abc
from collections.abc import Iterator

import numpy as np

from hrl.core.batch import Batch
from hrl.core.config import ModuleConfig
from hrl.core.limits import Count
from hrl.core.module import Module
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.modules.events import rules
from hrl.modules.events.finder import EventFinder
from hrl.modules.events.segments import Segments, Trajectories
from hrl.roles import Observer

MAX_EVENTS, SHUFFLES = 2000, 4
"""The most events of a kind that are used, and the number of shuffled copies of each."""
MAX_FAILURES = 1000
"""The number of its latest failed commands that the model keeps. Older ones had a worse skill."""
NEAR = 3.0
"""Offsets from other objects are told apart up to this many tolerances."""
MAX_PENALTY = 15.0
"""The penalty that breaking one rule adds, if that rule is certain."""
CROWDING = 0.2
"""The most that a tight spot adds to a cost. It only decides between plans of one length."""
EDGE = 0.3
"""The most that a state at the edge of a rule adds to a cost."""
PLACE_RADII = (1.8, 1.0)
"""Common outcomes are chosen this many tolerances apart: widely first, then in the gaps."""


class EventModel(Module):
    """The role of a module that predicts events. States are in the scaled units of `Events`."""

    @abc.abstractmethod
    def outcomes(self, kind: int, states: Array) -> Array:
        """The states that an event of this kind may lead to from N states, [N, outcomes, G]."""

    @abc.abstractmethod
    def penalty(self, kind: int, before: Array, after: Array) -> Array:
        """What N events of this kind should cost on top of one step each, [N].

        It is near 0 for an event that is possible, and 10 or more for one that surely is not.
        """


@register("event-rules")
class EventRules(EventModel, Observer):
    """Learns rules for what never happens, by comparing real events with shuffled ones.

    A shuffled event takes the other objects, the start or the outcome from elsewhere in the data.
    A rule is up to three thresholds that many shuffled events meet, and next to no real one does.
    That finds preconditions, such as a lock, and valid outcomes, such as that a block needs
    something under it. Whatever no rule forbids is taken to be possible, so the model is optimistic
    where it has little data. In training, the commands that failed are compared with the real
    events in the same way. It follows no single paper.

    It proposes the outcomes of the stored events that began most alike, and the most common ones.
    """

    class Config(ModuleConfig):
        alike: Count = 2
        """The number of outcomes that are proposed from the events that began most alike."""
        common: Count = 12
        """The number of common outcomes that are proposed for each kind."""

    config: Config

    def setup(self) -> None:
        self.finder: EventFinder = self.need(EventFinder)
        self.finder.listeners.append(self._learn)
        self.rules: dict[int, Array] = {}
        """For each kind, the boxes of `features` that its events avoid."""
        self.places: dict[int, Array] = {}
        """For each kind, the events whose outcomes stand for the most common ones."""
        self.axes: dict[int, Array] = {}
        """For each kind, pairs of an entry of its own and another on the same axis, [2, pairs]."""
        self.failures = np.zeros((0, 2 * self.spec.goal.size + 1))
        """For each failed command: the achieved goal before it, its target, and its kind."""

    def observe(self, batch: Batch) -> None:
        if "stuck" in batch.extras:  # a planner gave these commands
            events, kind = self.finder.events, batch.action[:, -1].astype(int)
            gaps = np.abs(batch.next_observation.achieved_goal - batch.action[:, :-1])
            missed = ((gaps > events.tolerance) & events.masks[kind]).any(1) & (kind >= 0)
            new = np.hstack([batch.observation.achieved_goal, batch.action])[missed]
            self.failures = np.vstack([self.failures, new])[-MAX_FAILURES:]

    def outcomes(self, kind: int, states: Array) -> Array:
        events = self.finder.events
        alike = events.most_alike(kind, states, self.config.alike)
        sources = np.hstack([alike, np.tile(self.places[kind], (len(states), 1))])
        return np.where(events.masks[kind], events.after[sources], states[:, None])

    def penalty(self, kind: int, before: Array, after: Array) -> Array:
        events, boxes = self.finder.events, self.rules[kind]
        features, gaps = self.features(kind, before, after)
        broken = rules.inside(features, boxes) @ np.minimum(boxes[:, 3, 0] / 3, MAX_PENALTY)
        known, end = (x[:, events.masks[kind]] for x in (events.after[events.kind == kind], after))
        beyond = np.maximum(end - known.max(0), known.min(0) - end).max(1)
        crowding = CROWDING * np.exp(-np.square(gaps / NEAR)).sum(1)
        # A skill may miss its target by the tolerance, so a precondition needs a margin.
        edge = EDGE * rules.nearness(features, boxes, before.shape[1])
        return broken + edge + (2 * beyond - 2).clip(0, MAX_PENALTY) + crowding

    def features(self, kind: int, before: Array, after: Array) -> tuple[Array, Array]:
        """What rules may test of N events, [N, F], and the gaps to the nearest like object, [N, 2].

        The features are the world before, the outcome and the move. For where the move starts and
        where it ends, they also hold the distance to each other entry on the same axis, and the
        offsets of the two nearest like objects. The gaps are from the same two places.
        """
        events, (own, other) = self.finder.events, self.axes[kind]
        mask, rows = events.masks[kind], np.arange(len(before))[:, None]
        start, end = before[:, mask], after[:, mask]
        blocks, gaps = (
            [before, end, end - start, np.abs(end - start)],
            np.full((len(end), 2), np.inf),
        )
        shift = (events.center[other] - events.center[own]) / events.tolerance[own]
        blocks += [
            abs(before[:, other] + shift - x[:, own]).clip(max=NEAR) for x in (before, after)
        ]
        peers = before[:, self._peers(kind)]
        for side, place in enumerate((start, end) if peers.size else ()):
            distances = np.linalg.norm(offsets := peers - place[:, None], axis=-1)
            nearest = np.argsort(distances, axis=1)[:, :2]
            parts = offsets[rows, nearest].reshape(len(end), -1), distances[rows, nearest]
            blocks += [x.clip(-NEAR, NEAR) for x in parts]
            gaps[:, side] = distances.min(1)
        return np.hstack(blocks, dtype=np.float32), gaps

    def metrics(self) -> dict[str, float]:
        return {"rules": sum(map(len, self.rules.values()))}

    def _peers(self, kind: int) -> Array:
        """The entries of the like objects, [objects, entries]: those of as many other entries."""
        events = self.finder.events
        mask, size = events.masks[kind], int(events.masks[kind].sum())
        is_peer = (events.masks.sum(1) == size) & ~(events.masks @ mask)
        is_peer &= size > 1 and not events.flips(kind)
        return events.masks[is_peer].nonzero()[1].reshape(-1, size)

    def _same_axis(self, kind: int) -> Array:
        """Entries lie on one axis if they have one tolerance, and share half of their range."""
        events = self.finder.events
        mask, (world,) = events.masks[kind], np.isfinite(events.tolerance).nonzero()
        tolerance = events.tolerance[world]
        values = events.after[:, world] * tolerance + events.center[world]
        low, high = np.quantile(values, [0.01, 0.99], axis=0)
        shared = np.minimum.outer(high, high) - np.maximum.outer(low, low)
        is_same = 2 * shared > np.maximum.outer(high, high) - np.minimum.outer(low, low)
        is_same &= np.isclose(tolerance[:, None], tolerance, rtol=0.1, atol=0)
        is_same &= np.outer(mask[world], ~mask[world]) & (not events.flips(kind))
        return world[np.argwhere(is_same).T]

    def _learn(self, steps: Trajectories, found: Segments, rows: Array) -> None:
        events, self.rules, self.places = self.finder.events, {}, {}
        self.axes = {kind: self._same_axis(kind) for kind in events.kinds.tolist()}
        for kind in events.kinds.tolist():
            own = self.rng.permutation(np.flatnonzero(events.kind == kind))[:MAX_EVENTS]
            before, after = events.before[own], events.after[own]
            real = self.features(kind, before, after)[0]
            shuffles = (self.features(kind, *pair)[0] for pair in self._shuffles(kind, own))
            boxes = rules.empty_boxes(real, shuffles)
            # An episode that ends at its goal stops the object early, by up to the tolerance. A
            # rule that holds only for where it stopped says nothing about where it may rest.
            is_cut = np.outer(steps.ends[found.last[own]], events.masks[kind])
            after[is_cut] += self.rng.uniform(-1, 1, is_cut.sum())
            blurred = self.features(kind, before, after)[0]
            added = rules.inside(blurred, boxes).sum(0) - rules.inside(real, boxes).sum(0)
            self.rules[kind] = boxes[added <= rules.FLUKES]
            outcomes = events.after[own[: MAX_EVENTS // 2]][:, events.masks[kind]]
            self.places[kind] = own[_cover(outcomes, self.config.common)]

    def _shuffles(self, kind: int, own: Array) -> Iterator[tuple[Array, Array]]:
        """Yield sets of the states before and after the events `own`, each shuffled in one way.

        The first set is the commands of this kind that failed, if there are enough.
        """
        events, rng, mask = self.finder.events, self.rng, self.finder.events.masks[kind]
        if len(failed := self.failures[self.failures[:, -1] == kind, :-1]) > rules.MIN_EVIDENCE:
            before, after = map(events.scaled, np.split(failed, 2, 1))
            yield before, after
        before, after = (np.tile(x[own], (SHUFFLES, 1)) for x in (events.before, events.after))
        anywhere = rng.choice(np.vstack([events.before, events.after]), len(before))
        yield before, rng.permutation(after)  # another event's outcome
        yield np.where(mask, before, anywhere), after  # the other objects are elsewhere
        yield anywhere, after  # the same outcome from any state
        yield anywhere, anywhere + after - before  # the same move from any state
        yield before, anywhere  # an outcome at which the object has ever rested
        yield before, np.where(rng.random(after.shape) < 0.5, anywhere, after)  # a mixture
        if len(peers := self._peers(kind)):  # the place of a like object
            taken = np.take_along_axis(before, rng.choice(peers, len(before)), 1)
            after[:, mask] = taken + rng.normal(0, 0.3, taken.shape)
            yield before, after


def _cover(points: Array, most: int) -> list[int]:
    """Choose up to `most` of the points, each the most crowded that is far from those before."""
    gaps, chosen = np.abs(points[:, None] - points).max(-1), list[int]()
    crowd = np.exp(-np.square(gaps)).sum(1)
    for radius in PLACE_RADII:
        while len(chosen) < most and (left := (gaps[chosen] > radius).all(0)).any():
            chosen.append(int((crowd * left).argmax()))
    return chosen

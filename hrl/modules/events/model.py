"""A learned model of which events are possible, and where they lead."""

import abc

import numpy as np
import pydantic
import torch
import torch.nn.functional as F

from hrl.core.config import ModuleConfig
from hrl.core.limits import Count, Rate, Rows, Widths
from hrl.core.module import Module
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import Request, TrainBatch
from hrl.learn.loss import LossValue, Scalars, loss
from hrl.modules.events.finder import EventFinder
from hrl.modules.events.segments import Segments, Trajectories
from hrl.nets.mlp import MLP
from hrl.roles import Learner

SLOTS, PEERS = 6, 2
"""The entries of the moved object that get inputs of their own, and the like objects that do."""
FAR = 99
"""The offset from an object that does not exist."""
JITTER = 0.2
"""The standard deviation of the noise on training examples, in units of the tolerance."""
CROWDING = 0.2
"""The most that a tight spot adds to a cost. It only decides between plans of one length."""
PLACE_RADIUS = 1.8
"""Outcomes within this many tolerances of each other are the same place."""


class EventModel(Module):
    """The role of a module that predicts events. States are in the scaled units of `Events`."""

    @abc.abstractmethod
    def outcomes(self, kind: int, states: Array) -> Array:
        """The states that an event of this kind may lead to from N states, [N, outcomes, G]."""

    @abc.abstractmethod
    def doubt(self, before: Array, kind: Array, after: Array) -> Array:
        """What N events should cost on top of one step each, [N].

        It is near 0 for an event that is possible, and 10 or more for one that is not.
        """


@register("event-classifier")
class EventClassifier(Learner, EventModel):
    """Learns which events are possible by telling real ones from shuffled ones.

    A shuffled event takes the other objects, the start or the outcome from elsewhere in the data.
    The classifier thereby learns preconditions, such as a lock, and valid outcomes, such as that a
    block needs something under it. The outcomes that it proposes are those of the stored events
    that began most alike, and the most common ones.
    """

    class Config(ModuleConfig):
        hidden: Widths = (128, 128, 128)
        """The widths of the hidden layers."""
        lr: pydantic.PositiveFloat = 1e-3
        """Adam's learning rate."""
        batch_size: Rows = 256
        """The number of real events in an update. There are as many shuffled ones."""
        updates: pydantic.PositiveInt = 4000
        """The most updates in all, plus one for each event that has been found."""
        updates_per_step: Rate = 4.0
        """Online, the number of updates for each decision of its level."""
        alike: Count = 2
        """The number of outcomes that are proposed from the events that began most alike."""
        common: Count = 12
        """The number of common outcomes that are proposed for each kind."""

    config: Config
    reads_rewards = False

    @loss(trains="network")
    def classifier_loss(self, batch: TrainBatch) -> LossValue:
        """The cross-entropy between the logits and `batch.reward`, which is 1 for a real event."""
        return F.binary_cross_entropy_with_logits(self.network(batch.inputs)[:, 0], batch.reward)

    def update(self, batch: TrainBatch) -> Scalars:
        """It learns from the finder's events, so the sample of replay only sets the pace."""
        events, count = self.finder.events, self.config.batch_size
        if not len(events) or self.gradient_steps >= self.config.updates + len(events):
            return {}
        inputs, _ = self._inputs(*self._examples(count))
        labels = (torch.arange(2 * count, device=self.device) < count).float()
        return self.descend(TrainBatch(inputs, labels, labels, labels, inputs[:, :0]))

    def doubt(self, before: Array, kind: Array, after: Array) -> Array:
        """2 max(0, -logit - 0.5), and a little for a start or an end that is near a like object."""
        inputs, gaps = self._inputs(before, kind, after)
        with torch.no_grad():
            logits = self.network(inputs)[:, 0].cpu().numpy()
        return 2 * (-logits - 0.5).clip(min=0) + CROWDING * np.exp(-np.square(gaps / 3)).sum(1)

    def outcomes(self, kind: int, states: Array) -> Array:
        events, common = (
            self.finder.events,
            self.places[self.finder.events.kind[self.places] == kind],
        )
        alike = events.most_alike(kind, states, self.config.alike)
        sources = np.hstack([alike, np.tile(common, (len(states), 1))])
        return np.where(events.masks[kind], events.after[sources], states[:, None])

    def setup(self) -> None:
        self.finder: EventFinder = self.need(EventFinder)
        self.finder.listeners.append(self._find_places)
        kinds, size = self.finder.events.masks.shape
        self.network = MLP(kinds + size + SLOTS * (3 + 2 * PEERS), self.config.hidden, 1)
        self.places = np.zeros(0, np.int64)
        """The events whose outcomes stand for each kind's most common ones."""
        self.spread = np.ones(size, np.float32)
        """The standard deviation of each scaled entry."""

    @property
    def request(self) -> Request:
        return Request(1, self.config.updates_per_step, start=0, raw=True)

    def _examples(self, count: int) -> tuple[Array, Array, Array]:
        """Draw `count` real events, followed by a shuffled copy of each."""
        events, rng = self.finder.events, self.rng
        weights = np.cumsum(events.counts[events.kind] ** -0.5)  # rare kinds are drawn more often
        drawn = weights.searchsorted(rng.random(count) * weights[-1])
        kind, before = events.kind[drawn], events.before[drawn]
        own, after = events.masks[kind], events.after[drawn]

        # `like` is another event of the same kind, and `other` any state in which the world rested.
        order = np.argsort(events.kind, kind="stable")
        like = order[events.kind[order].searchsorted(kind) + rng.integers(events.counts[kind])]
        other = events.after[rng.integers(len(events), size=count)]
        some = own & (rng.random(own.shape) < 0.5)
        starts = np.stack([
            np.where(own, before, other),  # the other objects are elsewhere
            np.where(own, before, other),
            np.where(own, other, before),  # another start, with the same outcome or the same move
            np.where(own, other, before),
            *[before] * 3,  # another outcome: the kind's, any state's, or a mixture
        ])  # fmt: skip
        ends = [after, after, after, after + other - before, events.after[like], other]
        ends.append(np.where(some, other, after))
        way, rows = rng.integers(len(ends), size=count), np.arange(count)
        before = np.vstack([before, starts[way, rows]])
        after = np.vstack([after, np.stack(ends)[way, rows]])
        noise = JITTER * rng.standard_normal((2, *before.shape), np.float32)
        noise *= np.isfinite(events.tolerance)
        return before + noise[0], np.tile(kind, 2), after + noise[1]

    def _inputs(self, before: Array, kind: Array, after: Array) -> tuple[torch.Tensor, Array]:
        """The kind, the world, the moved object, and its offsets from the nearest like objects.

        Two objects are alike if their kinds have as many entries, and share none. It also returns
        the distances from the move's start and end to the nearest like object, [N, 2].
        """
        events, rows = self.finder.events, np.arange(len(kind))[:, None]
        (entries, used), masks = events.slots(SLOTS), events.masks
        start, end = (x[rows, entries[kind]] * used[kind] for x in (before, after))
        spread = self.spread[entries[kind]]
        blocks = [kind[:, None] == np.arange(len(masks)), before / self.spread]
        blocks += [start / spread, end / spread, np.tanh((end - start) / 3)]
        known, sizes = events.kinds, masks.sum(1)
        is_peer = ((sizes[:, None] == sizes[known]) & ~(masks @ masks[known].T))[kind]
        peers = before[:, entries[known]] * used[known]
        gaps = []
        for place in (start, end):
            offsets = np.where(is_peer[..., None], peers - place[:, None], np.float32(FAR))
            offsets = np.pad(offsets, ((0, 0), (0, PEERS), (0, 0)), constant_values=FAR)
            squares = np.einsum("nks,nks->nk", offsets, offsets)
            nearest = offsets[rows, np.argsort(squares, axis=1)[:, :PEERS]]
            blocks.append(2 * np.tanh(nearest / 2).reshape(len(kind), -1))
            gaps.append(np.sqrt(squares.min(1)))
        inputs = np.hstack(blocks, dtype=np.float32)
        return torch.as_tensor(inputs, device=self.device), np.stack(gaps, 1)

    def _find_places(self, steps: Trajectories, found: Segments, rows: Array) -> None:
        """Cover each kind's outcomes greedily, with the most crowded place first."""
        events, places = self.finder.events, []
        self.spread = np.maximum(events.after.std(0), 1)
        for kind in events.kinds:
            own = self.rng.permutation(np.flatnonzero(events.kind == kind))[:1000]
            points = events.after[own][:, events.masks[kind]]
            gaps, left = np.abs(points[:, None] - points).max(-1), np.ones(len(own), bool)
            crowd = np.exp(-np.square(gaps)).sum(1)
            for _ in range(self.config.common):
                if left.any():
                    places.append(own[best := (crowd * left).argmax()])
                    left &= gaps[best] >= PLACE_RADIUS
        self.places = np.array(places, np.int64)

"""What the goal spaces that learn from replay share."""

import math
from typing import ClassVar, Literal

import numpy as np
import pydantic
import torch
from torch import Tensor

from hrl.core.arrays import move
from hrl.core.batch import Batch
from hrl.core.config import ModuleConfig
from hrl.core.input_spec import InputSpec, NetworkConfig
from hrl.core.limits import Count, Rate, Rows, Width, Widths
from hrl.core.schedule import LearningRate
from hrl.core.spaces import Array
from hrl.core.state import State
from hrl.core.train_batch import Request
from hrl.data.replay import Replay
from hrl.learn.optim import frozen_copy
from hrl.nets.build import NetworkSlot, Plan
from hrl.ops.moments import Moments
from hrl.roles import GoalSpace, Learner, Link, Observer

GAIN = 10.0
"""A network's outputs are near 1, and points lie tens of steps apart."""
KEPT = 12


class LearnedSpace(GoalSpace, Learner, Observer):
    """An encoder of vectors or images, whose distances are in env steps.

    Other modules see a copy of it that is renewed every `renew` updates.
    """

    class Config(ModuleConfig):
        source: Literal["achieved_goal", "state", "pixels"] | None = None
        """What is embedded. By default the first of these that the env has."""
        size: Width = 16
        """Entries in a point."""
        encoder: NetworkSlot = None
        """A network in place of the MLP."""
        hidden: Widths = (128, 128)
        """The widths of the hidden layers."""
        layer_norm: bool = True
        """Use LayerNorm in the hidden layers."""
        network: NetworkConfig = NetworkConfig()
        """What lies in front of those layers, such as convolutions."""
        lr: LearningRate = 1e-3
        """Adam's learning rate. A schedule counts gradient steps."""
        batch_size: Rows = 64
        """Windows or pairs in an update."""
        updates_per_step: Rate = 0.1
        """Updates for each env step, over all envs."""
        start: pydantic.NonNegativeInt = 500
        """Env steps before the first update."""
        renew: Count = 50
        """Updates between changes of the space that the other modules see."""

    config: Config
    radius = 1.0
    reads_rewards = False
    unsaved: ClassVar[tuple[str, ...]] = ("source", "_replays", "_is_below", "_recent")

    def setup(self) -> None:
        self.source = self.config.source
        layout, c = self.layout, self.config
        images = tuple(x.shape[1:] for x in layout.images(np.zeros((0, layout.size))))
        numbers, pixels = layout.without_images.encoded_size, sum(map(math.prod, images))
        views = {"goal": slice(pixels, pixels + numbers)} if c.network.octaves else {}
        inputs = InputSpec(pixels + numbers, None, images, (), c.network, self.path, views)
        self.encoder = Plan.of(self, "encoder").build(inputs, c.size).to(self.device)
        self.shown = frozen_copy(self.encoder)
        self.moments = Moments(numbers)
        self.mean, self.scale = self.moments.mean, self.moments.scale
        self.renewals = 0
        self._recent: dict[tuple[object, bytes], Array] = {}

    def connect(self) -> None:
        """It learns from the rows of the level below, if it can, since those are shorter."""
        below: list[Replay] = self.find(Replay, below=True)
        links: list[Link] = self.find(Link)
        self._is_below = bool(below) and links[0].goal_space is self
        self._replays: list[Replay] = below if self._is_below else self.find(Replay)

    @property
    def request(self) -> Request:
        """Only its cadence counts, since `update` draws rows of its own."""
        links: list[Link] = self.find(Link)
        c, period = self.config, getattr(links[0], "period", 1) if links else 1
        return Request(1, c.updates_per_step * period, math.ceil(c.start / period), raw=True)

    @property
    def training_only(self) -> tuple[str, ...]:
        return (*super().training_only, "encoder", "moments")

    def observe(self, batch: Batch) -> None:
        self.moments.add(self.layout.without_images.encode(self.achieved(batch.next_observation)))

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._recent.clear()

    def embed(self, goals: Array) -> Array:
        """Rewards, arrivals and networks all ask for the same goals, so the latest are kept."""
        if (key := (goals.dtype, goals.tobytes())) not in self._recent:
            points = GAIN * self.shown(self._inputs(goals))
            self._recent = dict([*self._recent.items()][-KEPT:]) | {key: move(points, None)}
        return self._recent[key].copy()

    def changed(self) -> None:
        if (due := math.ceil(self.gradient_steps / self.config.renew)) != self.renewals:
            self.renewals, self.mean, self.scale = due, self.moments.mean, self.moments.scale
            self.shown.load_state_dict(self.encoder.state_dict())
            self._recent.clear()
            super().changed()

    def _goals_at(self, slots: Array) -> Array:
        seen = self._replays[0].observation(slots)
        return seen.achieved_goal if self._is_below else self.achieved(seen)

    def _env_steps(self, rows: Array, ahead: Array) -> Array:
        """How long it took from each of B rows to those that lie so many `ahead`, [B, K]."""
        if "extras/duration" not in (replay := self._replays[0]).columns:
            return ahead
        spanned = replay.shift(rows[:, None], np.minimum(np.arange(ahead.max()), ahead[:, -1:]))
        elapsed = np.pad(replay.read("extras/duration", spanned).cumsum(1), ((0, 0), (1, 0)))
        return np.take_along_axis(elapsed, ahead, 1)

    def _inputs(self, goals: Array) -> Tensor:
        """Flat images in [0, 1], and then standardised numbers."""
        numbers = (self.layout.without_images.encode(goals) - self.mean) / self.scale
        images = [x.reshape(len(x), -1) / np.float32(255) for x in self.layout.images(goals)]
        joined = np.concatenate([*images, numbers], 1, dtype=np.float32)
        return torch.as_tensor(joined, device=self.device)


def lengths(vectors: Tensor) -> Tensor:
    """Along the last axis, with a gradient even at 0."""
    return (vectors.square().sum(-1) + 1e-6).sqrt()

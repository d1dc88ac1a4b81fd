"""The base class of goal spaces that learn from replay."""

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
from hrl.nets.build import NetworkSlot, NetworkSpec
from hrl.ops.moments import Moments
from hrl.roles import GoalSpace, Learner, Link, Observer

OUTPUT_SCALE = 10.0
"""Scales the encoder's outputs, which are near 1, to points that lie tens of steps apart."""
CACHED_BATCHES = 12


class LearnedSpace(GoalSpace, Learner, Observer):
    """An encoder of vectors or images, whose distances are measured in env steps.

    Other modules see a frozen copy of it, `shown`, which is refreshed every `renew` updates.
    """

    class Config(ModuleConfig):
        source: Literal["achieved_goal", "state", "pixels"] | None = None
        """The part of an observation that is embedded. By default, the first that the env has."""
        size: Width = 16
        """The number of entries in an embedding."""
        encoder: NetworkSlot = None
        """A network to use in place of the MLP."""
        hidden: Widths = (128, 128)
        """The widths of the hidden layers."""
        layer_norm: bool = True
        """Use LayerNorm in the hidden layers."""
        network: NetworkConfig = NetworkConfig()
        """The layers before the hidden ones, such as convolutions."""
        lr: LearningRate = 1e-3
        """Adam's learning rate. A schedule counts gradient steps."""
        batch_size: Rows = 64
        """The number of windows or pairs in an update."""
        updates_per_step: Rate = 0.1
        """Updates for each env step, over all envs."""
        start: pydantic.NonNegativeInt = 500
        """Env steps before the first update."""
        renew: Count = 50
        """The number of updates between refreshes of the copy that other modules see."""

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
        self.encoder = NetworkSpec.of(self, "encoder").build(inputs, c.size).to(self.device)
        self.shown = frozen_copy(self.encoder)
        self.moments = Moments(numbers)
        self.mean, self.scale = self.moments.mean.copy(), self.moments.scale.copy()
        self.renewals = 0
        self._recent: dict[tuple[object, bytes], Array] = {}

    def connect(self) -> None:
        """Use the lower level's replay if possible, since its transitions are shorter."""
        below: list[Replay] = self.find(Replay, below=True)
        links: list[Link] = self.find(Link)
        self._is_below = bool(below) and links[0].goal_space is self
        self._replays: list[Replay] = below if self._is_below else self.find(Replay)

    @property
    def request(self) -> Request:
        """This sets only when updates happen, since `update` draws its own transitions."""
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
        """Embed goals, with a cache: rewards, arrival tests and networks ask for the same ones."""
        if (key := (goals.dtype, goals.tobytes())) not in self._recent:
            points = OUTPUT_SCALE * self.shown(self._inputs(goals))
            self._recent = dict([*self._recent.items()][-CACHED_BATCHES:]) | {
                key: move(points, None)
            }
        return self._recent[key].copy()

    def changed(self) -> None:
        if (due := math.ceil(self.gradient_steps / self.config.renew)) != self.renewals:
            # In place, since new attributes would outdate the recording of a compiled update.
            self.renewals, self.mean[:], self.scale[:] = due, self.moments.mean, self.moments.scale
            self.shown.load_state_dict(self.encoder.state_dict())
            self._recent.clear()
            super().changed()

    def _goals_at(self, slots: Array) -> Array:
        seen = self._replays[0].observation(slots)
        return seen.achieved_goal if self._is_below else self.achieved(seen)

    def _env_steps(self, rows: Array, ahead: Array) -> Array:
        """The env steps [B, K] from each of B transitions to those that lie `ahead` of it."""
        if "extras/duration" not in (replay := self._replays[0]).columns:
            return ahead
        spanned = replay.shift(rows[:, None], np.minimum(np.arange(ahead.max()), ahead[:, -1:]))
        elapsed = np.pad(replay.read("extras/duration", spanned).cumsum(1), ((0, 0), (1, 0)))
        return np.take_along_axis(elapsed, ahead, 1)

    def _inputs(self, goals: Array) -> Tensor:
        """The encoder's inputs: flattened images in [0, 1], and then standardised numbers."""
        numbers = (self.layout.without_images.encode(goals) - self.mean) / self.scale
        images = [x.reshape(len(x), -1) / np.float32(255) for x in self.layout.images(goals)]
        joined = np.concatenate([*images, numbers], 1, dtype=np.float32)
        return torch.as_tensor(joined, device=self.device)


def lengths(vectors: Tensor) -> Tensor:
    """The Euclidean norm along the last axis, with a finite gradient at 0."""
    return (vectors.square().sum(-1) + 1e-6).sqrt()

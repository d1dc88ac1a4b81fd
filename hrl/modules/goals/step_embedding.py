"""A goal space that learns to count steps."""

import math

import numpy as np
import pydantic
import torch
from torch import Tensor

from hrl.core.arrays import move, takes_tensors
from hrl.core.batch import Batch
from hrl.core.blueprint import Blueprint, NetworkConfig
from hrl.core.config import ModuleConfig
from hrl.core.limits import Count, Rate, Rows, Span, Width, Widths
from hrl.core.loss import LossValue, Scalars, loss
from hrl.core.optim import frozen_copy
from hrl.core.registry import register
from hrl.core.roles import GoalSpace, Learner, Link, Observer
from hrl.core.spaces import Array
from hrl.core.state import State
from hrl.core.train_batch import Request, TrainBatch
from hrl.data.replay import Replay
from hrl.nets.build import NetworkSlot, Plan
from hrl.ops.moments import Moments

WINDOW = 4
"""Observations in a window. Each pair of them is a known number of steps apart."""
NEAR = 5.0
"""Unrelated observations are pushed apart hardest within about this many steps."""
GAIN = 10.0
"""A network's outputs are near 1, and points lie tens of steps apart."""
KEPT = 12


@register("step-embedding")
class StepEmbedding(GoalSpace, Learner, Observer):
    """An embedding of vectors or images in which distances count env steps, up to about `far`.

    It pushes unrelated observations apart, as far as it can while two that were k steps apart stay
    within k of each other. That is the objective of quasimetric RL (arXiv 2304.01203), here with
    Euclid's distance. Entries that no action changes smoothly, such as noise, come to be ignored.
    A rare step that is far too long, as through a portal, hardly counts.

    Other modules see a copy of the encoder that is renewed every `renew` updates.
    """

    class Config(ModuleConfig):
        size: Width = 16
        """Entries in a point."""
        far: pydantic.PositiveFloat = 60.0
        """The distance at which the push ends."""
        stride: Span = 8
        """The most steps between two neighbours in a window."""
        slack: float = pydantic.Field(0.02, gt=0, lt=1)
        """About the mean square of the share by which pairs may be too far apart."""
        sight: pydantic.PositiveFloat | None = None
        """Networks see the `difference` to a goal cut to this length, and so mostly a direction."""
        encoder: NetworkSlot = None
        """A network in place of the MLP."""
        hidden: Widths = (128, 128)
        """The widths of the hidden layers."""
        layer_norm: bool = True
        """Use LayerNorm in the hidden layers."""
        network: NetworkConfig = NetworkConfig()
        """What lies in front of those layers, such as convolutions."""
        lr: pydantic.PositiveFloat = 1e-3
        """Adam's learning rate."""
        multiplier_lr: pydantic.PositiveFloat = 0.01
        """That of the logarithm of the weight that holds pairs together."""
        batch_size: Rows = 64
        """Windows in an update."""
        updates_per_step: Rate = 0.1
        """Updates for each env step, over all envs."""
        start: pydantic.NonNegativeInt = 500
        """Env steps before the first update."""
        renew: Count = 50
        """Updates between changes of the space that the other modules see."""

    config: Config
    radius = 1.0
    reads_rewards = False
    unsaved = ("_replays", "_is_below", "_recent")

    def setup(self) -> None:
        layout, c = self.layout, self.config
        images = tuple(x.shape[1:] for x in layout.images(np.zeros((0, layout.size))))
        numbers, pixels = layout.without_images.encoded_size, sum(map(math.prod, images))
        views = {"goal": slice(pixels, pixels + numbers)} if c.network.octaves else {}
        inputs = Blueprint(pixels + numbers, None, images, (), c.network, self.path, views)
        self.encoder = Plan.of(self, "encoder").build(inputs, c.size).to(self.device)
        self.shown = frozen_copy(self.encoder)
        self.log_multiplier = torch.tensor(1.0, device=self.device, requires_grad=True)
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
        """Only its cadence counts, since `update` draws windows of its own."""
        links: list[Link] = self.find(Link)
        c, period = self.config, getattr(links[0], "period", 1) if links else 1
        return Request(1, c.updates_per_step * period, math.ceil(c.start / period), raw=True)

    @property
    def training_only(self) -> tuple[str, ...]:
        return (*super().training_only, "encoder", "log_multiplier", "moments")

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

    @takes_tensors
    def difference(self, points: Array, targets: Array) -> Array:
        if self.config.sight is None:
            return targets - points
        return (targets - points) / self.between(points, targets).clip(self.config.sight)[:, None]

    def changed(self) -> None:
        if (due := math.ceil(self.gradient_steps / self.config.renew)) != self.renewals:
            self.renewals, self.mean, self.scale = due, self.moments.mean, self.moments.scale
            self.shown.load_state_dict(self.encoder.state_dict())
            self._recent.clear()
            super().changed()

    def update(self, batch: TrainBatch) -> Scalars:
        goals, steps = self._windows()
        windows = self._inputs(goals).unflatten(0, steps.shape)
        extras = {"windows": windows, "steps": windows.new_tensor(steps)}
        return self.descend(batch.replace(raw=None, extras=extras))

    @loss(trains="encoder")
    def encoder_loss(self, batch: TrainBatch) -> LossValue:
        """-log(NEAR + d) for unrelated pairs, and multiplier * log(1 + excess^2) for related ones.

        The excess of two observations k steps apart is max(d / k - 1, 0).
        """
        points, steps = GAIN * self.encoder(batch.extras["windows"]), batch.extras["steps"]
        apart = (steps[:, :, None] - steps[:, None]).abs().clamp(min=1)
        excess = (_lengths(points[:, :, None] - points[:, None]) / apart - 1).relu().square()
        pairs = WINDOW * (WINDOW - 1) * len(points)
        others = _lengths(torch.stack([points - points.roll(n, 0) for n in range(1, 5)]))
        push = (NEAR + others.clamp(max=self.config.far)).log().mean()
        batch.outputs["excess"] = bounded = (excess / (1 + excess)).sum().detach() / pairs
        multiplier = self.log_multiplier.detach().exp()
        logged = {"excess": bounded, "distance": others.mean(), "multiplier": multiplier}
        return multiplier * excess.log1p().sum() / pairs - push, logged

    @loss(trains="log_multiplier")
    def multiplier_loss(self, batch: TrainBatch) -> LossValue:
        """The multiplier grows while related pairs are too far apart."""
        return self.log_multiplier.exp() * (self.config.slack - batch.outputs["excess"])

    def _windows(self) -> tuple[Array, Array]:
        """The goals of B windows, [B * WINDOW, goal], and the step of each, [B, WINDOW]."""
        replay, c = self._replays[0], self.config
        rows = replay.draw(c.batch_size, self.rng)
        gaps = ((c.stride + 1) ** self.rng.random((len(rows), WINDOW))).astype(int)
        gaps[:, 0] = 0
        ahead = np.minimum(gaps.cumsum(1), replay.steps_left(rows)[:, None])
        seen = replay.observation(replay.shift(rows[:, None], ahead).ravel())
        if "extras/duration" in replay.columns:  # a row is a command
            spanned = replay.shift(rows[:, None], np.minimum(np.arange(ahead.max()), ahead[:, -1:]))
            elapsed = np.pad(replay.read("extras/duration", spanned).cumsum(1), ((0, 0), (1, 0)))
            ahead = np.take_along_axis(elapsed, ahead, 1)
        return seen.achieved_goal if self._is_below else self.achieved(seen), ahead

    def _inputs(self, goals: Array) -> Tensor:
        """Flat images in [0, 1], and then standardised numbers."""
        numbers = (self.layout.without_images.encode(goals) - self.mean) / self.scale
        images = [x.reshape(len(x), -1) / np.float32(255) for x in self.layout.images(goals)]
        joined = np.concatenate([*images, numbers], 1, dtype=np.float32)
        return torch.as_tensor(joined, device=self.device)


def _lengths(vectors: Tensor) -> Tensor:
    return (vectors.square().sum(-1) + 1e-6).sqrt()

"""A learned goal space in which distances count env steps."""

import numpy as np
import pydantic
import torch

from hrl.core.arrays import takes_tensors
from hrl.core.limits import Span
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import TrainBatch
from hrl.learn.loss import LossValue, Scalars, loss
from hrl.modules.goals.learned import OUTPUT_SCALE, LearnedSpace, lengths

WINDOW = 4
"""The number of observations in a window. Each pair is a known number of steps apart."""
PUSH_SCALE = 5.0
"""Unrelated observations are pushed apart most strongly within about this many steps."""
DETAIL_SCALE = 0.2
"""With `detail`, related observations are pushed apart most within this share of a step."""


@register("step-embedding")
class StepEmbedding(LearnedSpace):
    """An embedding of vectors or images in which distances count env steps, up to about `far`.

    It pushes unrelated observations apart, under the constraint that two which were k steps apart
    stay within a distance of k. This is the objective of quasimetric RL (arXiv 2304.01203), but
    with Euclidean distance. It learns to ignore entries that actions do not change smoothly, such
    as noise. A rare, very long step, such as one through a portal, has little effect.

    Other modules see a copy of the encoder that is refreshed every `renew` updates.
    """

    class Config(LearnedSpace.Config):
        far: pydantic.PositiveFloat = 60.0
        """The distance beyond which unrelated observations are no longer pushed apart."""
        stride: Span = 8
        """The most steps between two neighbours in a window."""
        slack: float = pydantic.Field(0.02, gt=0, lt=1)
        """The allowed mean square of the relative excess distance of related pairs."""
        detail: pydantic.NonNegativeFloat = 0.0
        """The weight of pushing related observations up to a step apart. It keeps corridors wide.
        """
        sight: pydantic.PositiveFloat | None = None
        """Clip the `difference` that networks see to this length, leaving mostly a direction."""
        multiplier_lr: pydantic.PositiveFloat = 0.01
        """The learning rate of the log of the constraint's Lagrange multiplier."""

    config: Config

    def setup(self) -> None:
        super().setup()
        self.log_multiplier = torch.tensor(1.0, device=self.device, requires_grad=True)

    @property
    def training_only(self) -> tuple[str, ...]:
        return (*super().training_only, "log_multiplier")

    @takes_tensors
    def difference(self, points: Array, targets: Array) -> Array:
        if self.config.sight is None:
            return targets - points
        return (targets - points) / self.between(points, targets).clip(self.config.sight)[:, None]

    def update(self, batch: TrainBatch) -> Scalars:
        goals, steps = self._windows()
        windows = self._inputs(goals).unflatten(0, steps.shape)
        extras = {"windows": windows, "steps": windows.new_tensor(steps)}
        return self.descend(batch.replace(raw=None, extras=extras))

    @loss(trains="encoder")
    def encoder_loss(self, batch: TrainBatch) -> LossValue:
        """-log(PUSH_SCALE + d) if unrelated, and multiplier * log(1 + excess^2) if related.

        The excess of two observations k steps apart is max(d / k - 1, 0). Related pairs also add
        -detail * log(DETAIL_SCALE + min(d, 1)).
        """
        points, steps = OUTPUT_SCALE * self.encoder(batch.extras["windows"]), batch.extras["steps"]
        apart = (steps[:, :, None] - steps[:, None]).abs().clamp(min=1)
        related = lengths(points[:, :, None] - points[:, None])
        excess = (related / apart - 1).relu().square()
        pairs = WINDOW * (WINDOW - 1) * len(points)
        others = lengths(torch.stack([points - points.roll(n, 0) for n in range(1, 5)]))
        push = (PUSH_SCALE + others.clamp(max=self.config.far)).log().mean()
        if self.config.detail:
            fine = (DETAIL_SCALE + related.clamp(max=1)).log().triu(1).sum() * 2 / pairs
            push = push + self.config.detail * fine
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
        goals = self._goals_at(replay.shift(rows[:, None], ahead).ravel())
        return goals, self._env_steps(rows, ahead)

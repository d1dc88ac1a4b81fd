"""A goal space that learns to count steps."""

import numpy as np
import pydantic
import torch

from hrl.core.arrays import takes_tensors
from hrl.core.limits import Span
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import TrainBatch
from hrl.learn.loss import LossValue, Scalars, loss
from hrl.modules.goals.learned import GAIN, LearnedSpace, lengths

WINDOW = 4
"""Observations in a window. Each pair of them is a known number of steps apart."""
NEAR = 5.0
"""Unrelated observations are pushed apart hardest within about this many steps."""
FINE = 0.2
"""With `detail`, related ones are pushed apart hardest within about this share of a step."""


@register("step-embedding")
class StepEmbedding(LearnedSpace):
    """An embedding of vectors or images in which distances count env steps, up to about `far`.

    It pushes unrelated observations apart, as far as it can while two that were k steps apart stay
    within k of each other. That is the objective of quasimetric RL (arXiv 2304.01203), here with
    Euclid's distance. Entries that no action changes smoothly, such as noise, come to be ignored.
    A rare step that is far too long, as through a portal, hardly counts.

    Other modules see a copy of the encoder that is renewed every `renew` updates.
    """

    class Config(LearnedSpace.Config):
        far: pydantic.PositiveFloat = 60.0
        """The distance at which the push ends."""
        stride: Span = 8
        """The most steps between two neighbours in a window."""
        slack: float = pydantic.Field(0.02, gt=0, lt=1)
        """About the mean square of the share by which pairs may be too far apart."""
        detail: pydantic.NonNegativeFloat = 0.0
        """Also push related observations apart, up to a step. It keeps a corridor's width."""
        sight: pydantic.PositiveFloat | None = None
        """Networks see the `difference` to a goal cut to this length, and so mostly a direction."""
        multiplier_lr: pydantic.PositiveFloat = 0.01
        """That of the logarithm of the weight that holds pairs together."""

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
        """-log(NEAR + d) for unrelated pairs, and multiplier * log(1 + excess^2) for related ones.

        The excess of two observations k steps apart is max(d / k - 1, 0). Related pairs also
        add -detail * log(FINE + min(d, 1)).
        """
        points, steps = GAIN * self.encoder(batch.extras["windows"]), batch.extras["steps"]
        apart = (steps[:, :, None] - steps[:, None]).abs().clamp(min=1)
        related = lengths(points[:, :, None] - points[:, None])
        excess = (related / apart - 1).relu().square()
        pairs = WINDOW * (WINDOW - 1) * len(points)
        others = lengths(torch.stack([points - points.roll(n, 0) for n in range(1, 5)]))
        push = (NEAR + others.clamp(max=self.config.far)).log().mean()
        if self.config.detail:
            fine = (FINE + related.clamp(max=1)).log().triu(1).sum() * 2 / pairs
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

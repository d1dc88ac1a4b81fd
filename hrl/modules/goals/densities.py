"""Density estimates of achieved goals, for goal selectors and prioritized replay."""

import math

import numpy as np
import pydantic
import torch
from torch import Tensor

from hrl.core.batch import Batch, Observation
from hrl.core.config import ModuleConfig
from hrl.core.limits import Count, Rows
from hrl.core.module import Module
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.core.train_batch import TrainBatch
from hrl.data.replay import Replay
from hrl.learn.loss import loss
from hrl.modules.learners.side_learners import SideLearner
from hrl.nets.novelty import Flow
from hrl.ops.densities import CELLS, cell_of, kernel_log_density, kernel_widths
from hrl.roles import Density, GoalSpace, Learner, Observer, Task

BANDWIDTH, SAMPLES = 0.1, 2000


def require_goals(module: Module) -> None:
    """Refuse `module` if its level has no goals."""
    if not module.spec.goal.size:
        raise module.refuse("needs goals, and the env has none. Name them under `task`.")


def kernel_estimate(
    module: Module, replay: Replay, goals: Array, bandwidth: float = BANDWIDTH, count: int = SAMPLES
) -> Array:
    """The log-density [N] of `goals`, by a kernel estimate on a fresh sample of achieved goals."""
    if not len(replay):
        return np.zeros(len(goals))
    space: GoalSpace = module.need(GoalSpace)
    encode = space.encode
    samples = encode(replay.achieved_by(replay.draw(count, module.rng)))
    return kernel_log_density(encode(goals), samples, kernel_widths(samples, bandwidth))


def default_cell(task: Task) -> float:
    """The default width of a grid cell, in the goals' own coordinates."""
    return 2 * (task.radius or 0.5)


@register("kde")
class KernelDensity(Density):
    """A Gaussian kernel density estimate of achieved goals, on a fresh sample for each query."""

    class Config(ModuleConfig):
        bandwidth: pydantic.PositiveFloat = BANDWIDTH
        """The kernel's standard deviation, as a share of each entry's standard deviation."""
        samples: Rows = SAMPLES
        """The number of achieved goals in a sample. The cost does not grow with replay."""

    config: Config

    def setup(self) -> None:
        require_goals(self)
        self.replay: Replay = self.need(Replay)

    def log_density(self, goals: Array) -> Array:
        return kernel_estimate(self, self.replay, goals, self.config.bandwidth, self.config.samples)


@register("histogram")
class Histogram(Density, Observer):
    """Counts every achieved goal in an unbounded grid. It suits up to about 20,000 cells."""

    class Config(ModuleConfig):
        cell: pydantic.PositiveFloat | None = None
        """A cell's width. By default twice the radius of the goal space or the task, or 1."""

    config: Config

    def setup(self) -> None:
        require_goals(self)
        self.space: GoalSpace = self.need(GoalSpace)
        if self.space.embeds and issubclass(type(self.space), Learner):
            raise self.refuse(f"keeps counts of points, which {self.space} moves. Use `kde`.")
        usual: float = 1.0 if self.space.embeds else default_cell(self.need(Task))
        self.cell: float = self.config.cell or 2 * (self.space.radius or usual / 2)
        self.counts: Array = np.zeros(CELLS, np.int32)
        self.total: int = 0

    def observe(self, batch: Batch) -> None:
        points = self.space.points(batch.next_observation.achieved_goal)
        np.add.at(self.counts, cell_of(points, self.cell), 1)
        self.total += len(batch)

    def log_density(self, goals: Array) -> Array:
        """An empty cell counts as half a visit."""
        points = self.space.points(goals)
        share = np.maximum(self.counts[cell_of(points, self.cell)], 0.5) / max(self.total, 1)
        return np.log(share) - points.shape[1] * math.log(self.cell)


@register("flow")
class FlowDensity(SideLearner, Density):
    """A learned density of achieved goals, for large goal spaces: Real NVP (arXiv 1605.08803)."""

    class Config(SideLearner.Config):
        layers: Count = pydantic.Field(4, ge=2)
        """The number of coupling layers."""
        noise: pydantic.PositiveFloat = 0.05
        """Training noise, in standard deviations, so that constant entries have a finite density.
        """

    config: Config

    def setup(self) -> None:
        require_goals(self)
        self.space: GoalSpace = self.need(GoalSpace)
        self.flow = Flow(self.init_moments(), self.config.hidden, self.config.layers).to(
            self.device
        )

    def raw_inputs(self, observation: Observation) -> Array:
        return self.space.encode(observation.achieved_goal)

    def log_density(self, goals: Array) -> Array:
        with torch.no_grad():
            logs = self.flow(self.standardize(self.space.encode(goals))).cpu().numpy()
        return logs - np.log(self.moments.scale).sum()

    @loss(trains="flow")
    def loss(self, batch: TrainBatch) -> Tensor:
        """The negative log-likelihood of achieved goals."""
        assert batch.raw is not None
        goals = self.network_inputs(batch.raw.next_observation)
        noise = torch.randn(goals.shape, generator=self.generator, device=self.device)
        return -self.flow(goals + self.config.noise * noise).mean()

"""The built-in goal selectors. Each is a score for candidate goals."""

import numpy as np
import pydantic
import torch.nn.functional as F

from hrl.core.batch import Batch, Observation
from hrl.core.limits import Rate, Widths
from hrl.core.registry import register
from hrl.core.schedule import Probability
from hrl.core.spaces import Array
from hrl.core.train_batch import TrainBatch
from hrl.learn.loss import LossValue, loss
from hrl.learn.optim import Adam
from hrl.modules.goals.densities import kernel_estimate
from hrl.modules.goals.selection import GoalScore
from hrl.modules.learners.side_learners import SideLearner
from hrl.nets.mlp import MLP
from hrl.nets.novelty import Distillation
from hrl.roles import Density
from hrl.roles.inputs import Inputs


@register("uniform")
class Uniform(GoalScore):
    """Pursues a uniformly drawn achieved goal. It is the baseline for other selectors."""

    def score(self, start: Observation, goals: Array) -> Array:
        return np.zeros(len(goals))  # candidates come in random order


@register("min-density")
class MinDensity(GoalScore):
    """MEGA: pursues the achieved goal of lowest density (arXiv 2007.02832).

    It uses its level's density module if there is one. Otherwise it makes a kernel density estimate
    from 2,000 samples, where the paper uses 10,000.
    """

    def setup(self) -> None:
        super().setup()
        self.densities: list[Density] = self.find(Density)[:1]

    def score(self, start: Observation, goals: Array) -> Array:
        if self.densities:
            return -self.densities[0].log_density(goals)
        return -kernel_estimate(self, self.replay, goals)


@register("skew-fit")
class SkewFit(MinDensity):
    """Draws achieved goals by a power of their inverse density (arXiv 1903.03698).

    Unlike in the paper, the draw is among candidates from replay, not from a generative model.
    """

    class Config(GoalScore.Config):
        power: pydantic.NonNegativeFloat = 1.0
        """The exponent. With 1, goals are uniform over the region that has been reached."""

    config: Config

    def score(self, start: Observation, goals: Array) -> Array:
        return self.config.power * super().score(start, goals) + self.rng.gumbel(size=len(goals))


@register("min-value")
class MinValue(GoalScore):
    """Pursues the achieved goal of lowest value, like the MinQ baseline of arXiv 2007.02832."""

    def setup(self) -> None:
        super().setup()
        self.need_values()

    def score(self, start: Observation, goals: Array) -> Array:
        return -self.values(start, goals)


@register("intermediate")
class Intermediate(GoalScore):
    """Pursues goals of intermediate difficulty, by a learned predictor of success.

    It is the idea of arXiv 1705.06366, with candidates from replay in place of a generator.
    """

    class Config(GoalScore.Config):
        success: Probability = 0.5
        """The predicted probability of success to aim for."""
        episodes: pydantic.PositiveInt = 200
        """The number of recent episodes that the predictor trains on, with one update for each."""
        hidden: Widths = (64, 64)
        """The widths of the predictor's hidden layers."""
        lr: pydantic.PositiveFloat = 1e-3
        """Adam's learning rate."""

    config: Config

    def setup(self) -> None:
        super().setup()
        self.inputs = self.need(Inputs)
        self.predictor = MLP(self.inputs.size, self.config.hidden, 1, True).to(self.device)
        self.optimizer = Adam(self.predictor.parameters(), self.config.lr)
        self.tries: dict[str, Array] = {}

    def score(self, start: Observation, goals: Array) -> Array:
        chance = self.predictor(self.inputs(start, goals))[:, 0].sigmoid()
        return -(chance - self.config.success).abs().cpu().numpy()

    def finished(self, start: Observation, goal: Array, reached: Array) -> None:
        super().finished(start, goal, reached)
        for name, new in {**vars(start), "goal": goal, "reached": reached}.items():
            old = self.tries.get(name, new[:0])
            self.tries[name] = np.concatenate([old, new])[-self.config.episodes :]
        starts = Observation(**{name: self.tries[name] for name in vars(start)})
        inputs = self.inputs(starts, self.tries["goal"])
        labels = inputs.new_tensor(self.tries["reached"])[:, None]
        for _ in reached:
            self.optimizer.minimize(
                F.binary_cross_entropy_with_logits(self.predictor(inputs), labels)
            )


@register("prediction-error")
class PredictionError(GoalScore, SideLearner):
    """Pursues the achieved goal with the highest RND prediction error (arXiv 1810.12894)."""

    class Config(GoalScore.Config, SideLearner.Config):
        updates_per_step: Rate = 0.02
        """Updates for each transition of this level, over all envs."""

    config: Config

    def setup(self) -> None:
        super().setup()
        self.network = Distillation(self.init_moments(), self.config.hidden).to(self.device)

    def raw_inputs(self, observation: Observation) -> Array:
        return self.space.encode(observation.achieved_goal)

    def score(self, start: Observation, goals: Array) -> Array:
        return self.network(self.standardize(self.space.encode(goals))).cpu().numpy()

    def observe(self, batch: Batch) -> None:
        GoalScore.observe(self, batch)
        SideLearner.observe(self, batch)

    @loss(trains="network")
    def loss(self, batch: TrainBatch) -> LossValue:
        """The predictor's squared error."""
        assert batch.raw is not None
        return self.network(self.network_inputs(batch.raw.next_observation)).mean(), {}

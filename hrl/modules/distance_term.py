"""A distance term inside the value."""

import logging

import pydantic

from hrl.core.arrays import cast, move, takes_tensors
from hrl.core.batch import Batch, Observation
from hrl.core.config import ModuleConfig
from hrl.core.registry import register
from hrl.core.roles import GoalSpace, Stage, Task
from hrl.core.spaces import Array
from hrl.modules.normalizers import ValueRange

MISFIT = 0.2
"""If this share of the steps far from the goal cost less than a miss, the reward is not sparse."""


@register("distance-term")
class DistanceTerm(Stage):
    """Makes the value P + the critic, where P = -min(distance to the goal / stride, `cap`).

    The critic then starts from a slope towards the goal, and learns only what is left. It is
    potential-based shaping (Ng et al. 1999), so the best policy stays the same. A stride is the
    task's radius or, if that is more, twice the usual move of a step.

    It counts in steps, so it follows `value-range`. It does without P while the task shows no
    radius, and for good once rewards turn out not to be sparse.
    """

    reads_observations = False

    class Config(ModuleConfig):
        cap: pydantic.PositiveFloat = 6.0
        """The most steps that the distance can count for."""

    config: Config

    def setup(self) -> None:
        if not self.spec.goal.size:
            raise self.refuse("needs goals, and its level has none. Remove it.")
        ranges: list[ValueRange] = self.find(ValueRange)
        if not any(x.config.rescale and x.path < self.path for x in ranges):
            raise self.refuse("counts in steps. Put `value-range` before it in the stages.")
        self.task: Task = self.need(Task)
        self.space: GoalSpace = self.need(GoalSpace)
        self.fits, self.stride, self.moved, self.moves = True, 0.0, 0.0, 0

    def metrics(self) -> dict[str, float]:
        return {"stride": self.stride}

    @takes_tensors
    def potential(self, observation: Observation, goal: Array) -> Array:
        """P of each row, [N]. Add it to what the learner's `value` gives."""
        gap = cast(self.space.gap(observation.achieved_goal, goal), "float32")
        return -(gap / self.stride).clip(0, self.config.cap) if self.stride else 0 * gap

    @takes_tensors
    def process(self, batch: Batch) -> Batch:
        assert batch.bounds is not None
        least, most = batch.bounds
        if self.fits:
            self._fit(batch, least)
        later = self.potential(batch.next_observation, batch.next_goal)
        batch.reward += batch.discount * later - self.potential(batch.observation, batch.goal)
        batch.bounds = (least, most + self.config.cap)
        return batch

    def _fit(self, batch: Batch, least_value: float) -> None:
        space, after = self.space, batch.next_observation.achieved_goal
        own = self.task.goal_space is space or not space.embeds
        if not (radius := space.radius or (self.task.radius if own else None)):
            return
        far = move((space.gap(after, batch.goal) > 1.5 * radius) & (batch.discount > 0), None)
        cheap = move(batch.reward > 0.9 * least_value * (1 - batch.discount), None)[far]
        if len(cheap) >= 50 and cheap.mean() > MISFIT:
            self.fits, self.stride = False, 0.0
            logging.getLogger("hrl").warning(
                "%s is left out from here on: steps far from the goal do not all cost the same.",
                self,
            )
            return
        steps = move(space.gap(batch.observation.achieved_goal, after), None)
        steps = steps[steps > 0.1 * radius]
        self.moved, self.moves = self.moved + float(steps.sum()), self.moves + len(steps)
        self.stride = max(float(radius), 2 * self.moved / max(self.moves, 1))

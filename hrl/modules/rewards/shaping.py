"""Stages that give a sparse reward a slope: towards the goal, and towards moving at all."""

import pydantic

from hrl.core.arrays import cast, move, takes_tensors
from hrl.core.batch import Batch, Observation
from hrl.core.config import OptionalConfig, leave_out
from hrl.core.registry import register
from hrl.core.schedule import ScheduledProbability, value_at
from hrl.core.spaces import Array
from hrl.modules.rewards.scaling import ValueRange
from hrl.roles import GoalSpace, Observer, Stage, Task
from hrl.roles.value_bounds import maintains_bounds

MISFIT = 0.2
"""Distance does not fit the reward if it is wrong on this share of the cheap or the far steps."""
LEAST_ROWS = 50


class Shaping(Stage):
    """A stage that follows `value-range`, and so sees a cost of up to 1 for each step."""

    reads_observations = False

    def setup(self) -> None:
        if not self.spec.goal.size:
            raise self.refuse("needs goals, and its level has none. Remove it.")
        ranges: list[ValueRange] = self.find(ValueRange)
        if not any(x.config.rescale and self._follows(x) for x in ranges):
            raise self.refuse("counts in steps. Put `value-range` before it in the stages.")
        self.task: Task = self.need(Task)
        self.space: GoalSpace = self.need(GoalSpace)

    @property
    def radius(self) -> float | None:
        """How near counts as there, by the goal space's distance, if that is known."""
        own = self.task.goal_space is self.space or not self.space.embeds
        return self.space.radius or (self.task.radius if own else None)


class ScheduledShaping(Shaping, Observer):
    """One that counts its level's decisions in `steps`, for a setting that is a schedule."""

    def setup(self) -> None:
        super().setup()
        self.steps = 0

    def observe(self, batch: Batch) -> None:
        self.steps += len(batch)


@register("distance-term")
class DistanceTerm(ScheduledShaping):
    """Makes the value P + the critic, where P = -min(distance to the goal / stride, `cap`).

    The critic then starts from a slope towards the goal, and learns only what is left. It is
    potential-based shaping (Ng et al. 1999), so the best policy stays the same. A stride is the
    task's radius or, if that is more, twice the usual move of a step.

    A goal with many entries is never hit by chance, and so P alone is learned away. `near_miss`
    keeps a real slope there. It can change the best policy: behind a wall it pays to wait beside
    the goal. So it is by default not for goals that may be places.

    It counts in steps, so it follows `value-range`. It does without P while the task shows no
    radius, and for good once rewards turn out not to be sparse, or not to go by this distance.
    """

    class Config(OptionalConfig):
        cap: pydantic.PositiveFloat = 6.0
        """The most steps that the distance can count for."""
        near_miss: ScheduledProbability = 0.0
        """The share of a step's cost that is taken off beside the goal, and none at `cap` radii."""
        near_miss_entries: pydantic.PositiveInt = 4
        """That is done only for goals with at least this many entries."""

    config: Config

    def setup(self) -> None:
        super().setup()
        self.fits, self.stride, self.moved, self.moves = True, 0.0, 0.0, 0

    def metrics(self) -> dict[str, float]:
        return {"stride": self.stride}

    @takes_tensors
    def potential(self, observation: Observation, goal: Array) -> Array:
        """P of each row, [N]. Add it to what the learner's `value` gives."""
        gap = cast(self.space.gap(observation.achieved_goal, goal), "float32")
        return -(gap / self.stride).clip(0, self.config.cap) if self.stride else 0 * gap

    @takes_tensors
    @maintains_bounds
    def process(self, batch: Batch) -> Batch:
        if batch.bounds is None:
            raise self.refuse(
                "needs the bounds of `value-range`, which a stage between the two has removed. "
                "Put that stage before `value-range`."
            )
        least, most = batch.bounds
        if self.fits:
            self._fit(batch, least)
        later = self.potential(batch.next_observation, batch.next_goal)
        now = self.potential(batch.observation, batch.goal)
        batch.reward = batch.reward - self._rebate(batch) * batch.reward.clip(None, 0)
        batch.reward += batch.discount * later - now
        batch.bounds, batch.extras["ceiling"] = (least, most + self.config.cap), most - now
        return batch

    def _rebate(self, batch: Batch) -> Array | float:
        """The share of each row's cost that `near_miss` takes off."""
        c, radius = self.config, self.radius
        share = value_at(c.near_miss, self.steps) * (self.space.size >= c.near_miss_entries)
        if not (share and radius and self.stride):
            return 0.0
        gap = self.space.gap(batch.next_observation.achieved_goal, batch.goal)
        return share * cast(
            (1 - gap / (c.cap * radius)).clip(0, 1) * (batch.discount > 0), "float32"
        )

    def _fit(self, batch: Batch, least_value: float) -> None:
        space, after = self.space, batch.next_observation.achieved_goal
        if not (radius := self.radius):
            return
        far = move(space.gap(after, batch.goal) > 1.5 * radius, None)
        reward = batch.reward - batch.extras.get("rebate", 0)
        cheap = move(reward > 0.9 * least_value * (1 - batch.discount), None)
        goes_on = move(batch.discount > 0, None)
        for wrong in (cheap[far & goes_on], far[cheap & ~move(batch.failed, None)]):
            if len(wrong) >= LEAST_ROWS and wrong.mean() > MISFIT:
                reason = "needs a sparse reward that is a threshold on this distance. Remove it."
                leave_out(self.config, self.path, self.refuse(reason))
                self.fits, self.stride = False, 0.0
                return
        steps = move(space.gap(batch.observation.achieved_goal, after), None)
        steps = steps[steps > 0.1 * radius]
        self.moved, self.moves = self.moved + float(steps.sum()), self.moves + len(steps)
        self.stride = max(float(radius), 2 * self.moved / max(self.moves, 1))


@register("cheap-moves")
class CheapMoves(ScheduledShaping):
    """Takes a share off the cost of each step in which the achieved goal moves.

    Hindsight learns nothing about an object until the agent moves it. This makes the agent seek
    out the object and keep hold of it. Being at the goal still costs least, but the best way there
    may change, so let `share` fall to 0. A step that ends the episode gets no rebate, and nor does
    any while the task shows no radius.
    """

    class Config(OptionalConfig):
        share: ScheduledProbability = 0.5
        """Of a step's cost. It may be a schedule."""
        full_move: pydantic.PositiveFloat = 0.2
        """A move of this share of the radius gets the whole rebate, and a shorter one its part."""

    config: Config

    def setup(self) -> None:
        super().setup()
        terms: list[DistanceTerm] = self.find(DistanceTerm)
        if any(map(self._follows, terms)):
            raise self.refuse("needs a step's own cost. Put it before `distance-term`.")

    @takes_tensors
    @maintains_bounds
    def process(self, batch: Batch) -> Batch:
        share, rebate = value_at(self.config.share, self.steps), 0 * batch.reward
        if share and self.radius:
            gap = self.space.gap(
                batch.observation.achieved_goal, batch.next_observation.achieved_goal
            )
            moved = (gap / (self.config.full_move * self.radius)).clip(0, 1) * (batch.discount > 0)
            rebate = -share * cast(moved, "float32") * batch.reward.clip(None, 0)
        batch.reward, batch.extras["rebate"] = batch.reward + rebate, rebate
        return batch


@register("stall-cost")
class StallCost(Shaping):
    """Makes a step dearer if it changes nothing that the agent sees, as a push into a wall may.

    Such a step costs only a little more than the best one, less than the critic's error beside a
    thin wall, and a deterministic policy that takes it once takes it for ever. Where steps are
    deterministic and fully observed, the best policy stalls only at the goal, and stays the same.
    """

    reads_observations = True

    class Config(OptionalConfig):
        factor: float = pydantic.Field(4.0, ge=1)
        """By how much the cost of such a step is multiplied."""

    config: Config

    @takes_tensors
    @maintains_bounds
    def process(self, batch: Batch) -> Batch:
        stalled, after = batch.discount > 0, vars(batch.next_observation)
        for name in ("state", "pixels", "achieved_goal"):
            stalled &= (getattr(batch.observation, name) == after[name]).all(1)
        extra = (self.config.factor - 1) * cast(stalled, "float32") * batch.reward.clip(None, 0)
        batch.reward = batch.reward + extra
        return batch

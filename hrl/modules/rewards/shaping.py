"""Reward shaping for sparse goal tasks: towards the goal, and towards moving at all."""

import pydantic
import torch

from hrl.core.arrays import cast, move, takes_tensors
from hrl.core.batch import Batch, Observation
from hrl.core.config import OptionalConfig, leave_out
from hrl.core.registry import register
from hrl.core.schedule import ScheduledProbability, value_at
from hrl.core.spaces import Array
from hrl.modules.rewards.scaling import ValueRange
from hrl.roles import GoalSpace, Observer, Stage, Task, Valuer
from hrl.roles.inputs import Inputs
from hrl.roles.value_bounds import maintains_bounds

MAX_MISMATCH = 0.2
"""The distance fits the reward if they disagree on at most this share of transitions."""
MIN_TRANSITIONS = 50


class Shaping(Stage):
    """The base of stages that come after `value-range`, where a step costs at most 1."""

    reads_observations = False

    def setup(self) -> None:
        if not self.spec.goal.size:
            raise self.refuse("needs goals, and its level has none. Remove it.")
        ranges: list[ValueRange] = self.find(ValueRange)
        if not any(x.config.rescale and self.comes_after(x) for x in ranges):
            raise self.refuse(
                "needs rewards of -1 for each step. Put `value-range` before it in the stages."
            )
        self.task: Task = self.need(Task)
        self.space: GoalSpace = self.need(GoalSpace)

    @property
    def radius(self) -> float | None:
        """The distance in goal space within which a goal is reached, or None if unknown."""
        own = self.task.goal_space is self.space or not self.space.embeds
        return self.space.radius or (self.task.radius if own else None)


class ScheduledShaping(Shaping, Observer):
    """A shaping stage that counts its level's decisions in `steps`, for scheduled settings."""

    def setup(self) -> None:
        super().setup()
        self.steps = 0

    def observe(self, batch: Batch) -> None:
        self.steps += len(batch)


@register("distance-term")
class DistanceTerm(ScheduledShaping):
    """Potential-based shaping by the distance to the goal (Ng et al. 1999).

    The potential is P = -min(distance / stride, `cap`), where a stride is the larger of the task's
    radius and twice the mean move in a step. The true value is P plus the critic's output, so the
    critic starts with a slope towards the goal. The optimal policy does not change.

    A goal with many entries is never reached by chance, and the critic then learns to cancel P.
    `near_miss` adds a real reward near such goals. It can change the optimal policy, since waiting
    behind a wall beside the goal is rewarded. So by default it is off for goals of up to 3 entries.

    It must come after `value-range`. P is 0 until the task has a radius. If the reward is not a
    threshold on this distance, the run stops, or with `optional` it continues without P.
    """

    class Config(OptionalConfig):
        cap: pydantic.PositiveFloat = 6.0
        """The greatest magnitude of the potential, in steps."""
        near_miss: ScheduledProbability = 0.0
        """The share of a step's cost that is removed at the goal. It falls to 0 at `cap` radii."""
        near_miss_entries: pydantic.PositiveInt = 4
        """`near_miss` applies only to goals with at least this many entries."""

    config: Config

    def setup(self) -> None:
        super().setup()
        self.fits, self.stride, self.moved, self.moves = True, 0.0, 0.0, 0

    def metrics(self) -> dict[str, float]:
        return {"stride": self.stride}

    @takes_tensors
    def potential(self, observation: Observation, goal: Array) -> Array:
        """The potential P of each observation, [N]. Add it to the learner's `value`."""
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
        batch.reward = batch.reward - self._near_miss_share(batch) * batch.reward.clip(None, 0)
        batch.reward += batch.discount * later - now
        batch.bounds, batch.extras["ceiling"] = (least, most + self.config.cap), most - now
        return batch

    def _near_miss_share(self, batch: Batch) -> Array | float:
        """The share of each transition's cost that `near_miss` removes, [N]."""
        c, radius = self.config, self.radius
        share = value_at(c.near_miss, self.steps) * (self.space.size >= c.near_miss_entries)
        if not (share and radius and self.stride):
            return 0.0
        gap = self.space.gap(batch.next_observation.achieved_goal, batch.goal)
        return share * cast(
            (1 - gap / (c.cap * radius)).clip(0, 1) * (batch.discount > 0), "float32"
        )

    def _fit(self, batch: Batch, least_value: float) -> None:
        """Check that the distance explains the sample's rewards, and update the stride."""
        space, after = self.space, batch.next_observation.achieved_goal
        if not (radius := self.radius):
            return
        far = move(space.gap(after, batch.goal) > 1.5 * radius, None)
        reward = batch.reward - batch.extras.get("rebate", 0)
        cheap = move(reward > 0.9 * least_value * (1 - batch.discount), None)
        goes_on = move(batch.discount > 0, None)
        for wrong in (cheap[far & goes_on], far[cheap & ~move(batch.failed, None)]):
            if len(wrong) >= MIN_TRANSITIONS and wrong.mean() > MAX_MISMATCH:
                reason = "needs a sparse reward that is a threshold on this distance. Remove it."
                leave_out(self.config, self.path, self.refuse(reason))
                self.fits, self.stride = False, 0.0
                return
        steps = move(space.gap(batch.observation.achieved_goal, after), None)
        steps = steps[steps > 0.1 * radius]
        self.moved, self.moves = self.moved + float(steps.sum()), self.moves + len(steps)
        self.stride = max(float(radius), 2 * self.moved / max(self.moves, 1))


def true_values(valuer: Valuer, observation: Observation, goal: Array) -> Array:
    """The values [N] that `valuer` has learned, plus the potential of any `distance-term`."""
    inputs: Inputs = valuer.need(Inputs)
    terms: list[DistanceTerm] = valuer.find(DistanceTerm)
    with torch.no_grad():
        learned = valuer.value(inputs(observation, goal)).cpu().numpy()
    return sum((term.potential(observation, goal) for term in terms), learned)


@register("cheap-moves")
class CheapMoves(ScheduledShaping):
    """Reduces the cost of each step in which the achieved goal moves.

    Hindsight learns nothing about an object until the agent moves it. This stage encourages the
    agent to find the object and keep hold of it. Being at the goal still costs least, but the
    optimal path may change, so schedule `share` to fall to 0. It does not change a step that
    terminates, nor any step until the task has a radius.
    """

    class Config(OptionalConfig):
        share: ScheduledProbability = 0.5
        """The share of a step's cost that is removed. It may be a schedule."""
        full_move: pydantic.PositiveFloat = 0.2
        """A move of this share of the radius gets the full reduction. A shorter one gets less."""

    config: Config

    def setup(self) -> None:
        super().setup()
        terms: list[DistanceTerm] = self.find(DistanceTerm)
        if any(map(self.comes_after, terms)):
            raise self.refuse("needs each step's unshaped cost. Put it before `distance-term`.")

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
    """Raises the cost of a step that leaves the observation unchanged, such as a push into a wall.

    Without it, such a step is only slightly worse than the best one, by less than the critic's
    error near a thin wall. A deterministic policy that takes it once then takes it for ever. In a
    deterministic, fully observed env, the optimal policy and its values do not change, so the value
    bounds stay as they are.
    """

    reads_observations = True

    class Config(OptionalConfig):
        factor: float = pydantic.Field(4.0, ge=1)
        """The factor by which the cost of such a step is multiplied."""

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

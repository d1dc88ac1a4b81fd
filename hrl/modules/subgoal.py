"""The link by which a level sets subgoals for the level below."""

from typing import Any, Literal, Self

import numpy as np
import pydantic

from hrl.core.batch import Batch, Observation
from hrl.core.config import Config as BaseConfig
from hrl.core.config import ModuleConfig
from hrl.core.module import Module
from hrl.core.registry import register
from hrl.core.roles import Link, Observer, Task
from hrl.core.schedule import Probability
from hrl.core.spaces import Actions, Array, Layout, Leaf
from hrl.ops.moments import Recent


class Bounds(BaseConfig):
    """A box of subgoals: one number for all entries, or one for each."""

    low: float | tuple[float, ...]
    high: float | tuple[float, ...]


@register("subgoal")
class Subgoal(Link, Observer):
    """The level's action is a point for the level below to reach.

    Commands are stored as absolute points. A relative subgoal therefore keeps its target as the
    agent moves, which is HIRO's goal transition, and stored rows stay true when bounds grow.
    """

    reads_observations = False

    class Config(ModuleConfig):
        period: pydantic.PositiveInt = 25
        """The most env steps that a command lasts."""
        per_episode: pydantic.PositiveInt | None = None
        """Shorten the period, if need be, so that the env's time limit holds this many."""
        end_on_arrival: bool = False
        """End a command, and the task of the level below, once the subgoal is reached."""
        relative: bool = True
        """Whether an action is an offset from where the agent is, or a place."""
        entries: tuple[pydantic.NonNegativeInt, ...] | None = None
        """Set subgoals in these observation entries. By default in goal space, or else in all."""
        bounds: Bounds | None = None
        """The offsets or places allowed, as `{low, high}`. By default taken from experience."""
        travel: pydantic.PositiveInt | None = None
        """Offsets from experience reach this many steps at top speed. By default a period."""
        radius: pydantic.PositiveFloat | None = None
        """How near is arrived. By default half the task's radius, or a quarter of the reach."""
        reward: Literal["sparse", "distance", "progress"] = "distance"
        """What the level below is paid: -1/0, minus the distance left, or the distance gained."""
        upper_reward: Literal["sum", "last"] = "sum"
        """Whether this level earns all its rewards during a command, or the last step's."""
        hide: tuple[pydantic.NonNegativeInt, ...] = ()
        """Observation entries that the networks below do not see."""
        hide_position: bool = False
        """Also hide every entry that has always equalled an entry of the subgoal's space."""
        test_rate: Probability = 0.0
        """The share of commands that are carried out with no exploration below."""

        @pydantic.model_validator(mode="after")
        def _check_entries(self) -> Self:
            if self.entries is not None and len(set(self.entries)) != len(self.entries or [0]):
                raise ValueError("entries must name at least one entry, and none twice.")
            return self

    config: Config

    def setup(self) -> None:
        config, state, goal = self.config, self.spec.state, self.spec.goal
        self.task: Task = self.need(Task)
        under_options: bool = isinstance(self.task, Link) and self.task.names_behaviour
        self.in_goal_space = config.entries is None and goal.size > 0 and not under_options
        for name in ("entries", "hide"):
            if max(getattr(config, name) or [-1]) >= state.size:
                raise self.refuse(
                    f"has {name} up to {max(getattr(config, name))}, but the observation has only "
                    f"{state.size} entries, counted from 0."
                )
        self.entries = np.array(config.entries or range(state.size), int)
        size = goal.size if self.in_goal_space else len(self.entries)
        self._check_space(size)
        self.actions = Actions(size=size)
        self.goal_layout = Layout(leaves=(Leaf(shape=(size,)),))

        self.speed = np.zeros(size, np.float32)
        self.lowest = np.full(size, np.inf, np.float32)
        self.highest = np.full(size, -np.inf, np.float32)
        self.mirrors = np.full((state.size, size), config.hide_position)
        self.recent = Recent(2)
        """Whether commands were reached, and their length."""
        self._derive()

    @property
    def sums_rewards(self) -> bool:
        return self.config.upper_reward == "sum"

    @property
    def test_rate(self) -> float:
        return self.config.test_rate

    @property
    def period(self) -> int:
        config, limit = self.config, self.task.time_limit
        if config.per_episode is None or limit is None:
            return config.period
        return max(min(config.period, limit // config.per_episode), 1)

    @property
    def radius(self) -> float | None:
        if self.config.radius is not None:
            return self.config.radius
        own = self.task.radius if self.in_goal_space else None
        return min(float(self.reach.max()) / 4, np.inf if own is None else own / 2)

    def position(self, observation: Observation) -> Array:
        """Where the agent is, in the space of subgoals."""
        if self.in_goal_space:
            return observation.achieved_goal
        return observation.state[:, self.entries]

    def command(self, observation: Observation, action: Array) -> Array:
        return (self._origin(observation) + self.half_width * action).astype(np.float32)

    def action(self, observation: Observation, command: Array) -> Array:
        """A subgoal that is out of bounds is pulled in along its direction."""
        offset = command - self._origin(observation)
        action = np.divide(
            offset, self.half_width, out=np.zeros_like(offset), where=self.half_width > 0
        )
        return (action / np.maximum(np.abs(action).max(1, keepdims=True), 1)).astype(np.float32)

    def arrived(self, observation: Observation, command: Array) -> Array:
        return _distance(self.position(observation), command) <= (self.radius or 0.0)

    def is_over(self, observation: Observation, command: Array, age: Array) -> Array:
        over = age >= self.period
        return over | self.arrived(observation, command) if self.config.end_on_arrival else over

    def in_hindsight(self, steps: Batch, ends: Array) -> tuple[Array, Array]:
        """Each command lasts a period, and asks for where the agent was a `travel` later."""
        index, starts = np.arange(len(steps)), np.append(True, ends[:-1])
        age = (index - np.maximum.accumulate(np.where(starts, index, 0))) % self.period
        last = np.flatnonzero(ends)[np.cumsum(starts) - 1]
        there = np.minimum(index - age + (self.config.travel or self.period) - 1, last)
        return self.position(steps.next_observation)[there], ends | (age == self.period - 1)

    def view(self, observation: Observation, goal: Array) -> Observation:
        return observation.replace(achieved_goal=self.position(observation))

    def conceal(self, state: Array) -> Array:
        return state * self.shown

    def reward(self, batch: Batch) -> Array:
        left = _distance(batch.next_observation.achieved_goal, batch.goal)
        if self.config.reward == "sparse":
            return (left <= (self.radius or 0.0)) - 1.0
        if self.config.reward == "distance":
            return -left
        return _distance(batch.observation.achieved_goal, batch.goal) - left

    def ends(self, batch: Batch) -> Array:
        if not self.config.end_on_arrival:
            return np.zeros(len(batch), bool)
        return _distance(batch.next_observation.achieved_goal, batch.goal) <= (self.radius or 0.0)

    def observe(self, batch: Batch) -> None:
        start, end = self.position(batch.observation), self.position(batch.next_observation)
        duration = batch.extras["duration"]
        reached = self.arrived(batch.next_observation, batch.action)
        self.recent.add(np.stack([reached, duration], 1))

        speed = np.abs(end - start) / duration[:, None].astype(np.float32)
        self.speed = np.maximum(self.speed, speed.max(0))
        self.lowest = np.minimum(self.lowest, np.minimum(start, end).min(0))
        self.highest = np.maximum(self.highest, np.maximum(start, end).max(0))
        if self.config.hide_position:
            self.mirrors &= (batch.next_observation.state[:, :, None] == end[:, None]).all(0)
        self._derive()

    def metrics(self) -> dict[str, float]:
        reach_rate, length = self.recent.mean.tolist()
        return {"reach_rate": reach_rate, "length": length} if self.recent.count else {}

    def _origin(self, observation: Observation) -> Array:
        return self.position(observation) + self.centre if self.config.relative else self.centre

    def _derive(self) -> None:
        """Bounds come from the config or from experience: declared spaces are often infinite."""
        config, zeros = self.config, np.zeros_like(self.speed)
        span = np.maximum(self.highest - self.lowest, 0)
        self.reach = np.minimum(self.speed * (config.travel or self.period), span)
        if config.bounds is not None:
            low, high = (
                zeros + np.asarray(x, np.float32) for x in (config.bounds.low, config.bounds.high)
            )
            self.centre, self.half_width = (high + low) / 2, (high - low) / 2
            self.reach = self.half_width if config.relative else self.reach
        elif config.relative or not self.recent.count:
            self.centre, self.half_width = zeros, self.reach
        else:
            self.centre, self.half_width = self.lowest + span / 2, span / 2
        self.shown = np.asarray(~self.mirrors.any(1))
        self.shown[list(config.hide)] = False

    def _check_space(self, size: int) -> None:
        layout = self.spec.goal if self.in_goal_space else self.spec.state
        used = [
            leaf
            for leaf, span in layout.spans
            if self.in_goal_space
            or ((self.entries >= span.start) & (self.entries < span.stop)).any()
        ]
        if not size or any(leaf.classes or leaf.is_image for leaf in used):
            raise self.refuse(
                "sets subgoals among real numbers, but the space that it was given holds Discrete "
                "values or images. Choose observation entries that are numbers, with `entries`."
            )
        if (bounds := self.config.bounds) is not None:
            if any(np.size(limit) not in (1, size) for limit in (bounds.low, bounds.high)):
                raise self.refuse(f"needs bounds with 1 or {size} numbers, as its subgoals have.")
            if np.any(np.greater(bounds.low, bounds.high)):
                raise self.refuse("has a low bound above its high bound. Swap them.")
        above: Any = self.task
        if isinstance(above, Subgoal) and above.period < self.period:
            raise self.refuse(
                f"has a period of {self.period} env steps, but {above} ends every command after "
                f"{above.period}. Give the upper link the longer period."
            )


def subgoal_link(module: Module) -> Subgoal:
    """The subgoal link under a module's level."""
    links: list[Link] = module.find(Link)
    if not links or not isinstance(links[0], Subgoal):
        raise module.refuse("works only at a level with `link: subgoal`. Move it, or remove it.")
    return links[0]


def _distance(a: Array, b: Array) -> Array:
    return np.sqrt(np.square(a - b).sum(-1))

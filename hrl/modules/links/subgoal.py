"""The link by which a level sets subgoals for the level below, as in HIRO and HAC."""

from typing import Any, Literal, Self

import numpy as np
import pydantic

from hrl.core.arrays import (
    blend,
    call,
    cast,
    copy,
    device_of,
    fresh,
    like,
    namespace,
    takes_tensors,
)
from hrl.core.batch import Batch, Observation, last_in_runs, places_in_runs
from hrl.core.config import Config as BaseConfig
from hrl.core.config import ModuleConfig
from hrl.core.limits import Rows
from hrl.core.module import Module
from hrl.core.registry import register
from hrl.core.schedule import Probability
from hrl.core.spaces import Actions, Array, Layout, Leaf
from hrl.modules.links.anchors import Anchors
from hrl.ops.moments import Recent
from hrl.roles import GoalSpace, Learner, Link, Observer, Task


class Bounds(BaseConfig):
    """A box of subgoals: one number for all entries, or one for each."""

    low: float | tuple[float, ...]
    high: float | tuple[float, ...]


@register("subgoal")
class Subgoal(Link, Observer):
    """The level's action is a subgoal: a point in goal space for the level below to reach.

    A command is stored as an absolute goal. A relative subgoal therefore stays in place as the
    agent moves, which is HIRO's goal transition, and old transitions stay valid when the bounds
    grow.

    If the goal space has an embedding, the command is the stored observation whose embedding is
    nearest to the chosen point. Rewards and actions are computed from it at sampling time.

    With `sparse` or `distance` rewards, a failure is absorbing. The level below gets the worst
    reward for ever after, so that it never gains by falling over.

    `progress` suits subgoals that are many steps away, but hardly separates a near miss from a hit.
    So if `max_radii` cuts the reach to a share w, the reward is w `progress` + (1 - w) `distance`.
    Both have the same optimal policy.
    """

    reads_observations = False

    class Config(ModuleConfig):
        period: pydantic.PositiveInt = 25
        """The most env steps that a command lasts."""
        per_episode: pydantic.PositiveInt | None = None
        """Shorten the period if necessary, so that an episode holds at least this many commands."""
        end_on_arrival: bool = False
        """End a command, and terminate the level below, when the subgoal is reached."""
        relative: bool = True
        """Whether an action is an offset from the agent's position, or an absolute position."""
        entries: tuple[pydantic.NonNegativeInt, ...] | None = None
        """The observation entries in which subgoals are set. By default the goal, or else all."""
        bounds: Bounds | None = None
        """The allowed offsets or positions, as `{low, high}`. By default, from experience."""
        travel: pydantic.PositiveInt | None = None
        """Bounds from experience cover this many env steps at top speed. By default, a period."""
        max_radii: pydantic.PositiveFloat | None = None
        """Limit bounds from experience to this many goal radii, but to no less than one step."""
        radius: pydantic.PositiveFloat | None = None
        """The distance within which a subgoal is reached. By default, half the task's radius or a
        quarter of the distance that the bounds allow, whichever is less."""
        reward: Literal["sparse", "distance", "progress"] = "distance"
        """The lower level's reward: -1/0, minus the remaining distance, or the distance gained."""
        upper_reward: Literal["sum", "last"] = "sum"
        """Whether this level's reward is the sum over a command, or the last step's."""
        hide: tuple[pydantic.NonNegativeInt, ...] = ()
        """Observation entries that the networks below do not see."""
        hide_position: bool = False
        """Also hide each observation entry that has always equalled an entry of the position."""
        test_rate: Probability = 0.0
        """The share of commands that run with no exploration in the levels below."""
        anchors: Rows = 1000
        """In a goal space other than coordinates, the transitions kept as candidate subgoals."""
        takes_images: bool = False
        """Allow goals that are images, for a policy that passes down a learned code in place of a
        point, as `hiql-subgoal` does. An image is reached only by the same image."""

        @pydantic.model_validator(mode="after")
        def _check_entries(self) -> Self:
            if self.entries is not None and len(set(self.entries)) != len(self.entries or [0]):
                raise ValueError("entries must name at least one entry, and none twice.")
            return self

    config: Config
    goal_space: GoalSpace
    unsaved = ("is_coded",)

    def setup(self) -> None:
        config, state = self.config, self.spec.state
        self.task: Task = self.need(Task)
        spaces: list[GoalSpace] = self.find(GoalSpace)
        space = self.goal_space = spaces[-1]
        under_options: bool = isinstance(self.task, Link) and self.task.names_behaviour
        has_goals = self.spec.goal.size > 0 and not under_options
        self.in_goal_space = config.entries is None and has_goals and space is spaces[0]
        for name in ("entries", "hide"):
            if max(getattr(config, name) or [-1]) >= state.size:
                raise self.refuse(
                    f"has {name} up to {max(getattr(config, name))}, but the observation has only "
                    f"{state.size} entries, counted from 0."
                )
        self.entries = np.array(config.entries or range(state.size), int)
        has_images = any(leaf.is_image for leaf in self.spec.goal.leaves) and not space.embeds
        self.is_coded = config.takes_images and self.in_goal_space and has_images
        """Whether subgoals are the policy's codes, so that commands say nothing."""
        self.goal_layout = self.spec.goal if self.is_coded else self._layout()
        size = space.size if space.embeds else self.goal_layout.size
        self._check_bounds(size)
        self.actions = Actions(size=size)

        kind = np.float32 if space.embeds or self.is_coded else self.goal_layout.dtype
        self.speed = np.zeros(size, np.float32)
        """The greatest change of each entry in one env step."""
        self.lowest, self.highest = np.full(size, np.inf, kind), np.full(size, -np.inf, kind)
        self.farthest = 0.0
        """The greatest distance to a subgoal so far."""
        is_plain = not (space.embeds or self.is_coded)
        compared = self.goal_layout.size if config.hide_position or is_plain else 0
        self.mirrors = np.full((state.size, compared), config.hide_position)
        """Whether each entry of the observation has always equalled each entry of the position."""
        self.recent = Recent(2)
        """Running means of whether commands were reached, and of their length."""
        self.anchors = None if space.is_plain else Anchors(config.anchors, space)
        space.on_change(self, self._update_bounds)
        self._update_bounds()

    @property
    def sums_rewards(self) -> bool:
        return self.config.upper_reward == "sum"

    @property
    def sets_places(self) -> bool:
        return not self.is_coded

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
    def stride(self) -> float:
        """The approximate distance to the farthest subgoal that an action can select."""
        if self.anchors is None:
            return float(self.reach.max())
        return min(self.anchors.pace * (self.config.travel or self.period), self.anchors.extent)

    @property
    def radius(self) -> float | None:
        space = self.goal_space
        if given := self.config.radius or space.radius or 0.5 * self.is_coded:
            return given
        comparable = self.in_goal_space and (not space.embeds or self.task.goal_space is space)
        own = self.task.radius if comparable else None
        return min(self.stride / 4, np.inf if own is None else own / 2)

    @property
    def drifts(self) -> bool:
        return isinstance(self.goal_space, Learner | Observer)

    @takes_tensors
    def position(self, observation: Observation) -> Array:
        """The agent's position, as a goal of the level below, [N, goal_layout.size]."""
        if self.in_goal_space:
            return observation.achieved_goal
        if self.anchors is not None:
            return self.goal_space.achieved(observation)
        return observation.state[:, fresh(lambda: self.entries, observation.state)]

    @takes_tensors
    def goal_at(self, points: Array) -> Array:
        """The goals at these points. With an embedding, the stored goals nearest to them."""
        if self.anchors is not None and self.goal_space.embeds:
            return call(self.anchors.nearest, device_of(points), points)
        return cast(points, np.dtype(self.goal_layout.dtype).name)

    @takes_tensors
    def command(self, observation: Observation, action: Array) -> Array:
        if self.goal_space.embeds and not self.anchors:  # nothing has been seen yet
            return copy(self.position(observation))
        return self.goal_at(self._point(observation, action))

    @takes_tensors
    def command_towards(self, observation: Observation, goal: Array, action: Array) -> Array:
        """With an embedding, this level's own goal is a candidate subgoal too."""
        command, space = self.command(observation, action), self.goal_space
        if not (space.embeds and self.in_goal_space):
            return command
        wanted = self._point(observation, action)
        to_goal, to_command = (space.between(wanted, space.points(x)) for x in (goal, command))
        return blend(to_goal < to_command, goal, command)

    @takes_tensors
    def action(self, observation: Observation, command: Array) -> Array:
        """A subgoal that is out of bounds is scaled back along its direction."""
        offset, xp = self.goal_space.points(command) - self._origin(observation), namespace(command)
        action = offset / like(np.where(self.half_width > 0, self.half_width, np.inf), offset)
        return cast(action / xp.amax(abs(action), axis=1, keepdims=True).clip(min=1), "float32")

    @takes_tensors
    def arrived(self, observation: Observation, command: Array) -> Array:
        """Whether the agent has reached each subgoal, [N]."""
        return self.near(self.position(observation), command)

    @takes_tensors
    def near(self, achieved_goal: Array, goal: Array) -> Array:
        return self.goal_space.within(achieved_goal, goal, fresh(lambda: self.radius or 0.0, goal))

    @takes_tensors
    def is_over(self, observation: Observation, command: Array, age: Array) -> Array:
        over = age >= self.period
        return over | self.arrived(observation, command) if self.config.end_on_arrival else over

    def in_hindsight(self, steps: Batch, ends: Array) -> tuple[Array, Array]:
        """Each command lasts a period. Its subgoal is the position `travel` steps later."""
        index, last = np.arange(len(steps)), last_in_runs(ends)
        age = places_in_runs(ends) % self.period
        there = np.minimum(index - age + (self.config.travel or self.period) - 1, last)
        return self.position(steps.next_observation)[there], ends | (age == self.period - 1)

    @takes_tensors
    def view(self, observation: Observation, goal: Array) -> Observation:
        return observation.replace(achieved_goal=self.position(observation))

    @takes_tensors
    def conceal(self, state: Array) -> Array:
        return state * fresh(lambda: self.shown, state)

    @takes_tensors
    def reward(self, batch: Batch) -> Array:
        if self.config.reward == "sparse":
            return cast(self.reached(batch), "float32") - 1
        left = self.goal_space.gap(batch.next_observation.achieved_goal, batch.goal)
        if self.config.reward == "distance":
            return -left
        before = self.goal_space.gap(batch.observation.achieved_goal, batch.goal)
        return self._reach_share * before - left

    @takes_tensors
    def ends(self, batch: Batch) -> Array:
        if not self.config.end_on_arrival:
            return namespace(batch.goal).zeros_like(batch.goal[:, 0], dtype=bool)
        return self.reached(batch)

    def failure_value(self, least_reward: float, gamma: float) -> float:
        """The worst reward times 1 / (1 - gamma), or times the period if gamma is 1."""
        if type(self).reward is not Subgoal.reward:
            return 0.0
        horizon = 1 / (1 - gamma) if gamma < 1 else self.period
        if self.config.reward == "progress":
            return (self._reach_share - 1) * self.farthest * horizon
        worst = -1.0 if self.config.reward == "sparse" else -self.farthest
        return min(worst, least_reward) * horizon

    def observe(self, batch: Batch) -> None:
        start, end = self.position(batch.observation), self.position(batch.next_observation)
        duration = batch.extras["duration"]
        reached = self.arrived(batch.next_observation, batch.action)
        self.recent.add(np.stack([reached, duration], 1))
        if not self.drifts:  # in a space that learns, old distances are meaningless
            gaps = [self.goal_space.gap(x, batch.action).max() for x in (start, end)]
            self.farthest = max(self.farthest, *map(float, gaps))
        if self.config.hide_position:
            self.mirrors &= (batch.next_observation.state[:, :, None] == end[:, None]).all(0)
        if self.anchors is None:
            self._update_ranges(start, end, duration)
        else:
            self.anchors.add(start, end, duration, self.rng)
        self._update_bounds()

    def metrics(self) -> dict[str, float]:
        reach_rate, length = self.recent.mean.tolist()
        return {"reach_rate": reach_rate, "length": length} if self.recent.count else {}

    @property
    def _span(self) -> Array:
        return np.maximum(self.highest - self.lowest, 0).astype(np.float32)

    @property
    def _uncapped_reach(self) -> Array:
        return np.minimum(self.speed * (self.config.travel or self.period), self._span)

    @property
    def _reach_share(self) -> float:
        """The share of the reach that `max_radii` leaves."""
        if self.config.max_radii is None or self.config.bounds or not self.reach.any():
            return 1.0
        return float(self.reach.max() / self._uncapped_reach.max())

    def _origin(self, observation: Observation) -> Array:
        """The point that the action 0 selects. Before there are bounds, it is the position."""
        config, centre = self.config, fresh(lambda: self.centre, observation.state)
        if config.bounds and not config.relative:
            return centre
        here = self.goal_space.points(call(self.position, device_of(centre), observation))
        if not config.relative:
            here = here * fresh(lambda: not self.recent.count, centre)
        return here + centre

    def _point(self, observation: Observation, action: Array) -> Array:
        return self._origin(observation) + fresh(lambda: self.half_width, action) * action

    def _update_ranges(self, start: Array, end: Array, duration: Array) -> None:
        speed = np.abs(end - start).astype(np.float32) / duration[:, None].astype(np.float32)
        self.speed = np.maximum(self.speed, speed.max(0))
        self.lowest = np.minimum(self.lowest, np.minimum(start, end).min(0))
        self.highest = np.maximum(self.highest, np.maximum(start, end).max(0))

    def _update_bounds(self) -> None:
        """Take the bounds from the config or from experience: declared ones are often infinite."""
        config, zeros = self.config, np.zeros_like(self.speed)
        if self.anchors:  # measured anew, since the space may have changed
            self.speed, self.lowest, self.highest = zeros, zeros + np.inf, zeros - np.inf
            self._update_ranges(*self.anchors.embed(), self.anchors.duration)
        span, self.reach = self._span, self._uncapped_reach
        if config.max_radii and self.in_goal_space and self.anchors is None and self.task.radius:
            most = np.maximum(self.speed, np.float32(config.max_radii * self.task.radius))
            self.reach = np.minimum(self.reach, most)
        if config.bounds is not None:
            kind = self.lowest.dtype
            low, high = (zeros + np.array(x, kind) for x in (config.bounds.low, config.bounds.high))
            self.centre, self.half_width = (high + low) / 2, (high - low) / 2
            self.reach = self.half_width if config.relative else self.reach
        elif config.relative or not self.recent.count:
            self.centre, self.half_width = zeros, self.reach
        else:
            self.centre, self.half_width = self.lowest + span / 2, span / 2
        self.shown = np.asarray(~self.mirrors.any(1))
        self.shown[list(config.hide)] = False

    def _layout(self) -> Layout:
        """The layout of the lower level's goals."""
        space, entries = self.goal_space, self.entries
        if not space.is_plain and self.config.entries is not None:
            raise self.refuse(f"has `entries`, but {space} defines the subgoals. Remove one.")
        layout = self.spec.goal if self.in_goal_space else self.spec.state
        layout = layout if space.is_plain or self.in_goal_space else space.layout
        if space.embeds:
            return layout
        if self.config.entries is None:
            entries = np.arange(layout.size)
        used = [x for x, at in layout.spans if ((entries >= at.start) & (entries < at.stop)).any()]
        if not used or any(leaf.classes or leaf.is_image for leaf in used):
            raise self.refuse(
                "sets subgoals among real numbers, but the space that it was given holds Discrete "
                "values or images. Choose observation entries that are numbers, with `entries`, "
                "or give its level a `goal_space` that embeds them."
            )
        return Layout(leaves=(Leaf(shape=(len(entries),), precise=layout.dtype is np.float64),))

    def _check_bounds(self, size: int) -> None:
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
    """The subgoal link of a module's level. It refuses the module if there is none."""
    links: list[Link] = module.find(Link)
    if not links or not isinstance(links[0], Subgoal):
        raise module.refuse("works only at a level with `link: subgoal`. Move it, or remove it.")
    return links[0]


def route_link(planner: Module) -> Subgoal:
    """The subgoal link of a planner's level. Its subgoals must be of the level's goal type."""
    if not (link := subgoal_link(planner)).in_goal_space:
        raise planner.refuse(
            "plans a path to the goal, so it needs an env with goals, and subgoals of the same "
            "kind: no `entries` in the link. Name the goals under `task`, or use `hiro`."
        )
    return link

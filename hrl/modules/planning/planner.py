"""A policy that sets subgoals along the shortest path between landmarks."""

import math
from typing import Literal

import numpy as np
import pydantic
import torch

from hrl.core.acting import Decision, PolicyInput
from hrl.core.batch import Batch, Observation
from hrl.core.config import ModuleConfig
from hrl.core.limits import Count
from hrl.core.registry import register
from hrl.core.schedule import Probability
from hrl.core.spaces import Array
from hrl.modules.links.subgoal import route_link
from hrl.modules.planning.landmarks import Landmarks, Routes
from hrl.modules.rewards.shaping import DistanceTerm
from hrl.roles import Learner, Observer, Policy, Task, Valuer
from hrl.roles.inputs import Inputs

TASK, FRONTIER, WANDER = range(3)
"""What a lane is doing in training."""
DURATIONS = np.array([2, 4, 1])
"""How long each of those errands may last, in multiples of `patience`."""
ROOM = 2.5
"""Within this many spacings, and two edges, landmarks count as around another."""
LAST_RESORT = 1e3
"""What a dropped edge costs, in edges. It is tried again only where there is no other way."""
CLUMSY = 5000
"""For this many decisions, stalls are put down to the level below, which is still learning."""


@register("planner")
class Planner(Policy, Observer):
    """Sets subgoals along the shortest path through a graph of visited places. It has no network.

    It follows search on the replay buffer (arXiv 1906.05253). Unlike in the paper, landmarks are by
    default joined by the moves that were made, which needs no accurate critic, and a move that was
    made one way is taken to be possible both ways until it fails. In training each lane runs
    errands: to the task's goal, to a little-visited landmark, or to a random point nearby.

    A landmark beside a thin wall stands for places on both sides, so the graph has ways through
    the wall, and each of their moves does get made. `stall_cost` prices such landmarks out.
    """

    class Config(ModuleConfig):
        edges: Literal["travelled", "critic"] = "travelled"
        """Join landmarks by the moves that were made, or by the lower critic's count of steps."""
        max_landmarks: int = pydantic.Field(1000, ge=2, le=10_000)
        """Beyond this many, landmarks merge and their spacing grows."""
        spacing: pydantic.PositiveFloat | None = None
        """Between landmarks. By default the task's radius, or a third of the link's reach."""
        edge_power: float = pydantic.Field(1.0, ge=1, le=4)
        """A travelled edge costs its length to this power. Short edges cut fewer corners."""
        clearance: pydantic.NonNegativeFloat = 0.0
        """How much more it costs to pass a landmark with few around it, as by a wall."""
        stall_cost: pydantic.NonNegativeFloat = 0.0
        """How much more it costs to pass a landmark, for each move that has failed there."""
        guesses: bool = False
        """Where there is no other way, try moves between near landmarks that were never made."""
        hops: Count = 2
        """How many landmarks ahead the subgoal is."""
        patience: pydantic.PositiveInt = 40
        """Decisions with no progress along the path after which the next move has failed."""
        max_failures: pydantic.PositiveInt = 3
        """Failures in a row that drop an edge, until it is travelled again."""
        refresh: pydantic.PositiveInt = 1000
        """Decisions between searches for shortest paths."""
        frontier: Probability = 0.5
        """In training, the share of errands that head for a little-visited landmark."""
        wander: Probability = 0.3
        """In training, the share that go to a random point nearby. The rest pursue the goal."""

    config: Config

    def setup(self) -> None:
        self.link = route_link(self)
        self.task: Task = self.need(Task)
        if self.config.frontier + self.config.wander > 1 + 1e-9:
            raise self.refuse("has `frontier` and `wander` shares that add up to more than 1.")
        if self.config.edges == "critic":
            if self.link.config.reward != "sparse":
                raise self.refuse(
                    f"reads steps from the lower critic, so set {self.link.path}.reward=sparse."
                )
            self.valuer: Valuer = self.need(Valuer, below=True)
            self.lower_inputs: Inputs = self.need(Inputs, below=True)
            self.lower_learner: Learner = self.need(Learner, below=True)
        self.space = self.link.goal_space
        self.space.on_change(self, self._space_changed)
        self.landmarks = Landmarks(self.config.max_landmarks, self.space)
        self.routes = Routes(self.space)
        self.decisions = self.edge_count = self.dropped = 0

    @property
    def training_only(self) -> tuple[str, ...]:
        return ("landmarks",)

    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        position = moment.observation.achieved_goal
        goal = self._errand(moment, carry) if moment.training else moment.goal
        count, routes = len(position), self.routes
        subgoal, move = goal, np.zeros((count, 2, position.shape[1]), position.dtype)
        stuck = np.zeros(count, bool)
        if len(routes.points):
            here, there = routes.ends(position, goal)
            first = ahead = routes.next[here, there]
            planning = carry["errand"] != WANDER if moment.training else np.ones(count, bool)
            waiting = _no_progress(carry, routes, here, there) & (here != there) & planning
            carry["waited"] = np.where(waiting, carry.get("waited", 0) + 1, 0)
            # Looking ahead cuts corners, so a lane that is held up aims for the very next one.
            held_up = carry["waited"] > self.config.patience // 2
            for _ in range(self.config.hops - 1):
                ahead = np.where(held_up, ahead, routes.next[ahead, there])
            direct = ~planning | np.where(held_up, here == there, first == there)
            subgoal = np.where(direct[:, None], goal, routes.points[ahead])
            subgoal = self._nudged(subgoal, carry["waited"])
            stuck = waiting & (carry["waited"] % self.config.patience == 0)
            move = np.stack([routes.points[here], routes.points[first]], axis=1)
        action = self.link.action(moment.observation, subgoal)
        command = subgoal if self.space.embeds else None  # an action names only a point
        return Decision(action, {"stuck": stuck, "move": move}, command)

    def route(self, observation: Observation, goal: Array) -> Array | None:
        if not len(self.routes.points):
            return None
        here, there = self.routes.ends(observation.achieved_goal, goal)
        return self.routes.points[self.routes.path(int(here[0]), int(there[0]))]

    def observe(self, batch: Batch) -> None:
        radius = self.space.radius or (None if self.space.embeds else self.task.radius)
        spacing = self.config.spacing or min(radius or math.inf, self.link.stride / 3)
        if self.link.drifts and 2 * len(self.landmarks) < self.landmarks.limit:
            self.landmarks.spacing = min(self.landmarks.spacing, spacing)  # the space may shrink
        self.landmarks.walk(batch.observation, batch.next_observation, spacing)
        if "stuck" not in batch.extras:  # a dataset's moves
            self.replan()
            return
        if (stuck := batch.extras["stuck"]).any():
            start, end = batch.extras["move"][stuck].swapaxes(0, 1)
            self.landmarks.fail(start, end, lasting=self.decisions >= CLUMSY)
        self._count(len(batch))

    def replan(self) -> None:
        """Work out the edges' costs, and the shortest paths between all landmarks."""
        marks = self.landmarks
        gaps = marks.gaps()
        if self.config.edges == "critic":
            edges = self._steps_by_critic(gaps)
        else:
            edges = np.where(marks.travelled | marks.travelled.T, gaps**self.config.edge_power, 0)
        if self.link.drifts and self.link.anchors:
            # Longer than any move can explain: joined while the space still confused two places.
            edges[gaps > 3 * marks.spacing + self.link.anchors.pace * self.link.period] = 0
        if self.config.clearance:
            around = (edges > 0).astype(np.float32)
            around = ((around @ around + around > 0) & (gaps <= ROOM * marks.spacing)).sum(1)
            edges = edges * (1 + self.config.clearance * (1 - around / max(around.max(), 1)) ** 2)
        edges = edges * (1 + self.config.stall_cost * marks.stalls)
        dropped = (marks.failures >= self.config.max_failures) & (edges > 0)
        self.edge_count, self.dropped = int((edges > 0).sum()), int(dropped.sum())
        self.routes.spacing = marks.spacing
        edges = np.where(dropped, LAST_RESORT * edges, edges)
        if self.config.guesses:
            untried = (edges == 0) & (gaps <= ROOM * marks.spacing)
            edges = np.where(untried, LAST_RESORT * gaps * (1 + marks.failures), edges)
        self.routes.plan(marks.points, edges)

    def metrics(self) -> dict[str, float]:
        return {"landmarks": len(self.landmarks), "edges": self.edge_count, "dropped": self.dropped}

    def _count(self, decisions: int) -> None:
        before, self.decisions = self.decisions, self.decisions + decisions
        if self.decisions // self.config.refresh > before // self.config.refresh:
            self.replan()

    def _space_changed(self) -> None:
        """A round of updates counts as a decision, so that costs follow the space offline too."""
        if len(self.landmarks):
            self._count(1)

    def _nudged(self, subgoal: Array, waited: Array) -> Array:
        """After a failed move, subgoals are shifted this way and that, to get out of any rut."""
        patience, size = self.config.patience, self.link.actions.size
        if (late := waited > patience).any():
            turns, turn = np.unique(waited[late] // max(patience // 2, 1), return_inverse=True)
            shifts = np.array([np.random.default_rng(x).uniform(-1, 1, size) for x in turns])
            points = self.space.points(subgoal[late]) + self.routes.spacing * shifts[turn]
            subgoal[late] = self.link.goal_at(points)
        return subgoal

    def _steps_by_critic(self, gaps: Array) -> Array:
        """Neighbours that the level below expects to get between within its patience."""
        marks = self.landmarks
        a, b = np.nonzero((gaps > 0) & (gaps <= 2.5 * marks.spacing))
        terms: list[DistanceTerm] = self.find(DistanceTerm, below=True)
        pairs = marks.observations[a], marks.points[b]
        with torch.no_grad():
            learned = self.valuer.value(self.lower_inputs(*pairs)).cpu().numpy()
        value = sum((term.potential(*pairs) for term in terms), learned).clip(max=0)
        gamma = self.lower_learner.request.gamma
        if 0 < gamma < 1:  # n misses are worth -(1 - gamma^n) / (1 - gamma)
            value = -np.log((1 + value * (1 - gamma)).clip(min=1e-6)) / math.log(gamma)
        edges = np.zeros_like(gaps)
        edges[a, b] = np.where(-value < self.config.patience, 1 - value, 0)
        return edges

    def _errand(self, moment: PolicyInput, carry: dict[str, Array]) -> Array:
        """Where each training lane is going. Arriving anywhere leads on to a stroll from there."""
        position, config = moment.observation.achieved_goal, self.config
        errand = carry.setdefault("errand", np.zeros(len(position), np.int64))
        left = carry.setdefault("left", np.zeros(len(position), np.int64))
        target = carry.setdefault("target", np.zeros_like(position))
        target[errand == TASK] = moment.goal[errand == TASK]
        arrived = (left > 0) & self.space.within(position, target, self.landmarks.spacing / 2)
        if len(new := np.flatnonzero((left <= 0) | arrived)):
            draw, seeks = self.rng.random(len(new)), config.frontier * bool(len(self.routes.points))
            strolls = arrived[new] & (errand[new] != WANDER) & (config.wander > 0)
            kinds = [strolls | (draw < config.wander), draw < config.wander + seeks]
            kind = errand[new] = np.select(kinds, [WANDER, FRONTIER], TASK)
            left[new], target[new] = config.patience * DURATIONS[kind], moment.goal[new]
            for which, pick in ((WANDER, self._nearby), (FRONTIER, self._little_visited)):
                if len(lanes := new[kind == which]):
                    target[lanes] = pick(position[lanes])
        left -= 1
        return target.copy()

    def _nearby(self, position: Array) -> Array:
        """For each of N positions, a goal one reach away in a random direction."""
        if self.space.embeds and not self.link.anchors:
            return position
        offset = self.rng.normal(size=(len(position), self.link.actions.size))
        offset *= self.link.reach / np.linalg.norm(offset, axis=1, keepdims=True)
        return self.link.goal_at(self.space.points(position) + offset)

    def _little_visited(self, position: Array) -> Array:
        """For each of N positions, a landmark that it leads to, drawn by 1 / (visits + 1)^2."""
        routes, space = self.routes, self.space
        here = space.nearest(space.points(position), space.points(routes.points))[0]
        starts, start = np.unique(here, return_inverse=True)
        visits = self.landmarks.visits[self.landmarks.nearest(routes.points)[0]]
        totals = np.cumsum(np.isfinite(routes.cost[starts]) / (visits + 1.0) ** 2, axis=1)
        # Row i is scaled to end at i + 1, so that one search serves all rows.
        totals = totals / totals[:, -1:] + np.arange(len(starts))[:, None]
        drawn = totals.ravel().searchsorted(start + self.rng.random(len(start)), side="right")
        return routes.points[drawn % len(routes.points)]


def _no_progress(carry: dict[str, Array], routes: Routes, here: Array, there: Array) -> Array:
    """Whether each lane is no nearer along its path than it has been, so that circling counts."""
    none = np.zeros(len(here), np.int64)
    best, last_there = (carry.get(name, none) - 1 for name in ("best", "there"))
    last = len(routes.points) - 1  # landmarks may have merged since
    stalled = (last_there == there) & (
        routes.cost[here, there] >= routes.cost[best.clip(0, last), there]
    )
    carry["best"], carry["there"] = np.where(stalled, best, here) + 1, there + 1
    return stalled

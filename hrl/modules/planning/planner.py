"""A planner over a graph of landmarks, after search on the replay buffer (arXiv 1906.05253)."""

import math
from typing import Literal

import numpy as np
import pydantic

from hrl.core.batch import Batch
from hrl.core.config import ModuleConfig
from hrl.core.limits import Count
from hrl.core.registry import register
from hrl.core.schedule import Probability
from hrl.core.spaces import Array
from hrl.modules.links.subgoal import route_link
from hrl.modules.planning.base import PlanState
from hrl.modules.planning.graph import LandmarkGraph
from hrl.modules.planning.landmark_planner import LandmarkPlanner
from hrl.modules.planning.landmarks import Landmarks
from hrl.modules.planning.risk import discount_for
from hrl.modules.rewards.shaping import true_values
from hrl.roles import Learner, Task, Valuer

TASK, FRONTIER, WANDER = range(3)
"""The kinds of target in training: the task's goal, a rarely visited landmark or a random point."""
DURATIONS = np.array([2, 4, 1])
"""The most decisions for which each kind of target is pursued, in multiples of `patience`."""
NEIGHBOURHOOD = 2.5
"""Landmarks within this many spacings of each other are neighbours."""
LAST_RESORT = 1e3
"""The factor on the cost of a dropped edge, which is then used only if there is no other path."""
PENALTY = 100
"""A unit of risk costs as much as this many typical edges."""
WARMUP_DECISIONS = 5000
"""For this many decisions, stalls are blamed on the untrained level below, not on landmarks."""
DIRECTIONS = 4
"""With `depth_first`, an env wanders in the emptiest of this many random directions."""


@register("planner")
class Planner(LandmarkPlanner):
    """Sets subgoals along the shortest path through a graph of visited places. It has no network.

    It follows search on the replay buffer (arXiv 1906.05253). Unlike in the paper, landmarks are by
    default joined by the moves that were made, which needs no accurate critic. A move that was made
    in one direction is assumed possible in both until it fails. In training, each env heads for the
    task's goal, a rarely visited landmark or a random point nearby.

    A landmark beside a thin wall stands for places on both sides, so the graph has paths through
    the wall although each of their edges is real. `stall_cost` makes such landmarks risky.

    A slow agent spends most of its training on the way to far targets. With `depth_first`, it
    prefers rare landmarks nearby, and goes on to one for as long as it makes progress. From there
    it wanders away from known places, until that finds no new ones.
    """

    unsaved = ("clips_subgoals",)
    exploring_mode = WANDER

    class Config(ModuleConfig):
        edges: Literal["travelled", "critic"] = "travelled"
        """Join landmarks by the moves that were made, or by the lower critic's distance in steps.
        """
        max_landmarks: int = pydantic.Field(1000, ge=2, le=10_000)
        """Beyond this many, landmarks are merged and their spacing grows."""
        spacing: pydantic.PositiveFloat | None = None
        """The distance between landmarks. By default the task's radius, or a third of reach."""
        edge_power: float = pydantic.Field(1.0, ge=1, le=4)
        """A travelled edge costs its length to this power. Short edges cut fewer corners."""
        clearance: pydantic.NonNegativeFloat = 0.0
        """The extra cost of passing a landmark with few neighbours, such as one by a wall."""
        stall_cost: pydantic.NonNegativeFloat = 0.0
        """In a landmark's risk, each failure after its first outweighs this many successes."""
        guesses: bool = False
        """If there is no other path, try moves between nearby landmarks that were never made."""
        hops: Count = 2
        """The number of landmarks ahead on the path at which the subgoal is set."""
        patience: pydantic.PositiveInt = 40
        """A move has failed after this many decisions with no progress along the path."""
        max_delay: pydantic.PositiveFloat | None = None
        """Shorten `patience` to this many times the mean number of decisions that a move takes."""
        max_failures: pydantic.PositiveInt = 3
        """An edge is dropped after this many failures in a row, until it is travelled again."""
        refresh: pydantic.PositiveInt = 1000
        """The number of decisions between rebuilds of the graph."""
        frontier: Probability = 0.5
        """In training, the share of targets that are rarely visited landmarks."""
        wander: Probability = 0.3
        """In training, the share that are random points nearby. The rest are the task's goal."""
        depth_first: bool = False
        """Explore nearby and unknown places first, and follow a new corridor to its end."""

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
            self.lower_learner: Learner = self.need(Learner, below=True)
        self.space = self.link.goal_space
        self.clips_subgoals = not self.space.embeds
        self.space.on_change(self, self._space_changed)
        self.landmarks = Landmarks(self.config.max_landmarks, self.space)
        self.graph = LandmarkGraph(self.space)
        self.decisions = self.edge_count = self.dropped = 0
        self.move_duration = float(self.config.patience)
        """The mean number of decisions between two changes of landmark."""

    @property
    def timeout(self) -> int:
        delay, patience = self.config.max_delay, self.config.patience
        return patience if delay is None else min(math.ceil(delay * self.move_duration), patience)

    @property
    def training_only(self) -> tuple[str, ...]:
        return ("landmarks",)

    def choose_targets(self, position: Array, goal: Array, plan: PlanState) -> None:
        """An env that reaches its target, other than by wandering, then wanders from there."""
        config, mode, target = self.config, plan.mode, plan.target
        target[mode == TASK] = goal[mode == TASK]
        arrived = self.space.within(position, target, self.landmarks.spacing / 2)
        arrived = arrived & (plan.steps_left > 0)
        if config.depth_first:
            under_way = np.not_equal(*self.next_moves(plan).T) & (plan.stalled_for < self.timeout)
            plan.steps_left += under_way & (mode == FRONTIER)
        if len(new := np.flatnonzero((plan.steps_left <= 0) | arrived)):
            draw = self.rng.random(len(new))
            frontier = config.frontier * bool(len(self.graph))
            wanders = arrived[new] & (mode[new] != WANDER) & (config.wander > 0)
            if config.depth_first and len(self.graph):
                _, gap = self.space.nearest(self.space.points(position[new]), self.graph.points)
                wanders |= gap > self.graph.spacing
            choices = [wanders | (draw < config.wander), draw < config.wander + frontier]
            mode[new] = np.select(choices, [WANDER, FRONTIER], TASK)
            plan.steps_left[new], target[new] = config.patience * DURATIONS[mode[new]], goal[new]
            for kind, pick in ((WANDER, self._nearby), (FRONTIER, self._frontier)):
                if len(envs := new[mode[new] == kind]):
                    target[envs] = pick(position[envs])

    def extras(self, plan: PlanState) -> dict[str, Array]:
        """The two ends of each env's next move, [N, 2, goal], for `observe` to count a failure."""
        goals = self.graph.goals if len(self.graph) else np.zeros_like(plan.target)
        return {"move": goals[self.next_moves(plan)]}

    def observe(self, batch: Batch) -> None:
        radius = self.space.radius or (None if self.space.embeds else self.task.radius)
        spacing = self.config.spacing or min(radius or math.inf, self.link.stride / 3)
        if self.link.drifts and 2 * len(self.landmarks) < self.landmarks.limit:
            self.landmarks.spacing = min(self.landmarks.spacing, spacing)  # the space may shrink
        self.landmarks.walk(batch.observation, batch.next_observation, spacing)
        if "stuck" not in batch.extras:  # these transitions come from a dataset
            self.replan()
            return
        if (stuck := batch.extras["stuck"]).any():
            start, end = batch.extras["move"][stuck].swapaxes(0, 1)
            self.landmarks.fail(start, end, lasting=self.decisions >= WARMUP_DECISIONS)
        self._count(len(batch))

    def replan(self) -> None:
        """Build the graph from the landmarks and the moves that have been counted so far."""
        landmarks = self.landmarks
        gaps = landmarks.gaps()
        if self.config.edges == "critic":
            edges = self._steps_by_critic(gaps)
        else:
            travelled = landmarks.travelled + landmarks.travelled.T > 0
            edges = np.where(travelled, gaps**self.config.edge_power, 0)
        if self.link.drifts and self.link.anchors:
            # An edge longer than any move was made while the space still confused two places.
            edges[gaps > 3 * landmarks.spacing + self.link.anchors.pace * self.link.period] = 0
        if self.config.clearance:
            neighbours = (edges > 0).astype(np.float32)
            neighbours = (
                (neighbours @ neighbours + neighbours > 0)
                & (gaps <= NEIGHBOURHOOD * landmarks.spacing)
            ).sum(1)
            edges = edges * (
                1 + self.config.clearance * (1 - neighbours / max(neighbours.max(), 1)) ** 2
            )
        typical = float(np.median(edges[edges > 0])) if edges.any() else landmarks.spacing
        dropped = (landmarks.failures >= self.config.max_failures) & (edges > 0)
        self.edge_count, self.dropped = int((edges > 0).sum()), int(dropped.sum())
        edges = np.where(dropped, LAST_RESORT * edges, edges)
        if self.config.guesses:
            untried = (edges == 0) & (gaps <= NEIGHBOURHOOD * landmarks.spacing)
            edges = np.where(untried, LAST_RESORT * gaps * (1 + landmarks.failures), edges)
        departures = landmarks.departures
        self.move_duration = float((landmarks.visits.sum() + 1) / (departures.sum() + 1))
        stalls = (landmarks.stalls - 1).clip(0)  # exploration noise causes single ones anywhere
        chance = discount_for(self.config.stall_cost * stalls, departures.clip(1))
        # Looking ahead cuts corners, so the mean risk around a landmark is added to its own.
        beside = landmarks.travelled + landmarks.travelled.T > 0
        chance = chance * np.exp(beside @ np.log(chance) / beside.sum(1).clip(1))
        start, end = pairs = np.array(np.nonzero(edges))
        self.graph.lay(landmarks.points.copy(), landmarks.spacing)
        self.graph.join(pairs, edges[start, end], chance[end], PENALTY * typical)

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

    def _steps_by_critic(self, gaps: Array) -> Array:
        """Edge costs [L, L] between neighbours that the lower critic puts within `patience`."""
        landmarks = self.landmarks
        a, b = np.nonzero((gaps > 0) & (gaps <= NEIGHBOURHOOD * landmarks.spacing))
        value = true_values(self.valuer, landmarks.observations[a], landmarks.points[b]).clip(max=0)
        gamma = self.lower_learner.request.gamma
        if 0 < gamma < 1:  # n steps of -1 have the value -(1 - gamma^n) / (1 - gamma)
            value = -np.log((1 + value * (1 - gamma)).clip(min=1e-6)) / math.log(gamma)
        edges = np.zeros_like(gaps)
        edges[a, b] = np.where(-value < self.config.patience, 1 - value, 0)
        return edges

    def _nearby(self, position: Array) -> Array:
        """For each of N positions, a goal one reach away in a random direction."""
        if self.space.embeds and not self.link.anchors:
            return position
        tries = DIRECTIONS if self.config.depth_first and len(self.landmarks) else 1
        offset = self.rng.normal(size=(len(position) * tries, self.link.actions.size))
        offset *= self.link.reach / np.linalg.norm(offset, axis=1, keepdims=True)
        goals = self.link.goal_at(self.space.points(position).repeat(tries, 0) + offset)
        if tries == 1:
            return goals
        emptiest = self.landmarks.nearest(goals)[1].reshape(-1, tries).argmax(1)
        return goals[tries * np.arange(len(position)) + emptiest]

    def _frontier(self, position: Array) -> Array:
        """Neighbours' visits count too, since a landmark by a wall is rare even in a known room."""
        marks, graph, depth_first = self.landmarks, self.graph, self.config.depth_first
        # Steps spent against a wall would make the end of a corridor look well known.
        own = marks.departures if depth_first else marks.visits
        around = own + ((marks.travelled + marks.travelled.T) > 0) @ own
        visits = around[marks.nearest(graph.goals)[0]]
        if depth_first:  # each env counts a landmark as better known the farther away it is
            far = self.space.pairwise(self.space.points(position), graph.points) / graph.spacing
            visits = (visits + 1) * (NEIGHBOURHOOD + far)
        return self.draw_frontier(position, visits)

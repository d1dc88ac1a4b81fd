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
from hrl.modules.links.subgoal import Subgoal, route_link
from hrl.modules.planning.base import PathPlanner, PlanState, frontier_weights
from hrl.modules.planning.landmarks import Landmarks, Routes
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
WARMUP_DECISIONS = 5000
"""For this many decisions, stalls are blamed on the untrained level below, not on landmarks."""


@register("planner")
class Planner(PathPlanner):
    """Sets subgoals along the shortest path through a graph of visited places. It has no network.

    It follows search on the replay buffer (arXiv 1906.05253). Unlike in the paper, landmarks are by
    default joined by the moves that were made, which needs no accurate critic. A move that was made
    in one direction is assumed possible in both until it fails. In training, each env heads for the
    task's goal, a rarely visited landmark or a random point nearby.

    A landmark beside a thin wall stands for places on both sides, so the graph has paths through
    the wall although each of their edges is real. `stall_cost` makes such landmarks expensive.
    """

    unsaved = ("clips_subgoals",)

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
        """The extra cost of passing a landmark, for each move that has failed there."""
        guesses: bool = False
        """If there is no other path, try moves between nearby landmarks that were never made."""
        hops: Count = 2
        """The number of landmarks ahead on the path at which the subgoal is set."""
        patience: pydantic.PositiveInt = 40
        """A move has failed after this many decisions with no progress along the path."""
        max_failures: pydantic.PositiveInt = 3
        """An edge is dropped after this many failures in a row, until it is travelled again."""
        refresh: pydantic.PositiveInt = 1000
        """The number of decisions between recomputations of the shortest paths."""
        frontier: Probability = 0.5
        """In training, the share of targets that are rarely visited landmarks."""
        wander: Probability = 0.3
        """In training, the share that are random points nearby. The rest are the task's goal."""

    config: Config
    link: Subgoal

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
        self.routes = Routes(self.space)
        self.decisions = self.edge_count = self.dropped = 0

    @property
    def training_only(self) -> tuple[str, ...]:
        return ("landmarks",)

    def choose_targets(self, position: Array, goal: Array, plan: PlanState) -> None:
        """An env that reaches its target, other than by wandering, then wanders from there."""
        config, mode, target = self.config, plan.mode, plan.target
        target[mode == TASK] = goal[mode == TASK]
        arrived = self.space.within(position, target, self.landmarks.spacing / 2)
        arrived = arrived & (plan.steps_left > 0)
        if len(new := np.flatnonzero((plan.steps_left <= 0) | arrived)):
            draw = self.rng.random(len(new))
            frontier = config.frontier * bool(len(self.routes.points))
            wanders = arrived[new] & (mode[new] != WANDER) & (config.wander > 0)
            choices = [wanders | (draw < config.wander), draw < config.wander + frontier]
            mode[new] = np.select(choices, [WANDER, FRONTIER], TASK)
            plan.steps_left[new], target[new] = config.patience * DURATIONS[mode[new]], goal[new]
            for kind, pick in ((WANDER, self._nearby), (FRONTIER, self._frontier)):
                if len(envs := new[mode[new] == kind]):
                    target[envs] = pick(position[envs])

    def follow(
        self, position: Array, target: Array, plan: PlanState
    ) -> tuple[Array, dict[str, Array]]:
        routes, patience = self.routes, self.config.patience
        if not len(routes.points):
            no_move = np.zeros((len(position), 2, position.shape[1]), position.dtype)
            return target, {"stuck": np.zeros(len(position), bool), "move": no_move}
        here, end = routes.ends(position, target)
        # Costs change at each replan, so progress is kept as a landmark, counted from 1.
        best = (plan.best - 1).clip(0, len(routes.points) - 1)
        no_better, planning = routes.cost[here, end] >= routes.cost[best, end], plan.mode != WANDER
        plan.count_stalls(end, here + 1, no_better, counts=planning & (here != end))
        # Looking ahead cuts corners, so an env that is held up aims for the very next landmark.
        held_up = plan.stalled_for > patience // 2
        first = ahead = routes.next[here, end]
        for _ in range(self.config.hops - 1):
            ahead = np.where(held_up, ahead, routes.next[ahead, end])
        direct = ~planning | np.where(held_up, here == end, first == end)
        subgoal = np.where(direct[:, None], target, routes.points[ahead])
        stuck = (plan.stalled_for > 0) & (plan.stalled_for % patience == 0)
        move = np.stack([routes.points[here], routes.points[first]], axis=1)
        return self._perturbed(subgoal, plan.stalled_for), {"stuck": stuck, "move": move}

    def planned_path(self, position: Array, target: Array) -> Array | None:
        if not len(self.routes.points):
            return None
        here, end = self.routes.ends(position, target)
        return self.routes.points[self.routes.path(int(here[0]), int(end[0]))]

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
        """Compute the costs of the edges, and the shortest paths between all landmarks."""
        landmarks = self.landmarks
        gaps = landmarks.gaps()
        if self.config.edges == "critic":
            edges = self._steps_by_critic(gaps)
        else:
            travelled = landmarks.travelled | landmarks.travelled.T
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
        edges = edges * (1 + self.config.stall_cost * landmarks.stalls)
        dropped = (landmarks.failures >= self.config.max_failures) & (edges > 0)
        self.edge_count, self.dropped = int((edges > 0).sum()), int(dropped.sum())
        self.routes.spacing = landmarks.spacing
        edges = np.where(dropped, LAST_RESORT * edges, edges)
        if self.config.guesses:
            untried = (edges == 0) & (gaps <= NEIGHBOURHOOD * landmarks.spacing)
            edges = np.where(untried, LAST_RESORT * gaps * (1 + landmarks.failures), edges)
        self.routes.plan(landmarks.points, edges)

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

    def _perturbed(self, subgoal: Array, stalled_for: Array) -> Array:
        """After a failed move, shift the subgoal in varying directions to get the env unstuck."""
        patience, size = self.config.patience, self.link.actions.size
        if (late := stalled_for > patience).any():
            turns, turn = np.unique(stalled_for[late] // max(patience // 2, 1), return_inverse=True)
            shifts = np.array([np.random.default_rng(x).uniform(-1, 1, size) for x in turns])
            points = self.space.points(subgoal[late]) + self.routes.spacing * shifts[turn]
            subgoal[late] = self.link.goal_at(points)
        return subgoal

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
        offset = self.rng.normal(size=(len(position), self.link.actions.size))
        offset *= self.link.reach / np.linalg.norm(offset, axis=1, keepdims=True)
        return self.link.goal_at(self.space.points(position) + offset)

    def _frontier(self, position: Array) -> Array:
        """For each of N positions, draw a rarely visited landmark that can be reached from it."""
        routes, space = self.routes, self.space
        here = space.nearest(space.points(position), space.points(routes.points))[0]
        starts, start = np.unique(here, return_inverse=True)
        visits = self.landmarks.visits[self.landmarks.nearest(routes.points)[0]]
        totals = np.cumsum(np.isfinite(routes.cost[starts]) * frontier_weights(visits), axis=1)
        # Row i is scaled to end at i + 1, so that one search serves all rows.
        totals = totals / totals[:, -1:] + np.arange(len(starts))[:, None]
        drawn = totals.ravel().searchsorted(start + self.rng.random(len(start)), side="right")
        return routes.points[drawn % len(routes.points)]

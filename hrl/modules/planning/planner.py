"""A policy that sets subgoals along the shortest path between landmarks."""

import math
from typing import Literal

import numpy as np
import pydantic
import torch

from hrl.core.acting import Decision, PolicyInput
from hrl.core.batch import Batch, Observation
from hrl.core.config import ModuleConfig
from hrl.core.inputs import Inputs
from hrl.core.registry import register
from hrl.core.roles import Learner, Observer, Policy, Task, Valuer
from hrl.core.schedule import Probability
from hrl.core.spaces import Array
from hrl.modules.planning.landmarks import Landmarks, Routes, nearest, pairwise
from hrl.modules.subgoal import subgoal_link

TASK, FRONTIER, WANDER = range(3)
"""What a lane is doing in training."""
ROOM = 2.5
"""Within this many spacings, and two edges, landmarks count as around another."""
LAST_RESORT = 1e3
"""What a dropped edge costs, in edges. It is tried again only where there is no other way."""


@register("planner")
class Planner(Policy, Observer):
    """Plans over landmarks from experience, and does not learn.

    It follows search on the replay buffer (arXiv 1906.05253), but by default joins landmarks by
    what was travelled, which needs no accurate critic. A move that was made one way is taken to
    be possible both ways, until it fails.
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
        hops: pydantic.PositiveInt = 2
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
        self.link = subgoal_link(self)
        self.task: Task = self.need(Task)
        if not self.link.in_goal_space:
            raise self.refuse(
                "plans a way to the goal, so it needs an env with goals, and a link with no "
                "`entries`. Name the goals under `task`, or use `hiro`."
            )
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
        self.landmarks = Landmarks(self.config.max_landmarks)
        self.routes = Routes(self.spec.goal.size)
        self.decisions = self.edge_count = self.dropped = 0

    @property
    def training_only(self) -> tuple[str, ...]:
        return ("landmarks",)

    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        position = moment.observation.achieved_goal
        goal = self._errand(moment, carry) if moment.training else moment.goal
        count, routes = len(position), self.routes
        subgoal, move = goal, np.zeros((count, 2, position.shape[1]), np.float32)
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
            subgoal = subgoal + routes.spacing * self._nudges(carry["waited"], position.shape[1])
            stuck = waiting & (carry["waited"] % self.config.patience == 0)
            move = np.stack([routes.points[here], routes.points[first]], axis=1)
        return Decision(
            self.link.action(moment.observation, subgoal), {"stuck": stuck, "move": move}
        )

    def route(self, observation: Observation, goal: Array) -> Array | None:
        if not len(self.routes.points):
            return None
        here, there = self.routes.ends(observation.achieved_goal, goal)
        return self.routes.points[self.routes.path(int(here[0]), int(there[0]))]

    def observe(self, batch: Batch) -> None:
        reach = float(self.link.reach.max())
        spacing = self.config.spacing or min(self.task.radius or math.inf, reach / 3)
        self.landmarks.walk(batch.observation, batch.next_observation, spacing)
        if "stuck" not in batch.extras:  # a dataset's moves
            self.replan()
            return
        if (stuck := batch.extras["stuck"]).any():
            self.landmarks.fail(*batch.extras["move"][stuck].swapaxes(0, 1))
        before, self.decisions = self.decisions, self.decisions + len(batch)
        if self.decisions // self.config.refresh > before // self.config.refresh:
            self.replan()

    def replan(self) -> None:
        marks = self.landmarks
        gaps = pairwise(marks.points, marks.points)
        if self.config.edges == "critic":
            edges = self._steps_by_critic(gaps)
        else:
            edges = np.where(marks.travelled | marks.travelled.T, gaps**self.config.edge_power, 0)
        if self.config.clearance:
            around = (edges > 0).astype(np.float32)
            around = ((around @ around + around > 0) & (gaps <= ROOM * marks.spacing)).sum(1)
            edges = edges * (1 + self.config.clearance * (1 - around / max(around.max(), 1)) ** 2)
        dropped = (marks.failures >= self.config.max_failures) & (edges > 0)
        self.edge_count, self.dropped = int((edges > 0).sum()), int(dropped.sum())
        self.routes.spacing = marks.spacing
        self.routes.plan(marks.points, np.where(dropped, LAST_RESORT * edges, edges))

    def metrics(self) -> dict[str, float]:
        return {"landmarks": len(self.landmarks), "edges": self.edge_count, "dropped": self.dropped}

    def _nudges(self, waited: Array, size: int) -> Array:
        """After a failed move, subgoals are shifted this way and that, to get out of any rut."""
        nudges, patience = np.zeros((len(waited), size), np.float32), self.config.patience
        for lane in np.flatnonzero(waited > patience):
            turn = int(waited[lane]) // max(patience // 2, 1)
            nudges[lane] = np.random.default_rng(turn).uniform(-1, 1, size)
        return nudges

    def _steps_by_critic(self, gaps: Array) -> Array:
        """Neighbours that the level below expects to get between within its patience."""
        marks = self.landmarks
        a, b = np.nonzero((gaps > 0) & (gaps <= 2.5 * marks.spacing))
        with torch.no_grad():
            inputs = self.lower_inputs(marks.observations[a], marks.points[b])
            value = self.valuer.value(inputs).cpu().numpy().clip(max=0)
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
        arrived = (left > 0) & (
            np.linalg.norm(target - position, axis=1) < self.landmarks.spacing / 2
        )
        for lane in np.flatnonzero((left <= 0) | arrived):
            draw = self.rng.random()
            if draw < config.wander or (arrived[lane] and errand[lane] != WANDER and config.wander):
                errand[lane], left[lane] = WANDER, config.patience
                offset = self.rng.normal(size=position.shape[1])
                target[lane] = position[lane] + self.link.reach * offset / np.linalg.norm(offset)
            elif draw < config.wander + config.frontier and len(self.routes.points):
                errand[lane], left[lane] = FRONTIER, 4 * config.patience
                target[lane] = self._little_visited(position[lane])
            else:
                errand[lane], left[lane], target[lane] = (
                    TASK,
                    2 * config.patience,
                    moment.goal[lane],
                )
        left -= 1
        return target.copy()

    def _little_visited(self, position: Array) -> Array:
        """A landmark within reach of the graph, drawn by how rarely it was visited."""
        routes, marks = self.routes, self.landmarks
        cost = routes.cost[nearest(position[None], routes.points)[0][0]]
        visits = marks.visits[nearest(routes.points, marks.points)[0]]
        weights = np.isfinite(cost) / (visits + 1.0) ** 2
        return routes.points[self.rng.choice(len(weights), p=weights / weights.sum())]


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

"""A planner in a learned goal space, which needs no coordinates. It follows no single paper."""

import numpy as np
import pydantic
import scipy  # which loads its parts only when they are used

from hrl.core.batch import Batch
from hrl.core.config import ModuleConfig
from hrl.core.limits import Count
from hrl.core.registry import register
from hrl.core.schedule import Probability
from hrl.core.spaces import Array
from hrl.data.replay import Replay
from hrl.modules.links.subgoal import route_link, subgoal_link
from hrl.modules.planning.base import PlanState
from hrl.modules.planning.graph import LandmarkGraph
from hrl.modules.planning.landmark_planner import LandmarkPlanner
from hrl.modules.planning.stored_moves import GROWTH, jumps_among, rate_moves, spread_out
from hrl.roles import Task

CHOOSING, TASK, FRONTIER, ROAMING = range(4)
"""The modes in training: about to choose a target, pursuing one of two kinds, or roaming."""
ROWS_PER_LANDMARK = 100
ENTRIES_PER_BATCH = 2**20
MIN_DRAWN_RISK = 0.1
"""Pictures mark a move as risky if it fails more often than about this."""


@register("latent-planner")
class LatentPlanner(LandmarkPlanner):
    """Sets subgoals along the cheapest path through a directed graph of the moves in replay.

    It measures only in the level's goal space, and rebuilds its graph periodically, so the space
    may be learned. A move costs its length plus `penalty` times minus the log of the probability
    that it works. That probability is lower if the move is rare, was abandoned or was only made in
    reverse. It is also lower where steps have ended in a failure or in an unpredictable jump. Those
    two outcomes are irreversible, so their risk counts four times.

    If subgoals are whole observations and the task's goals are not, landmarks also differ in what
    the goal leaves out, such as holding a key. The path then ends at the cheapest landmark that
    achieves the goal or, in an env with no goals, at the state that followed the highest reward.

    In training, each env heads for the task's goal or for a rarely visited landmark. When it
    arrives or is stuck, it tells the explorer `roam` below to act at random for a while.
    """

    reads_replay = True
    exploring_mode = ROAMING

    class Config(ModuleConfig):
        max_landmarks: int = pydantic.Field(1000, ge=2, le=1_000_000)
        """The most landmarks. There are also at least 100 stored transitions for each."""
        spacing: pydantic.PositiveFloat | None = None
        """The least distance between landmarks. By default, the link's radius."""
        penalty: pydantic.NonNegativeFloat = 500.0
        """The cost of a unit of risk, in steps."""
        hops: Count = 2
        """The number of landmarks ahead on the path at which the subgoal is set."""
        patience: pydantic.PositiveInt = 20
        """Try another subgoal after this many stalled decisions. After two, the move has failed."""
        refresh: pydantic.PositiveInt = 1000
        """The least decisions or offline updates between rebuilds. It grows with replay."""
        frontier: Probability = 0.7
        """In training, the share of targets that are rarely visited landmarks."""
        roam: pydantic.PositiveInt = 20
        """The number of decisions of random roaming after each target."""

    config: Config

    def setup(self) -> None:
        self.link = subgoal_link(self)
        self.space = self.link.goal_space
        self.task: Task = self.need(Task)
        if self.link.anchors is None:
            route_link(self)
        if not self.space.is_euclidean:
            raise self.refuse(
                f"needs a Euclidean distance, and {self.space} has another. Use `planner`."
            )
        self.replays: list[Replay] = self.find(Replay)
        self.graph = LandmarkGraph(self.space, indexed=True)
        self.visits = np.zeros(0, np.int64)
        """The number of stored steps that end at each landmark."""
        self.space.on_change(self, self._space_changed)
        self.decisions = self.built_at = 0
        self.achieved = np.zeros((0, self.spec.goal.size), self.spec.goal.dtype)
        """If subgoals are not the task's goals, the task's goal that each landmark achieves."""

    @property
    def timeout(self) -> int:
        return 2 * self.config.patience

    def final_subgoal(self, position: Array, goal: Array) -> Array:
        if self.link.in_goal_space:
            return goal
        if not len(self.graph):
            return position
        if not self.spec.goal.size:  # landmark 0 follows the highest reward
            return self.graph.goals[[0] * len(goal)]
        ends, table = [], scipy.spatial.distance.cdist(goal, self.achieved)
        for here, gaps in zip(self._nearest(position), table, strict=True):
            fitting = np.flatnonzero(gaps <= max(gaps.min(), self.task.radius or 0.0)).tolist()
            ends.append(min(fitting, key=lambda end: self.graph.costs(end)[here]))
        return self.graph.goals[ends]

    def choose_targets(self, position: Array, goal: Array, plan: PlanState) -> None:
        """An env that reaches its target, or gives up on it, roams before it gets another."""
        config, graph, mode, target = self.config, self.graph, plan.mode, plan.target
        mode[(mode == ROAMING) & (plan.steps_left <= 0)] = CHOOSING
        if len(new := np.flatnonzero(mode == CHOOSING)):
            explores = self.rng.random(len(new)) < config.frontier * bool(len(graph))
            mode[new] = np.where(explores, FRONTIER, TASK)
            plan.steps_left[new] = self.timeout
            if explores.any():
                target[new[explores]] = self.draw_frontier(position[new[explores]], self.visits)
        target[mode == TASK] = goal[mode == TASK]
        # The countdown runs only at the end of the path, beyond which a target may be out of reach.
        plan.steps_left += np.not_equal(*self.next_moves(plan).T)
        arrived = self.space.within(position, target, graph.spacing / 2) | (not len(graph))
        gives_up = (plan.stalled_for >= self.timeout) | (plan.steps_left <= 0)
        over = (arrived | gives_up) & (mode != ROAMING)
        mode[over], plan.steps_left[over] = ROAMING, config.roam

    def extras(self, plan: PlanState) -> dict[str, Array]:
        """A failed move needs no extra, since its last try has the next landmark as its subgoal."""
        return {"roam": plan.mode == ROAMING}

    def observe(self, batch: Batch) -> None:
        if "stuck" in batch.extras:
            self.decisions += len(batch)
            self._build_if_due()
        elif not self.link.drifts and self.replays[0].has_whole_dataset:
            self.build()

    def build(self) -> None:
        """Choose landmarks that cover all of replay, and join them by the stored steps."""
        replay, graph, c = self.replays[0], self.graph, self.config
        rows = replay.between(0 * replay.head, replay.head)
        slots = np.union1d(rows, following := replay.shift(rows, 1))
        steps = slots.searchsorted([rows, following])
        parts = np.array_split(slots, len(slots) * self.space.layout.size // ENTRIES_PER_BATCH + 1)
        points = np.concatenate([self.space.points(self._positions(x)) for x in parts])

        limit = min(c.max_landmarks, len(slots) // ROWS_PER_LANDMARK + 2)
        some = self.rng.permutation(len(slots))[: 100 * limit]  # enough to find every region
        least = max(c.spacing or self.link.radius or 1e-6, graph.spacing / GROWTH**2)
        chosen, spacing = spread_out(points[some], least, limit, self.rng)
        landmarks = slots[some[chosen]]
        if not self.link.in_goal_space:
            landmarks = self._with_best_reward(landmarks, rows)
        graph.lay(self._positions(landmarks), spacing)

        moves, lengths = graph.nearest(points)[steps], self.space.between(*points[steps])
        stuck = np.zeros(len(rows), bool)
        if "extras/stuck" in replay.columns:
            stuck = replay.read("extras/stuck", rows)
        abandoned = np.array([moves[0, stuck], self._nearest(replay.read("action", rows[stuck]))])
        step = float(np.quantile(lengths, 0.95))
        failures = moves[0, replay.read("failed", rows)]
        rated = rate_moves(graph, moves, jumps_among(lengths), failures, abandoned)
        graph.join(*rated, c.penalty * step)
        self.visits = np.bincount(moves[1], minlength=len(graph))

    def metrics(self) -> dict[str, float]:
        graph = self.graph
        return {"landmarks": len(graph), "edges": len(graph.length), "spacing": graph.spacing}

    def picture(self) -> dict[str, Array]:
        graph = self.graph
        if not len(graph.length):
            return {}
        places = graph.goals if self.space.draws_raw else graph.flat_layout()
        moves, risky = places[graph.edges.T], graph.risk > MIN_DRAWN_RISK
        return {"moves": moves[~risky], "risky moves": moves[risky], "landmarks": places}

    def _positions(self, slots: Array) -> Array:
        return self.link.position(self.replays[0].observation(slots))

    def _with_best_reward(self, landmarks: Array, rows: Array) -> Array:
        """Put the state after the highest reward first, and record what each landmark achieves."""
        replay = self.replays[0]
        rewards = replay.read("reward", rows)
        best = replay.shift(rows[[rewards.argmax()]], 1)
        landmarks = np.append(
            best, landmarks[(self._positions(landmarks) != self._positions(best)).any(1)]
        )
        self.achieved = replay.read("achieved_goal", landmarks)
        return landmarks

    def _nearest(self, goals: Array) -> Array:
        return self.graph.nearest(self.space.points(goals))

    def _space_changed(self) -> None:
        self.graph.forget_points()
        self._build_if_due()

    def _build_if_due(self) -> None:
        """The interval doubles up to 1/50 of replay's size, which bounds the share of time."""
        now = self.decisions + getattr(self.space, "gradient_steps", 0)
        rows = len(self.replays[0]) if self.replays else 0
        wait = max(self.config.refresh, min(self.built_at, rows // 50))
        if rows and now >= self.built_at + wait:
            self.built_at = now
            self.build()

"""What the planners over a landmark graph share: following a path, and getting past a failure."""

import abc
from typing import Any

import numpy as np

from hrl.core.spaces import Array
from hrl.modules.links.subgoal import Subgoal
from hrl.modules.planning.base import PathPlanner, PlanState, frontier_weights
from hrl.modules.planning.graph import LandmarkGraph, Moves

REMEMBERED_FAILURES = 16
"""The number of its latest failed moves that an episode remembers."""


class LandmarkPlanner(PathPlanner):
    """The base of policies that set the subgoal `config.hops` landmarks along the cheapest path.

    A move has failed after `timeout` decisions with no progress. In training, the subclass counts
    that failure in its graph. Outside training the graph is fixed, so the episode remembers the
    failure and plans around it. Otherwise one bad move would fail every episode that needs it.

    A subclass builds `graph` from its experience, and writes `choose_targets` and `extras`.
    """

    config: Any
    link: Subgoal
    graph: LandmarkGraph
    exploring_mode: int
    """The `PlanState.mode` in which an env follows no path, and is given its target as it is."""

    @property
    def timeout(self) -> int:
        """The number of decisions with no progress after which a move has failed."""
        return self.config.patience

    @abc.abstractmethod
    def extras(self, plan: PlanState) -> dict[str, Array]:
        """The arrays to store with each decision, beside `stuck`."""

    def next_moves(self, plan: PlanState) -> Array:
        """Each env's landmark and the next on its path, [N, 2]. They are equal if there is none."""
        return plan.array("move", 2)

    def follow(
        self, position: Array, target: Array, plan: PlanState
    ) -> tuple[Array, dict[str, Array]]:
        graph, subgoal, moves = self.graph, target.copy(), self.next_moves(plan)
        (here, end), no_better = np.zeros((2, len(target)), int), np.zeros(len(target), bool)
        has_path = (plan.mode != self.exploring_mode) & bool(len(graph))
        moves[:] = 0
        if len(envs := has_path.nonzero()[0]):
            here[envs], end[envs] = start, last = graph.ends(position[envs], target[envs])
            failed = {} if plan.training else self._failed_moves(plan, envs)
            costs, following, rows = graph.searches(last.tolist(), failed)
            # Costs change with the graph and with each failure, so progress is kept as a landmark.
            best = np.minimum(plan.best[envs], len(graph) - 1)
            no_better[envs] = costs[rows, start] >= costs[rows, best]
            path = [start]
            for _ in range(self.config.hops):
                path.append(np.where(path[-1] == last, last, following[rows, path[-1]]))
            moves[envs, 0], moves[envs, 1], is_far = start, path[1], path[1] != last
            subgoal[envs[is_far]] = graph.goals[path[-1][is_far]]
        path_id = np.where(has_path, end + (graph.generation << 32), -1)
        plan.count_stalls(path_id, here, no_better, counts=here != end)
        stuck = (plan.stalled_for > 0) & (plan.stalled_for % self.timeout == 0)
        # Looking ahead cuts corners, so an env that is held up aims for the very next landmark.
        for env in (plan.stalled_for > self.timeout // 2).nonzero()[0].tolist():
            subgoal[env] = self._shifted(moves[env, 1], plan.stalled_for[env])
            if stuck[env] and not plan.training:
                self._remember_failure(plan, env, end[env])
                plan.best[env] = here[env]  # it may have been thrown back
        return subgoal, {"stuck": stuck, **self.extras(plan)}

    def planned_path(self, position: Array, target: Array) -> Array | None:
        if not len(graph := self.graph):
            return None
        (here,), (end,) = graph.ends(position, target)
        return graph.goals[[here, *graph.path(here, end, len(graph))]]

    def draw_frontier(self, position: Array, visits: Array) -> Array:
        """For each of N positions, draw a reachable landmark with few `visits`, [L] or [N, L]."""
        graph = self.graph
        here = graph.nearest(graph.space.points(position))
        costs, _, rows = graph.searches(here.tolist(), forwards=True)
        totals = (np.isfinite(costs[rows]) * frontier_weights(visits)).cumsum(1)
        return graph.goals[(totals <= self.rng.random((len(here), 1)) * totals[:, -1:]).sum(1)]

    def _shifted(self, landmark: int, stalled_for: int) -> Array:
        """The landmark as a subgoal. After a failure, it is shifted in varying directions."""
        graph = self.graph
        if stalled_for <= self.timeout:
            return graph.goals[landmark]
        rng = np.random.default_rng(stalled_for // max(self.timeout // 2, 1))
        point = graph.points[[landmark]] + graph.spacing * rng.uniform(-1, 1, graph.space.size)
        return graph.goals[graph.nearest(point)[0]] if graph.space.embeds else point[0]

    def _failed_moves(self, plan: PlanState, envs: Array) -> dict[int, Moves]:
        """The moves that these envs remember to have failed at, by their index in `envs`."""
        moves, counts = (x[envs] for x in self._memory(plan))
        return {
            int(n): tuple(map(tuple, moves[n, : counts[n]].tolist())) for n in counts.nonzero()[0]
        }

    def _remember_failure(self, plan: PlanState, env: int, end: int) -> None:
        """The move that failed starts at the farthest landmark that the env has reached."""
        (moves, counts), start = self._memory(plan), plan.best[env]
        failed = self._failed_moves(plan, np.array([env])).get(0, ())
        if following := self.graph.path(start, end, 1, failed):
            moves[env, counts[env] % REMEMBERED_FAILURES] = start, following[0]
            counts[env] += 1

    def _memory(self, plan: PlanState) -> tuple[Array, Array]:
        return plan.array("failed", REMEMBERED_FAILURES, 2), plan.array("failures")

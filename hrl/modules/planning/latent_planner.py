"""A planner that needs no coordinates."""

from itertools import repeat

import numpy as np
import pydantic
import scipy  # which loads its parts only when they are used

from hrl.core.acting import Decision, PolicyInput
from hrl.core.batch import Batch, Observation
from hrl.core.config import ModuleConfig
from hrl.core.limits import Count
from hrl.core.registry import register
from hrl.core.schedule import Probability
from hrl.core.spaces import Array
from hrl.data.replay import Replay
from hrl.modules.links.subgoal import route_link, subgoal_link
from hrl.modules.planning.move_graph import GROWTH, MoveGraph, jumps_among, spread_out
from hrl.roles import Observer, Policy, Task

CHOOSING, TASK, FRONTIER, ROAMING = range(4)
"""What a lane is doing in training."""
ROWS_PER_LANDMARK = 100
ENTRIES_AT_ONCE = 2**20
RISKY = 0.1
"""Pictures mark the moves that fail more often than about this."""


@register("latent-planner")
class LatentPlanner(Policy, Observer):
    """Sets subgoals along the cheapest way through a directed graph of the moves in replay.

    It measures only in the level's goal space, and builds its graph anew from time to time, so the
    space may learn. A move costs its length plus `penalty` times minus the logarithm of the chance
    that it works. That chance falls where the move is rare, was tried in vain, or has only been
    made the other way, and where steps have ended in a failure or in a jump to somewhere else.
    Those two cannot be taken back, and count four times.

    Where subgoals are whole observations and the task's goals are not, landmarks also tell apart
    what the goal leaves out, such as a key in hand. The way then ends at the cheapest landmark that
    achieves the goal or, in an env with no goals, at the one where a step was paid most.

    In training each lane heads for the task's goal or for a little-visited landmark. Once it is
    there, or stuck, it tells the explorer `roam` below to act at random for a while.
    """

    reads_replay = True

    class Config(ModuleConfig):
        max_landmarks: int = pydantic.Field(1000, ge=2, le=1_000_000)
        """The spacing grows until there are at most this many, and 100 rows of replay for each."""
        spacing: pydantic.PositiveFloat | None = None
        """The least distance between landmarks. By default, the link's radius."""
        penalty: pydantic.NonNegativeFloat = 500.0
        """What a move that goes wrong costs, in steps."""
        hops: Count = 2
        """How many landmarks ahead the subgoal is."""
        patience: pydantic.PositiveInt = 20
        """Decisions with no progress for each other aim. After two aims, a move was in vain."""
        refresh: pydantic.PositiveInt = 1000
        """The least decisions, or offline updates, between two graphs. More rows lengthen it."""
        frontier: Probability = 0.7
        """In training, the share of errands that head for a little-visited landmark."""
        roam: pydantic.PositiveInt = 20
        """Decisions of roaming after each errand."""

    config: Config

    def setup(self) -> None:
        self.link = subgoal_link(self)
        self.space = self.link.goal_space
        self.task: Task = self.need(Task)
        if self.link.anchors is None:
            route_link(self)
        if not self.space.is_euclidean:
            raise self.refuse(f"needs Euclid's distance, unlike that of {self.space}. Use planner.")
        self.replays: list[Replay] = self.find(Replay)
        self.graph = MoveGraph(self.space)
        self.space.on_change(self, self._space_changed)
        self.decisions = self.built_at = 0
        self.achieved = np.zeros((0, self.spec.goal.size), self.spec.goal.dtype)
        """Where subgoals are not the task's goals: the goal that each landmark achieves."""

    def act(self, moment: PolicyInput, carry: dict[str, Array]) -> Decision:
        position = self.link.position(moment.observation)
        goal = self._end(position, moment.goal)
        goal = self._errand(position, goal, carry) if moment.training else goal
        subgoal, stuck = goal.copy(), np.zeros(len(goal), bool)
        roaming = carry["errand"] == ROAMING if moment.training else stuck.copy()
        if len(self.graph):
            here, there = np.split(self._nearest(np.concatenate([position, goal])), 2)
            ways = [*map(self.graph.way, here, there, repeat(self.config.hops + 1))]
            waited = _waited(carry, there, np.array([cost for _, cost in ways]), roaming)
            for lane, (way, _) in enumerate(ways):
                if (aim := self._aim(here[lane], way, waited[lane])) is not None:
                    subgoal[lane] = self.graph.goals[aim]
            # The last try at the very next landmark, so that the row names the move.
            stuck = (waited == 2 * self.config.patience - 1) & (here != there)
        action = self.link.action(moment.observation, subgoal)
        return Decision(action, {"stuck": stuck, "roam": roaming}, subgoal)

    def route(self, observation: Observation, goal: Array) -> Array | None:
        if not len(self.graph):
            return None
        position = self.link.position(observation)
        here, there = self._nearest(np.concatenate([position, self._end(position, goal)]))
        return self.graph.goals[[here, *self.graph.way(here, there, len(self.graph))[0]]]

    def observe(self, batch: Batch) -> None:
        if "stuck" in batch.extras:
            self.decisions += len(batch)
            self._build_if_due()
        elif not self.link.drifts and self.replays[0].has_whole_dataset:
            self.build()

    def build(self) -> None:
        """Lay landmarks over all that is in replay, and join them by its steps."""
        replay, graph, c = self.replays[0], self.graph, self.config
        rows = replay.between(0 * replay.head, replay.head)
        slots = np.union1d(rows, following := replay.shift(rows, 1))
        steps = slots.searchsorted([rows, following])
        parts = np.array_split(slots, len(slots) * self.space.layout.size // ENTRIES_AT_ONCE + 1)
        points = np.concatenate([self.space.points(self._positions(x)) for x in parts])

        limit = min(c.max_landmarks, len(slots) // ROWS_PER_LANDMARK + 2)
        some = self.rng.permutation(len(slots))[: 100 * limit]  # enough to find every region
        least = max(c.spacing or self.link.radius or 1e-6, graph.spacing / GROWTH**2)
        chosen, spacing = spread_out(points[some], least, limit, self.rng)
        marks = slots[some[chosen]]
        if not self.link.in_goal_space:
            marks = self._with_ends(marks, rows)
        graph.lay(self._positions(marks), spacing)

        moves, lengths = graph.nearest(points)[steps], self.space.between(*points[steps])
        stuck = np.zeros(len(rows), bool)
        if "extras/stuck" in replay.columns:
            stuck = replay.read("extras/stuck", rows)
        in_vain = np.array([moves[0, stuck], self._nearest(replay.read("action", rows[stuck]))])
        step = float(np.quantile(lengths, 0.95))
        failures = moves[0, replay.read("failed", rows)]
        graph.join(moves, jumps_among(lengths), failures, in_vain, c.penalty * step)

    def metrics(self) -> dict[str, float]:
        graph = self.graph
        return {"landmarks": len(graph), "edges": len(graph.length), "spacing": graph.spacing}

    def picture(self) -> dict[str, Array]:
        graph = self.graph
        if not len(graph.length):
            return {}
        places = graph.goals if self.space.draws_raw else graph.flat_layout()
        moves, risky = places[graph.edges.T], graph.risk > RISKY
        return {"moves": moves[~risky], "risky moves": moves[risky], "landmarks": places}

    def _positions(self, slots: Array) -> Array:
        return self.link.position(self.replays[0].observation(slots))

    def _with_ends(self, marks: Array, rows: Array) -> Array:
        """Add a landmark after the best paid of the rows, and note what each landmark achieves."""
        replay = self.replays[0]
        rewards = replay.read("reward", rows)
        best = replay.shift(rows[[rewards.argmax()]], 1)
        marks = np.append(best, marks[(self._positions(marks) != self._positions(best)).any(1)])
        self.achieved = replay.read("achieved_goal", marks)
        return marks

    def _end(self, position: Array, goal: Array) -> Array:
        """The subgoal at which each lane's way to its goal ends."""
        if self.link.in_goal_space:
            return goal
        if not len(self.graph):
            return position
        if not self.spec.goal.size:
            return self.graph.goals[[0] * len(goal)]
        ends = []
        for here, gaps in zip(
            self._nearest(position), scipy.spatial.distance.cdist(goal, self.achieved), strict=True
        ):
            fitting = np.flatnonzero(gaps <= max(gaps.min(), self.task.radius or 0.0)).tolist()
            ends.append(min(fitting, key=lambda there: self.graph.way(here, there, 0)[1]))
        return self.graph.goals[ends]

    def _nearest(self, goals: Array) -> Array:
        return self.graph.nearest(self.space.points(goals))

    def _space_changed(self) -> None:
        self.graph.forget_points()
        self._build_if_due()

    def _build_if_due(self) -> None:
        """The wait doubles up to a fiftieth of the rows, so building takes a bounded share."""
        now = self.decisions + getattr(self.space, "gradient_steps", 0)
        rows = len(self.replays[0]) if self.replays else 0
        wait = max(self.config.refresh, min(self.built_at, rows // 50))
        if rows and now >= self.built_at + wait:
            self.built_at = now
            self.build()

    def _aim(self, here: int, way: list[int], waited: int) -> int | None:
        """The landmark to head for, or None for the goal. A lane that is held up tries others."""
        tries, turn = divmod(waited // self.config.patience, 4)
        if turn == 3 and way and len(exits := self.graph.exits(here)):
            return exits[tries % len(exits)]
        hops = (self.config.hops, 1, self.config.hops + 1, 1)[turn]
        return way[hops - 1] if len(way) >= hops + (turn == 0) else None

    def _errand(self, position: Array, goal: Array, carry: dict[str, Array]) -> Array:
        """Where each training lane is going."""
        c = self.config
        errand = carry.setdefault("errand", np.zeros(len(position), np.int64))
        left = carry.setdefault("left", np.zeros_like(errand))
        target = carry.setdefault("target", np.zeros_like(position))
        errand[(errand == ROAMING) & (left <= 0)] = CHOOSING
        if len(new := np.flatnonzero(errand == CHOOSING)):
            seeks = self.rng.random(len(new)) < c.frontier * bool(len(self.graph))
            errand[new] = np.where(seeks, FRONTIER, TASK)
            if seeks.any():
                odds = 1 / (self.graph.visits + 1.0) ** 2
                drawn = self.rng.choice(len(odds), seeks.sum(), p=odds / odds.sum())
                target[new[seeks]] = self.graph.goals[drawn]
        target[errand == TASK] = goal[errand == TASK]
        over = carry.get("waited", 0 * left) >= 2 * c.patience
        over |= self.space.within(position, target, self.graph.spacing / 2) | (not len(self.graph))
        over &= errand != ROAMING
        errand[over], left[over] = ROAMING, c.roam
        left -= 1
        return target.copy()


def _waited(carry: dict[str, Array], there: Array, cost: Array, roaming: Array) -> Array:
    """For how many decisions each lane's way has not become cheaper. Circling counts too."""
    best = np.where(carry.get("there", 0) == there + 1, carry.get("best", 0.0), np.inf)
    stalled = (cost >= best) & ~roaming
    carry["there"], carry["best"] = there + 1, np.where(stalled, best, cost)
    carry["waited"] = np.where(stalled, carry.get("waited", 0) + 1, 0)
    return carry["waited"]

"""Playing a run's policy in an env of its own, and turning the steps into frames."""

import contextlib
import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hrl.core.batch import Observation
from hrl.core.spaces import Array
from hrl.envs.pool import EnvPool
from hrl.envs.scene import CannotRender, Mark, Scene, walls_of
from hrl.envs.task import distance
from hrl.run.episodes import Played, play
from hrl.run.stored import StoredRun, open_run
from hrl.run.video import drawing, encoder

DRAWN_SIZE = 400
log = logging.getLogger("hrl")


@dataclass(frozen=True)
class Order:
    """A video to be made."""

    run: str
    out: str
    episodes: int | None = None
    drawn: bool = False
    """Draw goal space without trying the env's renderer."""


def shoot(order: Order, ready: Callable[[], None] = lambda: None) -> None:
    """`ready` is called once the policy and the env are there, before anything is rendered."""
    overrides = {} if order.episodes is None else {"video.episodes": order.episodes}
    with open_run(order.run, overrides) as run:
        film = _Film(run)
        with contextlib.closing(film.pool):
            ready()
            fps = film.pool.envs[0].metadata.get("render_fps") or 30
            try:
                if not order.drawn:
                    return encoder.write(film.rendered(), Path(order.out), fps)
            except CannotRender as error:
                log.warning("recording a drawn view of goal space, since %s", error)
            encoder.write(film.drawn(), Path(order.out), fps)


class _Film:
    def __init__(self, run: StoredRun) -> None:
        self._run, self._config = run, run.config.video
        scenario = self._config.scenario
        options = run.world.options if scenario is None else run.config.eval.scenarios[scenario]
        self.pool = EnvPool(lambda: run.world.make(render=True), 1, run.task.contract, options)
        self._has_goals = run.task.contract.spec.goal.size > 0
        self._links = [a.level.link for a in run.agent.levels() if a.level.link is not None]
        self._in_goal_space = self._has_goals and all(x.in_goal_space for x in self._links[:1])
        # A first pass with no pictures finds how far and how long the episodes go.
        points, self._lengths = [], {}
        for played in self._play():
            outcome = played.outcome
            points += [self._point(outcome.observation), self._point(outcome.next_observation)]
            points += [outcome.goal[0]] if self._in_goal_space else []
            points += [mark.points[0] for mark in self._subgoals(played)]
            self._lengths[int(played.episodes[0])] = int(played.steps[0])
        self._points = np.array(points)

    def rendered(self) -> Iterator[Array]:
        own_goals = self._in_goal_space and self._run.config.task.achieved_goal is None
        view = None
        with contextlib.closing(Scene(self.pool.envs[0])) as scene:
            for played, trail in self._shown():
                in_scene = scene.takes_marks and own_goals
                frame = scene.frame(self._marks(played) if in_scene else ())
                if self._links and not in_scene:
                    view = view or self._view(max(2 * min(frame.shape[:2]) // 5, 1))
                    frame = drawing.inset(frame, self._draw(view, played, trail))
                yield self._captioned(frame, played)

    def drawn(self) -> Iterator[Array]:
        view = self._view(DRAWN_SIZE)
        for played, trail in self._shown():
            yield self._captioned(self._draw(view, played, trail), played)

    def _play(self) -> Iterator[Played]:
        config, agent = self._run.config, self._run.agent
        return play(agent, self.pool, self._config.episodes, config.seed, config.eval.max_steps)

    def _shown(self) -> Iterator[tuple[Played, Array]]:
        """The steps that get a frame, the last one among them, each with the way so far."""
        for played in self._play():
            step, length = int(played.steps[0]), self._lengths[int(played.episodes[0])]
            if step == 1:
                trail = [self._point(played.outcome.observation)]
            trail.append(self._point(played.outcome.next_observation))
            if (length - step) % math.ceil(length / self._config.max_frames) == 0:
                yield played, np.array(trail)

    def _point(self, observation: Observation) -> Array:
        """Where the agent is: in the space of the top level's subgoals, or of goals, or at all."""
        observation = self._links[0].view(observation) if self._links else observation
        parts = (observation.achieved_goal, observation.state, observation.pixels[:, :2])
        return next(part[0] for part in parts if part.shape[1])

    def _subgoals(self, played: Played) -> list[Mark]:
        """The commands of all levels that share the top link's space."""
        marks = []
        for depth, command in enumerate(self._run.agent.commands(played.carry, played.lanes)):
            if depth and not self._links[depth].in_goal_space:
                break
            marks.append(
                Mark(command, drawing.SUBGOALS[depth % len(drawing.SUBGOALS)], 0.75**depth)
            )
        return marks

    def _marks(self, played: Played) -> list[Mark]:
        observation, marks = played.outcome.next_observation, self._subgoals(played)
        goals = [played.outcome.goal, *(mark.points for mark in marks)]
        for agent, goal in zip(self._run.agent.levels(), goals, strict=False):
            if (route := agent.level.policy.route(observation, goal)) is not None:
                marks.insert(0, Mark(route, drawing.ROUTE, 0.35))
            observation = agent.level.link.view(observation) if agent.level.link else observation
        return marks

    def _view(self, size: int) -> drawing.GoalSpace:
        walls = walls_of(self.pool.envs[0])
        if not self._in_goal_space or self._points.shape[1] != 2:
            walls = walls[:0]
        return drawing.GoalSpace(self._points, walls, self._run.task.radius, size)

    def _draw(self, view: drawing.GoalSpace, played: Played, trail: Array) -> Array:
        goal = played.outcome.goal[0] if self._in_goal_space else None
        return view.draw(trail, goal, self._marks(played))

    def _captioned(self, frame: Array, played: Played) -> Array:
        outcome = played.outcome
        words = [f"episode {played.episodes[0] + 1}", f"step {played.steps[0]}"]
        if self._has_goals:
            gap = distance(outcome.next_observation.achieved_goal, outcome.goal)[0]
            words.append(f"distance {gap:.3f}")
        else:
            words.append(f"reward {outcome.reward[0]:.2f}")
        success = bool(self._run.task.successes(outcome)[0] == 1)
        return drawing.caption(frame, words + ["success"] * success, success)

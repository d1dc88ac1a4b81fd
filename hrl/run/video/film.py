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
from hrl.envs.scene import CannotRender, Scene, walls_of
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
        # A first pass with no pictures finds how far and how long the episodes go.
        points, self._lengths = [], {}
        for played in self._play():
            outcome = played.outcome
            points += [self._point(outcome.observation), self._point(outcome.next_observation)]
            points += [outcome.goal[0]] if self._has_goals else []
            self._lengths[int(played.episodes[0])] = int(played.steps[0])
        self._points = np.array(points)

    def rendered(self) -> Iterator[Array]:
        with contextlib.closing(Scene(self.pool.envs[0])) as scene:
            for played, _ in self._shown():
                yield self._captioned(scene.frame(), played)

    def drawn(self) -> Iterator[Array]:
        walls, radius = walls_of(self.pool.envs[0]), self._run.task.radius
        view = drawing.GoalSpace(self._points, walls, radius, DRAWN_SIZE)
        for played, trail in self._shown():
            goal = played.outcome.goal[0] if self._has_goals else None
            yield self._captioned(view.draw(trail, goal), played)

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
        parts = (observation.achieved_goal, observation.state, observation.pixels[:, :2])
        return next(part[0] for part in parts if part.shape[1])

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

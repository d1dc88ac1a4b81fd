"""Playing a run's policy in a new env, and turning the steps into frames."""

import contextlib
import functools
import itertools
import logging
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from hrl.config.run import starts_of
from hrl.core.spaces import Array
from hrl.envs.adapters.scene import CannotRender, Mark, Scene, walls_of
from hrl.envs.pool import LocalPool
from hrl.evaluation.episodes import Played, episode_limit, play, position, repertoire
from hrl.evaluation.stored import StoredRun, open_run
from hrl.roles import Link
from hrl.roles.task import euclidean
from hrl.tools.video import drawing, encoder, outcomes
from hrl.tools.video.goals import FilmedGoal
from hrl.training.episode_stats import LENGTH, EpisodeStats, reports_success

DRAWN_SIZE = 400
GRID_FRAMES = 60
PAIR_FRAMES = 100
PAIR_SEARCH, PAIR_STEPS = 20, 10_000
"""The most episodes and steps that are played to find a failed episode and a solved one."""
MIN_SECONDS = 1.5
"""A video is slowed down until its episodes last this long on average."""
Captions = dict[str, str]
Paint = Callable[[Played, Array], Array]
"""Makes a frame from a step and the agent's path so far, [steps, size]."""
log = logging.getLogger("hrl")


@dataclass(frozen=True)
class VideoRequest:
    """A video to be made."""

    run: str
    out: str
    changes: dict[str, Any] = field(default_factory=dict)
    """Overrides of the run's config, by dotted key."""
    drawn: bool = False
    """Draw goal space without trying the env's renderer."""
    pair: str | None = None
    """The file for a failed episode beside a solved one, which is written if there are both."""
    goal: Sequence[str] = ()
    """A goal in place of the env's: a sentence, numbers, or the file of each of its pictures."""


def write_videos(request: VideoRequest, ready: Callable[[], None] = lambda: None) -> Captions:
    """Write the videos, and return how the episodes of each ended, by the name of its file.

    `ready` is called once the policy and the env are loaded, before anything is rendered.
    """
    with open_run(request.run, request.changes, filming=True) as run:
        film = _Film(run, request.pair is not None, request.goal)
        with contextlib.closing(film.pool):
            ready()
            try:
                if not request.drawn:
                    with film.renderer() as paint:
                        return film.write(request, paint)
            except CannotRender as error:
                log.warning("recording a drawn view of goal space, since %s", error)
            return film.write(request, film.drawer())


def live_frames(run: StoredRun) -> Generator[Array, None, None]:
    """Yield a frame for each step of the evaluation's episodes, as it is played."""
    film = _Film(run, wants_pair=False)
    with contextlib.closing(film.pool), contextlib.ExitStack() as stack:
        try:
            paint = stack.enter_context(film.renderer())
        except CannotRender as error:
            log.warning("showing a drawn view of goal space, since %s", error)
            paint = film.drawer()
        yield from film.live(paint)


class _Film:
    """Films some episodes, followed by a grid of the agent's options or skills if it has any."""

    def __init__(self, run: StoredRun, wants_pair: bool, goal: Sequence[str] = ()) -> None:
        self._run, self._config = run, run.config.video
        scenario = self._config.scenario
        options = run.factory.options
        if scenario is not None:
            options = starts_of((run.config.eval.scenarios | run.config.eval.tasks)[scenario])[0]
        options = {**options, **run.task_options}
        self._goal = FilmedGoal(run.task, goal)
        env = self._goal.fitted(run.factory.make_tracked(True))
        self.pool = LocalPool(lambda: env, 1, self._goal.contract, options)
        self._limit = episode_limit(run.config.eval, self.pool.envs[0])
        self._has_goals = run.task.contract.spec.goal.size > 0
        self._links = [a.level.link for a in run.agent.levels() if a.level.link is not None]
        self._subgoal_links = list(itertools.takewhile(lambda x: x.sets_places, self._links))
        """The top links whose commands are subgoals."""
        self._in_goal_space = self._has_goals and all(
            x.in_goal_space for x in self._subgoal_links[:1]
        )
        self._space = run.agent.level.drawn_space
        self._as_in_env = self._in_goal_space and self._space.draws_raw
        """Whether points are in the coordinates of the env's scene and walls."""
        self._skills = repertoire(run.agent)
        # A first pass without rendering finds the area that episodes cover, and their lengths.
        self._points: dict[tuple[bool, int], list[Array]] = {}
        self._lengths: dict[tuple[bool, int], int] = {}
        self._scores = EpisodeStats(max(self._config.episodes, PAIR_SEARCH))
        for skills in (False, True):
            self._dry_run(skills)
        self._pair = self._find_pair() if wants_pair else None

    def write(self, request: VideoRequest, paint: Paint) -> Captions:
        fps, out = self.pool.envs[0].metadata.get("render_fps") or 30, Path(request.out)
        lengths = self._scores.table[: self._config.episodes, LENGTH]
        frames = np.ceil(lengths / np.ceil(lengths / self._config.max_frames)).mean()
        fps = min(fps, float(frames) / MIN_SECONDS)
        encoder.write(self._frames(paint), out, fps)
        captions = {out.name: outcomes.caption(self._scores.table[: self._config.episodes])}
        if request.pair is None or self._pair is None:
            return captions
        max_frames = min(self._config.max_frames, PAIR_FRAMES)
        clips = [[*map(outcomes.shrunk, self._episodes(paint, max_frames, x))] for x in self._pair]
        table = self._scores.table[list(self._pair)]
        if outcomes.failed_and_solved(table) == (0, 1):  # unless the env does not repeat itself
            (path := Path(request.pair)).parent.mkdir(exist_ok=True)
            encoder.write(outcomes.side_by_side(*clips), path, fps)
            captions[path.name] = outcomes.caption(table, self._pair)
        return captions

    def live(self, paint: Paint) -> Iterator[Array]:
        config, trail = self._run.config, list[Array]()
        for played in play(
            self._run.agent, self.pool, config.eval.episodes, config.seed, self._limit
        ):
            trail = self._ends(played) if played.lengths[0] == 1 else trail + self._ends(played)[1:]
            yield self._with_plan(self._captioned(paint(played, np.array(trail)), played), played)

    @contextlib.contextmanager
    def renderer(self) -> Iterator[Paint]:
        own_goals = self._as_in_env and self._run.config.task.achieved_goal is None
        view = functools.cache(self._view)
        with contextlib.closing(Scene(self.pool.envs[0])) as scene:

            def paint(played: Played, trail: Array) -> Array:
                in_scene = scene.takes_marks and own_goals
                frame = scene.frame(self._marks(played) if in_scene else ())
                size = max(2 * min(frame.shape[:2]) // 5, 1)
                for picture in self._goal.pictures(played.step):
                    frame = drawing.beside(frame, drawing.framed(picture, size, drawing.GOAL))
                if self._subgoal_links and (images := self._subgoal_images(played)):
                    frame = drawing.beside(frame, drawing.framed(images[0][0], size))
                elif self._subgoal_links and not in_scene:
                    frame = drawing.beside(frame, self._draw(view(size), played, trail))
                return frame

            yield paint

    def drawer(self) -> Paint:
        return functools.partial(self._draw, self._view(DRAWN_SIZE))

    def _dry_run(self, skills: bool, only: int | None = None) -> None:
        for played in self._play(skills, only):
            points = self._points.setdefault(key := (skills, int(played.episodes[0])), [])
            points += self._ends(played)
            points += [self._space.drawn(played.step.batch.goal)[0]] if self._in_goal_space else []
            points += [self._space.drawn(x.points)[0] for x in self._subgoals(played)]
            self._lengths[key] = int(played.lengths[0])

    def _find_pair(self) -> tuple[int, int] | None:
        """Play more of the evaluation's episodes, until one has failed and one has succeeded."""
        more = range(self._config.episodes, min(self._run.config.eval.episodes, PAIR_SEARCH))
        for episode in more if reports_success(self._scores.table) else ():
            table = self._scores.table
            if outcomes.failed_and_solved(table) is None and table[:, LENGTH].sum() < PAIR_STEPS:
                self._dry_run(False, episode)
        pair = outcomes.failed_and_solved(self._scores.table)
        for episode in set(more) - set(pair or ()):  # the map need not cover these
            self._points.pop((False, episode), None)
        return pair

    def _episodes(self, paint: Paint, max_frames: int, only: int | None = None) -> Iterator[Array]:
        def draw(played: Played, trail: Array, active: Array) -> Array:
            frame = self._with_plan(self._captioned(paint(played, trail), played), played)
            length = max(self._lengths[False, played.episodes[0]], len(active))
            return drawing.timeline(frame, active, length) if len(active) else frame

        return itertools.chain.from_iterable(self._clips(False, max_frames, draw, only))

    def _frames(self, paint: Paint) -> Iterator[Array]:
        def draw(played: Played, trail: Array, _: Array) -> Array:
            label, index = self._name(played), int(played.episodes[0])
            return drawing.tile(paint(played, trail), label, index, len(self._skills))

        for frame in self._episodes(paint, self._config.max_frames):
            yield frame
        clips = list(self._clips(True, min(self._config.max_frames, GRID_FRAMES), draw))
        for time in range(max(map(len, clips), default=0)):
            yield drawing.grid([clip[min(time, len(clip) - 1)] for clip in clips], frame.shape)

    def _play(self, skills: bool, only: int | None = None) -> Iterator[Played]:
        """Play each skill once, or play and score the video's episodes or `only` one of them."""
        config, pinned = self._run.config, self._skills if skills else None
        count = len(self._skills) if skills else self._config.episodes
        first, end = (0, count) if only is None else (only, only + 1)
        if not skills:
            self._scores.pop(np.arange(first, end))
        agent, limit = self._run.agent, self._limit
        for played in play(agent, self.pool, end, config.seed, limit, pinned=pinned, first=first):
            if not skills:
                success = self._goal.successes(played.step)
                self._scores.add(played.episodes[:1], played.step.own_reward[:1], success[:1])
            yield played

    def _clips(
        self, skills: bool, max_frames: int, draw: Callable[..., Array], only: int | None = None
    ) -> Iterator[list[Array]]:
        """Yield at most `max_frames` evenly spaced frames of each episode, including its last.

        `draw` gets the step, and the path and the active skills so far. An env that does not repeat
        itself may play for longer than in the first pass. Every other frame is then dropped.
        """
        episodes = itertools.groupby(self._play(skills, only), lambda x: int(x.episodes[0]))
        for episode, steps in episodes:
            length = self._lengths[skills, episode]
            stride, frames = math.ceil(length / max_frames), list[Array]()
            trail, active = list[Array](), list[int]()
            for played in steps:
                trail += self._ends(played)[bool(trail) :]
                if (behaviour := self._behaviour(played)) is not None:
                    link, command = behaviour
                    is_index = link.actions.discrete
                    nearest = command[0] if is_index else (link.repertoire() @ command).argmax()
                    active.append(int(nearest))
                step = int(played.lengths[0])
                if (length - step) % stride == 0 or played.ended.all() or step == self._limit:
                    if len(frames) >= max_frames:
                        stride *= 2
                        frames = frames[1::2]
                    frames.append(draw(played, np.array(trail), np.array(active)))
            yield frames

    def _ends(self, played: Played) -> list[Array]:
        """Return the agent's positions before and after this step."""
        rows, agent = played.step.batch, self._run.agent
        return [position(agent, x, rows.goal)[0] for x in (rows.observation, rows.next_observation)]

    def _behaviour(self, played: Played) -> tuple[Link, Array] | None:
        """Return the highest link that picks options or skills, with its current command."""
        depth = len(self._subgoal_links)
        if depth == len(self._links) or not self._links[depth].names_behaviour:
            return None
        return self._links[depth], self._run.agent.commands(played.carry, played.lanes)[depth][0]

    def _name(self, played: Played) -> str:
        if (behaviour := self._behaviour(played)) is None:
            return ""
        return drawing.behaviour_name(*behaviour)

    def _subgoals(self, played: Played) -> list[Mark]:
        """Return a mark for the subgoal of each level that shares the top link's space."""
        marks, commands = [], self._run.agent.commands(played.carry, played.lanes)
        for depth, link in enumerate(self._subgoal_links):
            if depth and not link.in_goal_space:
                break
            colour = drawing.SUBGOALS[depth % len(drawing.SUBGOALS)]
            marks.append(Mark(commands[depth][:1], colour, 0.75**depth))
        return marks

    def _subgoal_images(self, played: Played) -> list[Array]:
        """Return the images in the top link's subgoal, if that is an observation."""
        return self._subgoal_links[0].goal_layout.images(self._subgoals(played)[0].points)

    def _marks(self, played: Played) -> list[Mark]:
        observation, marks = played.step.batch.next_observation[:1], self._subgoals(played)
        goals = [played.step.batch.goal[:1], *(mark.points for mark in marks)]
        for agent, goal in zip(self._run.agent.levels(), goals, strict=False):
            if (route := agent.level.policy.route(observation, goal)) is not None:
                marks.insert(0, Mark(route, drawing.ROUTE, 0.45))
            if agent.level.link is not None:
                observation = agent.level.link.view(observation, goal)
        return [replace(mark, points=self._space.drawn(mark.points)) for mark in marks]

    def _view(self, size: int) -> drawing.GoalMap:
        walls = walls_of(self.pool.envs[0])[: None if self._as_in_env else 0]
        radius = self._run.task.radius if self._space.draws_raw else self._space.radius
        points = np.array([x for each in self._points.values() for x in each])
        return drawing.GoalMap(points, walls, radius, size)

    def _draw(self, view: drawing.GoalMap, played: Played, trail: Array) -> Array:
        goal = self._space.drawn(played.step.batch.goal)[0] if self._in_goal_space else None
        return view.draw(trail, goal, self._marks(played))

    def _with_plan(self, frame: Array, played: Played) -> Array:
        policy = self._run.agent.level.policy
        names = self.pool.envs[0].metadata.get("goal_names")
        plan = policy.plan_steps(played.carry.get(policy.path, played.lanes), names)
        return frame if plan is None else drawing.beside_plan(frame, *plan)

    def _captioned(self, frame: Array, played: Played) -> Array:
        step = played.step
        words = [f"episode {played.episodes[0] + 1}", f"step {played.lengths[0]}"]
        if self._goal.is_numbers:
            measure = euclidean if self._as_in_env or not self._in_goal_space else self._space.gap
            gap = measure(step.batch.next_observation.achieved_goal, step.batch.goal)[0]
            words.append(f"distance {gap:.3g}")
        elif not self._has_goals:
            words.append(f"reward {step.reward[0]:.2f}")
        success = bool(self._goal.successes(step)[0] == 1)
        words += filter(None, [self._name(played), "success" * success])
        commands = self._run.agent.commands(played.carry, played.lanes)
        said = [link.caption(x[0]) for link, x in zip(self._links, commands, strict=True)]
        lines = [*self._goal.lines(step), *(f"command: {x}" for x in said if x)]
        return drawing.above_lines(drawing.caption(frame, words, success), lines)

"""Finding events and their kinds in a replay buffer, which may hold a dataset."""

import abc
from collections.abc import Callable, Iterable

import numpy as np
import pydantic

from hrl.core.batch import Batch, last_in_runs, places_in_runs
from hrl.core.config import ModuleConfig
from hrl.core.limits import Count
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.data.replay import Replay
from hrl.modules.events import segments
from hrl.modules.events.labelled import labelled_segments
from hrl.modules.events.segments import Segments, Trajectories
from hrl.modules.events.table import Events
from hrl.roles import Observer, Task

LANE_KEY = 2**40
"""A step's *key* is its lane times this, plus its position. It stays valid as replay wraps."""
PATIENCE = 1.6
"""An event may take this many times its kind's median number of steps."""


class EventFinder(Observer):
    """The role of a module that keeps the table `events` of what has changed in the world.

    It reads the env steps of its own level or, above a link, those of the level below. It does so
    once for a dataset, and again as replay grows. A subclass writes `segment`.
    """

    class Config(ModuleConfig):
        gap: Count = 4
        """An event ends when the world has been still for this many steps."""
        max_kinds: Count = 32
        """The most kinds of event."""
        refresh: pydantic.PositiveInt = 2000
        """The least env steps between two searches of replay. It grows with replay."""

    config: Config
    unsaved = ("listeners",)

    @abc.abstractmethod
    def segment(self, steps: Trajectories, events: Events, rows: Array) -> Segments:
        """Find the events in `steps`, which lie at `rows` of `self.replay`.

        `events` is the new table, with its `tolerance` and `still` set.
        """

    def setup(self) -> None:
        goal = self.spec.goal
        if not goal.size or any(leaf.is_image for leaf in goal.leaves):
            raise self.refuse(
                "finds events in the achieved goal, so it needs goals that are numbers. Name them "
                "with task.achieved_goal and task.desired_goal."
            )
        self.task: Task = self.need(Task)
        self.events = Events(goal.size, self.config.max_kinds)
        self.windows = np.zeros((3, 0), np.int64)
        """Runs of steps that belong to events: the first key, the last and the event, [3, W]."""
        self.steps = self.searched_at = 0
        self.listeners: list[Callable[[Trajectories, Segments, Array], None]] = []
        """Functions that are called with each new result, and with its rows of replay."""

    @property
    def training_only(self) -> tuple[str, ...]:
        return ("windows",)

    @property
    def replay(self) -> Replay:
        """The replay buffer that holds env steps."""
        return self.need(Replay, below=bool(self.find(Task, below=True)))

    def observe(self, batch: Batch) -> None:
        own: Replay = self.need(Replay)
        if own.in_dataset(batch.rows).all():
            return
        self.steps += (
            int(batch.extras["duration"].sum()) if "duration" in batch.extras else len(batch)
        )
        if self.steps >= self.searched_at + max(self.config.refresh, len(self.replay) // 20):
            self.searched_at = self.steps
            self.search()

    def dataset_stored(self) -> None:
        self.search()
        if not len(self.events):
            raise self.refuse(
                "found no events in the dataset: no entry of the achieved goal rests, moves by "
                "more than the task's tolerance, and rests again. Use data in which objects are "
                "moved, or `latent-planner` for an agent that only moves itself."
            )

    def search(self) -> None:
        """Replace `events` with those of all that replay holds."""
        replay, old = self.replay, self.events
        rows = replay.between(0 * replay.head, replay.head)
        size, ends = self.spec.goal.size, np.append(replay.shift(rows, 1)[:-1] != rows[1:], True)
        before, after = replay.read("achieved_goal", rows), replay.achieved_by(rows)
        steps = Trajectories(before[:, :size], after[:, :size], ends)
        is_known = len(old) and replay.dataset_slots  # the skill has learned in the dataset's units
        events = old.emptied() if is_known else self._measured(steps)
        found, most = self.segment(steps, events, rows), self.config.max_kinds
        if (
            len(found.masks) > most
            and replay.in_dataset(rows[found.first[found.kind >= most]]).any()
        ):
            raise self.refuse(
                f"found {len(found.masks)} kinds of event. Raise {self.path}.max_kinds."
            )
        found.masks = found.masks[:most]
        if not len((found := found.select(found.kind < most)).kind):
            return
        numbers = self.number_kinds(found.masks, old.masks)
        events.masks[numbers] = found.masks
        found.kind, found.masks = numbers[found.kind], events.masks
        events.fill(steps, found, replay.in_dataset(rows[found.first]))
        self.events = events
        self.windows = self._windows(steps, found, rows)
        for listener in self.listeners:
            listener(steps, found, rows)

    def number_kinds(self, masks: Array, old: Array) -> Array:
        """A kind that is known keeps its number, so that what was learned about it stays true."""
        same = (masks[:, None] == old).all(-1)
        numbers, is_new = same.argmax(1), ~same.any(1)
        numbers[is_new] = np.flatnonzero(~same.any(0))[: is_new.sum()]
        return numbers

    def event_of(self, rows: Array) -> Array:
        """The event that each of replay's `rows` leads to or has just ended, or -1, [rows]."""
        first, last, event = np.pad(self.windows, ((0, 0), (1, 0)), constant_values=-1)
        run = first.searchsorted(keys := self._keys(rows), side="right") - 1
        return np.where(keys <= last[run], event[run], -1)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw `count` of the steps that belong to events. Returns their rows and their events."""
        replay, (first, last, event) = self.replay, self.windows
        lanes = first // LANE_KEY
        first = np.maximum(first, lanes * LANE_KEY + replay.oldest(lanes))  # not yet overwritten
        ends = np.cumsum((last + 1 - first).clip(min=0))
        picks = rng.integers(ends[-1], size=count)
        run = ends.searchsorted(picks, side="right")
        return replay.at(lanes[run], (last[run] + 1 - ends[run] + picks) % LANE_KEY), event[run]

    def metrics(self) -> dict[str, float]:
        return {"events": len(self.events), "kinds": len(self.events.kinds)}

    def _keys(self, rows: Array) -> Array:
        replay = self.replay
        return replay.lane(rows).astype(np.int64) * LANE_KEY + replay.read("position", rows)

    def _windows(self, steps: Trajectories, found: Segments, rows: Array) -> Array:
        """An event's steps run from its approach, if that is not too long, until the world rests.

        If nothing moves after a dataset's event, they run to the episode's end, which shows how to
        hold still. A commanded event has steps only if it is worth copying. Pauses on the way
        are left out, because a policy that copied one would see the same again, and wait for ever.
        """
        lengths, gap = (PATIENCE * self.events.duration[found.kind]).astype(int), self.config.gap
        first = np.maximum(found.lead, np.minimum(found.last - lengths, found.first - gap))
        end = last_in_runs(steps.ends)[found.last]
        moves = np.cumsum(steps.moving(self.events.still).any(1))
        is_recorded = self.replay.in_dataset(rows[found.first])
        holds = is_recorded & (moves[end] == moves[found.last])
        last, is_kept = np.where(holds, end, np.minimum(found.last + gap, end)), np.ones_like(holds)
        if (goals := self.replay.read("goal", rows)).shape[1] > steps.after.shape[1]:
            given, is_good = self._commanded(goals, found)
            first, is_kept = np.maximum(first, given * ~is_recorded), is_recorded | is_good
        event = np.repeat(np.arange(len(first)), (last + 1 - first).clip(min=0) * is_kept)
        step = first[event] + places_in_runs(np.diff(event, append=-1) != 0)
        if not self.spec.pixels.size:  # images may show a move that the numbers do not
            is_pause = steps.pauses(self.replay.read("state", rows), self.events.still)
            is_copied = (step > found.last[event]) | ~is_pause[step]
            event, step = event[is_copied], step[is_copied]
        closes = (np.diff(event, append=-1) != 0) | (np.diff(step, append=-1) != 1)
        keys = self._keys(rows[step])
        return np.stack([keys[np.roll(closes, 1)], keys[closes], event[closes]])

    def _commanded(self, commands: Array, found: Segments) -> tuple[Array, Array]:
        """The step at which each event's command began, and whether it was obeyed, and quickly."""
        events, changes = self.events, np.asarray(np.diff(commands, axis=0, append=0).any(1))
        given, command = found.last - places_in_runs(changes)[found.last], commands[found.last]
        gaps = np.abs(events.scaled(command[:, :-1]) - events.after) * found.masks[found.kind]
        is_obeyed = (command[:, -1] == found.kind) & (gaps <= 1).all(1) & (given <= found.first)
        return given, is_obeyed & (found.last - given <= events.duration[found.kind])

    def _measured(self, steps: Trajectories) -> Events:
        own: Replay = self.need(Replay)
        example = own.gather(own.between(own.head - 2, own.head)[:1])
        tolerance = task_tolerances(self.task, example, steps.ranges())
        return measured(steps, tolerance, _is_whole(example), self.config)


@register("rest-events")
class RestEvents(EventFinder):
    """Cuts trajectories where objects come to rest. It follows no single paper.

    An event is a run of steps in which some entry of the achieved goal moves, and which leaves one
    more than the task's tolerance from where it was. Its kind is the set of entries that moved. If
    goals are whole observations, the entries that describe the agent's body are found and ignored.

    With `data.labels`, the dataset's labels bound the events and number their kinds.
    """

    @property
    def is_labelled(self) -> bool:
        return "extras/label" in self.replay.columns

    def number_kinds(self, masks: Array, old: Array) -> Array:
        return np.arange(len(masks)) if self.is_labelled else super().number_kinds(masks, old)

    def segment(self, steps: Trajectories, events: Events, rows: Array) -> Segments:
        replay, gap = self.replay, self.config.gap
        if not self.is_labelled:
            is_aimless = not replay.dataset_slots
            return segments.rest_segments(steps, events.tolerance, events.still, gap, is_aimless)
        goals, is_recorded = replay.read("goal", rows), replay.in_dataset(rows)
        commanded = goals[:, -1].astype(int) if goals.shape[1] > len(events.still) else -1
        labels = np.where(is_recorded, replay.read("extras/label", rows), commanded)
        return labelled_segments(steps, events, gap, labels, is_recorded)


def find_in_batches(batches: Iterable[Batch], task: Task) -> tuple[Events, Segments]:
    """Find the rest events in batches of whole episodes. Steps are numbered across the batches."""
    parts = []
    for batch in batches:
        seen, after = batch.observation, batch.next_observation.achieved_goal
        parts.append((seen.achieved_goal, after, batch.cut))
        example = batch[-1:]
    steps = Trajectories(*map(np.concatenate, zip(*parts, strict=True)))
    return find_in(steps, task_tolerances(task, example, steps.ranges()), _is_whole(example))


def find_in(steps: Trajectories, tolerance: Array, is_whole: bool) -> tuple[Events, Segments]:
    """Find rest events with the default settings. The arguments are those of `measured`."""
    events = measured(steps, tolerance, is_whole, config := EventFinder.Config())
    found = segments.rest_segments(steps, events.tolerance, events.still, config.gap)
    events.fill(steps, found, found.kind >= 0)
    return events, found


def measured(
    steps: Trajectories, tolerance: Array, is_whole: bool, config: EventFinder.Config
) -> Events:
    """An empty table with the scale of each entry.

    Args:
        steps: The experience to measure.
        tolerance: The task's own, [size]. It is 0 where unknown, and infinite where it has none.
        is_whole: Whether goals are whole observations, which describe the body too.
        config: The finder's settings.
    """
    events, ranges = Events(len(tolerance), config.max_kinds), steps.ranges()
    is_world = segments.world_entries(steps, config.gap) if is_whole else ranges > 0
    known = np.isfinite(tolerance) & (tolerance > 0)
    scale = np.where(known, tolerance, segments.GUESSED_TOLERANCE * ranges)
    scale = np.where(steps.is_binary(), scale.clip(max=ranges / 2), scale)  # a flip is an event
    events.tolerance[is_world], events.wanted = scale[is_world], is_world & np.isfinite(tolerance)
    events.still[is_world] = steps[is_world].still_limits(scale[is_world])
    falls = (steps.after - steps.before) * steps.settling(events.still)[:, None] * is_world
    events.settling = np.median(np.add.reduceat(falls, np.flatnonzero(np.roll(steps.ends, 1))), 0)
    events.center = np.quantile(steps.after[steps.sample].astype(float), [0.01, 0.99], 0).mean(0)
    return events


def _is_whole(example: Batch) -> bool:
    """Whether the achieved goal is all that is observed."""
    seen = example.next_observation
    is_rest = seen.state.size and not np.array_equal(seen.state, seen.achieved_goal)
    return not (is_rest or seen.pixels.size)


def task_tolerances(task: Task, example: Batch, ranges: Array) -> Array:
    """How far each entry alone may be from its goal, found by bisection, [size].

    The result is 0 where the task does not say, and infinite for an entry that it ignores.
    """
    if task.cannot_relabel or not len(example):
        return np.zeros(len(ranges))
    rows, (low, high) = example[np.zeros(len(ranges), int)], (0 * ranges, 4.0 * ranges)
    achieved = rows.next_observation.achieved_goal

    def reached(offsets: Array) -> Array:
        return task.reached(rows.replace(goal=(achieved + np.diag(offsets)).astype(achieved.dtype)))

    for _ in range(16):
        inside = reached(middle := (low + high) / 2)
        low, high = np.where(inside, middle, low), np.where(inside, high, middle)
    return np.where(low > 3.9 * ranges, np.inf, low * (low > 1e-3 * ranges))

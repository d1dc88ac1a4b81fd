"""The link by which a level asks the level below for one event."""

import numpy as np
import pydantic

from hrl.core.batch import Batch, Observation, last_in_runs
from hrl.core.config import ModuleConfig
from hrl.core.limits import Count, Span
from hrl.core.registry import register
from hrl.core.spaces import Actions, Array, Layout, Leaf, Spec
from hrl.modules.events.contacts import Contacts
from hrl.modules.events.finder import PATIENCE, EventFinder
from hrl.modules.events.segments import MAX_MEASURED, Segments, Trajectories, best_line
from hrl.modules.events.table import Events
from hrl.roles import Link
from hrl.roles.link import Commands

NO_EVENT = -1
"""The kind of a command that asks for nothing."""
DISTURBANCE = 0.25
"""The cost of a step that moves what should rest."""
NEAR = 3.0
"""Offsets are also given to the networks as tanh(offset / this), in units of the tolerance."""


@register("event")
class EventLink(Link):
    """The level's action is a kind of event. The level below is a skill that makes it happen.

    A command is the achieved goal that the event should leave, followed by the event's kind. It
    ends when the world has changed and rests again, or when it has taken longer than both 1.6 times
    its kind's median and nine in ten of such events.

    The reward below is -1 until the kind's entries are within the tolerance of their target, -0.25
    for moving what should rest, and `shaping` times the fall in `log(1 + distance)` to the target.

    Every kind's object fills the same inputs of the networks below, so that a skill carries over
    between objects of one shape. These are its entries, their targets, their offsets from the part
    of the body that moves them, and the other observation entries that move only with the object.
    For a kind that no dataset has shown, the offsets are from where the body is when such events
    begin, and approaching that place counts as progress too.
    """

    class Config(ModuleConfig):
        slots: Count = 8
        """The most entries that one kind of event may move."""
        shaping: pydantic.NonNegativeFloat = 3.0
        """The weight of progress in the reward below. With 0, that reward is sparse."""
        period: Span = 50
        """The most env steps of a command of a kind that no dataset has shown."""

    config: Config

    def setup(self) -> None:
        self.finder: EventFinder = self.need(EventFinder)
        self.finder.listeners.append(self._describe_objects)
        goal, kinds = self.spec.goal, self.finder.config.max_kinds
        self.actions, self.size = Actions(size=kinds, discrete=True), goal.size
        leaf = Leaf(shape=(goal.size + 1,), precise=goal.dtype is np.float64)
        self.goal_layout = Layout(leaves=(leaf,))
        slots = min(self.config.slots, goal.size)
        self.entries, self.has_entry = _first_marked(self.events.masks, slots)
        """Each kind's entries of the goal, and which of those slots are in use, [kinds, slots]."""
        self.hand = np.zeros((3, kinds, slots))
        """For each slot: the observation entry that carries it, and the gain and the offset."""
        self.parts = np.zeros((3, kinds, 2 * self.config.slots))
        """The observation entries that move only with each kind, and their gains and offsets."""
        self.contacts = Contacts(kinds, slots)
        self.feature_size = kinds + 6 * slots + self.parts.shape[2]

    @property
    def events(self) -> Events:
        return self.finder.events

    @property
    def radius(self) -> float | None:
        return float(self.events.tolerance.min()) if len(self.events) else None

    @property
    def drifts(self) -> bool:
        return not self.finder.replay.dataset_slots

    @property
    def sets_places(self) -> bool:
        return False

    def position(self, observation: Observation) -> Array:
        return observation.achieved_goal

    def command_for(self, kind: Array, target: Array) -> Array:
        """The commands for events of these kinds, [N], that leave the achieved goal `target`."""
        return np.concatenate([target, kind[:, None]], 1, dtype=self.goal_layout.dtype)

    def command(self, observation: Observation, action: Array) -> Array:
        """The target is the outcome of the stored event of that kind that began most alike."""
        events, world = self.events, observation.achieved_goal
        points, known = events.scaled(world), events.masks[action].any(1)
        for kind in np.unique(action[known]):
            rows, mask = action == kind, events.masks[kind]
            alike = events.most_alike(kind, points[rows], 1)[:, 0]
            points[rows] = np.where(mask, events.after[alike], points[rows])
        return self.command_for(np.where(known, action, NO_EVENT), events.unscaled(points, world))

    def action(self, observation: Observation, command: Array) -> Array:
        return command[:, -1].astype(np.int64).clip(min=0)

    def lower_spec(self) -> Spec:
        state = Layout(leaves=self.spec.state.leaves + self.spec.goal.leaves)
        return Spec(**{**dict(self.spec), "state": state, "goal": self.goal_layout})

    def view(self, observation: Observation, goal: Array) -> Observation:
        """The level below sees the achieved goal after the state, and as a command for no event."""
        world, nothing = observation.achieved_goal, np.full(len(observation), NO_EVENT)
        parts = observation.state, world
        state = np.concatenate(parts, 1, dtype=np.result_type(np.float32, *parts))
        return observation.replace(state=state, achieved_goal=self.command_for(nothing, world))

    def in_hindsight(self, steps: Batch, ends: Array) -> tuple[Array, Array]:
        """Events are known only once all data is stored, so a relabeler supplies them later."""
        worlds = steps.next_observation.achieved_goal[last_in_runs(ends)]
        return self.command_for(np.full(len(steps), NO_EVENT), worlds), ends

    def goals_from(self, start: Array, achieved: Array) -> Array:
        """A goal with no kind gets the one that moves most of what changed. Ties are drawn."""
        events = self.events
        if not len(kinds := events.kinds):
            return achieved
        changes = np.abs(achieved - start)[:, :-1] / events.tolerance
        scores = (changes > 0.5) @ events.masks[kinds].T.astype(np.float32)
        scores -= scores.any(1, keepdims=True) * events.masks[kinds].sum(1) / self.size
        best = kinds[(scores + self.rng.random(scores.shape) / (2 * self.size)).argmax(1)]
        return self.command_for(
            np.where(achieved[:, -1] < 0, best, achieved[:, -1]), achieved[:, :-1]
        )

    def features(self, observation: Observation, command: Array) -> Array:
        kind, events = command[:, -1].astype(np.int64), self.events
        entries, used = self.entries[kind], self.has_entry[kind] & (kind >= 0)[:, None]
        center, tolerance = events.center[entries], events.tolerance[entries]
        now, target = (
            (np.take_along_axis(x, entries, 1) - center) / tolerance * used
            for x in (observation.achieved_goal, command)
        )
        hand, parts = (_lines(observation.state, x[:, kind]) for x in (self.hand, self.parts))
        carried = used & (self.hand[1, kind] != 0)
        offsets = [target - now, (now - hand) * carried, (target - hand) * carried]
        offsets[1] += self.contacts.offsets(kind, observation.state, observation.achieved_goal)
        blocks = [now, target, offsets[0], *(NEAR * np.tanh(x / NEAR) for x in offsets), parts]
        blocks.append(kind[:, None] == np.arange(self.actions.size))
        return np.concatenate(blocks, 1, dtype=np.float32)

    def near(self, achieved_goal: Array, goal: Array) -> Array:
        """Whether the entries of each command's kind are within the tolerance of its target."""
        gaps = np.abs(achieved_goal[:, : self.size] - goal[:, :-1]) / self.events.tolerance
        return (gaps * self._masks(goal) <= 1).all(1)

    def reward(self, batch: Batch) -> Array:
        arrived, start, end = self.reached(batch), batch.observation, batch.next_observation
        moves = np.abs(end.achieved_goal - start.achieved_goal)[:, :-1] > self.events.still
        disturbs = (moves & (arrived[:, None] | ~self._masks(batch.goal))).any(1)
        progress = self._remoteness(start, batch.goal) - self._remoteness(end, batch.goal)
        return (
            arrived - 1.0 - DISTURBANCE * disturbs + self.config.shaping * progress.clip(-0.5, 0.5)
        ).astype(np.float32)

    def is_over(self, observation: Observation, command: Array, age: Array) -> Array:
        return age >= 2 * self._time_limit(command)

    def on_open(self, commands: Commands, explore: Array, rng: np.random.Generator | None) -> None:
        unset = np.zeros((len(explore), self.size), self.spec.goal.dtype)
        commands.notes |= {"start": unset, "last": unset, "moved_at": np.zeros_like(commands.age)}
        commands.notes["settles"] = np.zeros(len(explore), bool)

    def on_step(self, commands: Commands, observation: Observation, goal: Array) -> Array:
        """End a command that has arrived, gone astray or run out of time, once the world is still.

        What moves from a command's first step on may be settling, and so has not gone astray.
        """
        events, notes, world = self.events, commands.notes, observation.achieved_goal
        moves = (np.abs(world - notes["last"]) > events.still).any(1)
        settles = (commands.age == 1) | (notes["settles"] & moves)
        start = np.where(settles[:, None], world, notes["start"])
        moved_at = np.where(moves & (commands.age > 1), commands.age, notes["moved_at"])
        notes |= {"start": start, "last": world, "moved_at": moved_at, "settles": settles}
        change, quiet = np.abs(world - start) / events.tolerance, commands.age - moved_at
        arrived = self.near(world, commands.command) & (moved_at > 0)
        is_astray = ((change > 0.5) & ~self._masks(commands.command)).any(1)
        is_astray |= commands.age >= self._time_limit(commands.command)
        gap = self.finder.config.gap
        waits = np.select([arrived, is_astray, (change > 1).any(1)], [1, gap, 3 * gap], np.inf)
        return quiet >= waits

    def _remoteness(self, seen: Observation, command: Array) -> Array:
        """The sum of log(1 + distance) from the object to its target, and from the body to it."""
        world, kind = seen.achieved_goal[:, :-1], command[:, -1].astype(np.int64)
        gaps = np.abs(command[:, :-1] - world) / self.events.tolerance * self._masks(command)
        reach = np.linalg.norm(self.contacts.offsets(kind, seen.state, world), axis=1)
        return np.log1p(np.linalg.norm(gaps, axis=1)) + np.log1p(reach) * (gaps > 1).any(1)

    def _masks(self, command: Array) -> Array:
        kind = command[:, -1].astype(np.int64)
        return self.events.masks[kind] & (kind >= 0)[:, None]

    def _time_limit(self, command: Array) -> Array:
        kind = command[:, -1].astype(np.int64)
        usual = np.maximum(PATIENCE * self.events.duration, self.events.slow_duration)[kind]
        return np.where(usual * (kind >= 0), usual + self.finder.config.gap, self.config.period)

    def _describe_objects(self, steps: Trajectories, found: Segments, rows: Array) -> None:
        """Work out the inputs for each kind. Those for a dataset's kinds stay as they are."""
        events, replay = self.events, self.finder.replay
        is_shown = events.duration > 0
        if (most := (events.masks.sum(1) * is_shown).max()) > self.entries.shape[1]:
            raise self.refuse(f"has events that move {most} entries. Raise {self.path}.slots.")
        new = events.kinds[(is_shown & ~self.has_entry.any(1))[events.kinds]]
        self.entries, self.has_entry = _first_marked(events.masks, self.entries.shape[1])
        some = np.sort(self.rng.permutation(len(rows))[: 2 * MAX_MEASURED])
        state = replay.read("state", replay.shift(rows[some], 1))
        motion = np.abs(state - replay.read("state", rows[some]))
        if len(new):
            self._find_hands(new, found, some, state, motion, events.scaled(steps.after[some]))
        # The body moves while the world is still. What a few steps set, such as a grip, is not.
        is_still = ~steps.moving(events.still)[some].any(1)
        is_body = motion[is_still].sum(0) > motion.sum(0) * is_still.mean() / 4
        variance = state.var(0) * (is_body & (motion.max(0) < 0.3 * np.ptp(state, 0)))
        for kind in events.kinds[~is_shown[events.kinds]]:
            first = found.first[found.kind == kind]
            at_start, places = replay.read("state", rows[first]), steps.before[first]
            varies = np.subtract(*np.quantile(places, [0.7, 0.3], 0)) > events.tolerance
            (entries,) = np.nonzero(events.masks[kind] & varies)
            self.contacts.fit(kind, at_start, places, entries, variance)

    def _find_hands(
        self, kinds: Array, found: Segments, steps: Array, state: Array, motion: Array, world: Array
    ) -> None:
        """Find the observation entries that carry each kind's object, and those that it has.

        `steps` are N indices. The other arrays hold the state after each, its absolute change, and
        the scaled world.
        """
        event = found.last.searchsorted(steps).clip(max=len(found.last) - 1)
        is_near = (found.lead[event] <= steps) & (steps <= found.last[event])
        is_during, spread = is_near & (found.first[event] <= steps), state.std(0) + 1e-30
        (body,) = np.nonzero(motion[is_near & ~is_during].sum(0) > motion[is_near].sum(0) / 5)
        for kind in kinds:
            own = is_near & (found.kind[event] == kind)
            is_part = motion[own].sum(0) > 0.7 * motion[is_near].sum(0)
            (parts,), (exists,) = _first_marked(is_part[None], self.parts.shape[2])
            gains = exists / spread[parts]
            self.parts[:, kind] = parts, gains, -gains * state.mean(0)[parts]
            for slot, entry in enumerate(self.entries[kind, self.has_entry[kind]]):
                line = best_line(state[own & is_during][:, body], world[own & is_during, entry])
                if line.r_squared > 0.8:
                    self.hand[:, kind, slot] = body[line.column], line.gain, line.offset


def _first_marked(masks: Array, count: int) -> tuple[Array, Array]:
    """The first `count` marked columns of each row, and which of those exist. Both [N, count]."""
    masks = np.pad(masks, ((0, 0), (0, count)))
    columns = np.argsort(~masks, axis=1, kind="stable")[:, :count]
    exists = np.take_along_axis(masks, columns, 1)
    return columns * exists, exists


def _lines(state: Array, lines: Array) -> Array:
    """Evaluate `gain * state[column] + offset` for lines [3, N, slots]. Returns [N, slots]."""
    columns, gains, offsets = lines
    return np.take_along_axis(state, columns.astype(np.int64), 1) * gains + offsets

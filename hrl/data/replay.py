"""The replay buffer: preallocated ring buffers of raw experience, on the host or a device."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
import torch

from hrl.core import machine
from hrl.core.arrays import at_most, like, move, namespace
from hrl.core.batch import Batch, Observation, places_in_runs
from hrl.core.errors import InputError
from hrl.core.spaces import Array, Spec
from hrl.core.state import Service, Stateful
from hrl.core.state_file import copy_into
from hrl.data import disk

_STEP_FIELDS = ("action", "reward", "goal_free_reward", "failed", "terminated", "cut")
_FIXED_BYTES = 2 * 4 + 4 + 3 * 8
"""The size of a row's rewards, flags and positions."""
LONG_LANE = 10_000
"""A lane of this many slots is long enough for hindsight, even if episodes never end."""


class Replay(Stateful, Service):
    """A replay buffer with one *lane* for each env or agent. Each lane is a ring buffer.

    A *slot* is an index into the columns. A *row* is a slot that holds a transition: an observation
    and the action taken there. The next observation is in the lane's next slot, so each observation
    is stored once. An episode's last observation has a slot that is not a row. A slot's *position*
    counts the slots that its lane wrote before it, and so never wraps. Of a stack of `frames`, only
    the newest is stored.

    A dataset gets one extra lane, the last, which is as long as the dataset. Checkpoints leave it
    out. On the host, a goal that the dataset also achieved is stored as the index of that slot,
    which saves memory. Beside a large dataset, the columns of images are in a temporary file.

    Methods return NumPy arrays for NumPy rows, and tensors for tensor rows.
    """

    unsaved = (
        "dataset_slots", "device", "_goal_slots", "_copies_goals", "_checks_episodes", "_on_disk",
        "_mapped",
    )  # fmt: skip

    def __init__(
        self,
        capacity: int,
        lanes: int,
        frames: int = 1,
        full_stacks: bool = False,
        dataset_slots: int = 0,
    ) -> None:
        self.length = max(capacity // lanes, 2) + frames
        """The number of slots in a lane."""
        self.frames, self.full_stacks = frames, full_stacks
        self.dataset_slots, lanes = dataset_slots, lanes + bool(dataset_slots)
        self.head = np.zeros(lanes, np.int64)
        """The position of each lane's next row."""
        self.written = np.zeros(lanes, np.int64)
        """How many slots each lane has ever written."""
        self.episode_start = np.zeros(lanes, np.int64)
        """The position at which each lane's current episode began."""
        self.columns: dict[str, Array] = {}
        """The stored arrays by name, each (`size`, ...), in the dtype of their first values."""
        self.device: torch.device | None = None
        """Where the columns live as tensors, or None for NumPy. Set it before storing anything."""
        self._goal_slots: Array | None = None
        """For each slot: the slot whose achieved goal is its goal, or 0 if it has its own copy."""
        self._copies_goals = self._checks_episodes = False
        self._on_disk: dict[str, int] = {}
        """The columns that are in a file, with the bytes of a slot of each."""
        self._mapped = 0
        """How many bytes of those have been read or written since they were last released."""

    def __len__(self) -> int:
        """Return the number of slots in use."""
        return int(self._filled().sum())

    @property
    def actors(self) -> int:
        """The number of lanes, not counting a dataset's."""
        return len(self.head) - bool(self.dataset_slots)

    @property
    def size(self) -> int:
        """The number of slots."""
        return self.actors * self.length + self.dataset_slots

    @property
    def most_filled(self) -> int:
        """The number of slots in use in the fullest lane, not counting a dataset's."""
        return int(self._filled()[: self.actors].max())

    @property
    def has_whole_dataset(self) -> bool:
        return self.written[-1] == self.dataset_slots

    def bytes_for(self, spec: Spec) -> int:
        """Return the size in bytes when full, not counting the `info` and `extras` of rows."""
        return self.size * self._slot_bytes(spec)

    def host_bytes(self, spec: Spec) -> tuple[int, int]:
        """Return the bytes that the dataset, and all other lanes when full, take on the host."""
        whole, goal = self._slot_bytes(spec), spec.goal.size * np.dtype(spec.goal.dtype).itemsize
        saved = goal - 4 if goal and self.device is None and not self._copies_goals else 0
        whole, saved = whole - sum(self._on_disk.values()), saved * ("goal" not in self._on_disk)
        return self.dataset_slots * (whole - saved), self.actors * self.length * whole

    def disk_bytes(self) -> tuple[int, int]:
        """Return the bytes that the rest of the dataset, and the other lanes, will put on disk."""
        whole = sum(self._on_disk.values())
        own = whole - self._on_disk.get("goal", 0) * (not self._copies_goals)
        return (self.dataset_slots - int(self.written[-1])) * own, self.actors * self.length * whole

    def place_images(self, spec: Spec) -> None:
        """Put images in a file if the dataset has many. Call this before anything is stored."""
        sizes = {"pixels": spec.pixels.size // self.frames * np.dtype(spec.pixels.dtype).itemsize}
        if any(leaf.is_image for leaf in spec.goal.leaves):
            size = spec.goal.size * np.dtype(spec.goal.dtype).itemsize
            sizes |= {"achieved_goal": size, "goal": size}
        data, whole = (sum(sizes.values()) * slots for slots in (self.dataset_slots, self.size))
        is_large = whole > machine.memory() or (data >= disk.MIN_BYTES and disk.has_room(whole))
        if data and is_large and self.device is None:
            self._on_disk = {name: size for name, size in sizes.items() if size}

    def _slot_bytes(self, spec: Spec) -> int:
        layouts = (spec.state, spec.pixels, spec.goal, spec.goal)
        seen = sum(layout.size * np.dtype(layout.dtype).itemsize for layout in layouts)
        older = spec.pixels.size - spec.pixels.size // self.frames
        seen += spec.mask_size - older * np.dtype(spec.pixels.dtype).itemsize
        action = math.prod(spec.actions.shape) * (8 if spec.actions.discrete else 4)
        return seen + action + _FIXED_BYTES - 3 * 4 * (0 < self.dataset_slots < 2**31)

    def hold_whole_episodes(self, time_limit: int | None, capacity: int) -> None:
        """Make sure that splitting `capacity` among many lanes does not cut hindsight short.

        Lanes grow to hold an episode of `time_limit` steps. With no known limit, `add` raises an
        error if an episode outgrows a short lane. Call this before anything is stored.
        """
        if time_limit:
            self.length = max(self.length, min(time_limit + 1, capacity) + self.frames)
        else:
            self._checks_episodes = self.actors > 1 and self.length < LONG_LANE

    def add(self, batch: Batch, lanes: Array) -> Array:
        """Store transitions, and return their rows. Those of a lane are adjacent and in order."""
        cut, ends_lane = batch.cut, np.append(lanes[1:] != lanes[:-1], True)
        position, age = self.next_positions(cut, lanes), places_in_runs(ends_lane | cut)
        start = np.where(
            position - age == self.head[lanes], self.episode_start[lanes], position - age
        )
        if self._checks_episodes and (position - start >= self.length).any():
            raise InputError(
                f"an episode is longer than the {self.length:,} steps that replay holds for each "
                f"of {self.actors:,} envs, so hindsight would miss its later goals. Raise the "
                "agent's `capacity`, or lower num_envs."
            )
        rows = self._store(batch, lanes, position, start, np.zeros_like(start))  # no end is known
        # Where a lane repeats, the last of its values is the one that stays.
        self.written[lanes], self.head[lanes] = position + 2, position + 1 + cut
        self.episode_start[lanes] = np.where(cut, position + 2, start)
        if cut.any():
            self._note_ends(lanes[cut], start[cut], position[cut] + 1)
        return rows

    def next_positions(self, cut: Array, lanes: Any = None, stored: Array | bool = True) -> Array:
        """Return the position of its lane's next row before each of some steps, [N].

        The steps are ordered as for `add`, and those marked in `stored` will be rows. By default
        all are in the dataset's lane.
        """
        lanes = np.full(len(cut), -1) if lanes is None else lanes
        before = np.cumsum(used := stored * (1 + cut)) - used
        first = np.arange(len(cut)) - places_in_runs(np.append(lanes[1:] != lanes[:-1], True))
        return self.head[lanes] + before - before[first]

    def extend(self, batch: Batch) -> Array:
        """Store whole episodes, in order, in the dataset's lane, and return their rows."""
        kind = np.int32 if self.dataset_slots < 2**31 else np.int64
        lanes, episode = np.full(len(batch), self.actors), np.cumsum(batch.cut) - batch.cut
        positions = self.next_positions(batch.cut)
        ends = positions[batch.cut] + 1
        starts = np.append(positions[0], ends[:-1] + 1)
        places = (x.astype(kind) for x in (positions, starts[episode], ends[episode]))
        if self.device is None and batch.goal.size and self._refer_to_goals(batch, positions):
            self._column("goal", batch.goal)
            batch = batch.replace(goal=batch.goal[:, :0], next_goal=batch.goal[:, :0])
        rows = self._store(batch, lanes, *places)
        self.head[-1] = self.written[-1] = self.episode_start[-1] = ends[-1] + 1
        return rows

    def in_dataset(self, rows: Array) -> Array:
        """Return whether each row came from the dataset."""
        return rows >= self.actors * self.length

    def end_episodes(self, lanes: Array) -> None:
        """End the current episode of each of these lanes. Its next row begins a new one."""
        lanes = lanes[self.written[lanes] > self.episode_start[lanes]]
        if len(lanes):
            end = self.written[lanes] - 1
            self._note_ends(lanes, self.episode_start[lanes], end)
            self.head[lanes] = self.episode_start[lanes] = end + 1

    def clear(self) -> None:
        """Discard everything that is stored."""
        for used in self._used().values():
            used[...] = 0  # so that checkpoints hold nothing of it
        for counter in (self.head, self.written, self.episode_start):
            counter[:] = 0

    def between(self, first: Array, end: Array) -> Array:
        """Return the stored rows from position `first` up to `end` of each lane, lane by lane."""
        slots, _ = self._slots(np.arange(len(first)), first, end)
        return slots[self.read("is_row", slots)]

    def draw(
        self,
        count: int,
        rng: np.random.Generator,
        dataset: bool | None = None,
        device: torch.device | None = None,
    ) -> Array:
        """Draw `count` rows uniformly with replacement, in NumPy or as a tensor on `device`.

        With `dataset=True` all rows come from the dataset, and with `dataset=False` none does.
        """
        filled = self._filled()
        if dataset is not None:
            filled[slice(self.actors) if dataset else slice(self.actors, None)] = 0
        ends, even = filled.cumsum(), filled.min() == filled.max()
        offsets = move(np.arange(len(ends)) * self.length - ends + filled, device)
        xp, rows = namespace(offsets), offsets[:0]
        while len(rows) < count:
            picks = move(rng.integers(ends[-1], size=count - len(rows) + count // 16 + 1), device)
            if even:
                lanes = picks // int(filled[0])
            else:
                lanes = xp.searchsorted(move(ends, device), picks, side="right")
            slots = picks + offsets[lanes]
            found = slots[self.read("is_row", slots)]
            rows = xp.concatenate([rows, found]) if len(rows) else found
        return rows[:count]

    def stackable(self, rows: Array) -> Array:
        """Return which rows have no overwritten frame and, with `full_stacks`, no padded frame."""
        wanted = self.read("position", rows) - self.read("start", rows)
        most = self.frames - 1
        return self.steps_before(rows) >= (most if self.full_stacks else at_most(wanted, most))

    def at(self, lanes: Array, positions: Array) -> Array:
        """Return the slots at these positions of these lanes."""
        return lanes * self.length + positions % self._lengths(lanes)

    def lane(self, rows: Array) -> Array:
        """Return the lane of each row."""
        lanes = rows // self.length
        return at_most(lanes, self.actors) if self.dataset_slots else lanes

    def oldest(self, lanes: Array) -> Array:
        """Return the first position of each lane that has not been overwritten."""
        return like(self.written - self._filled(), lanes)[lanes]

    def shift(self, rows: Array, steps: Array | int) -> Array:
        """The slots `steps` later, where `-steps_before(rows) <= steps <= steps_left(rows)`."""
        if self.written[: self.actors].max() < self.length:  # no lane has wrapped
            return rows + steps
        lanes = self.lane(rows)
        return self.at(lanes, rows - lanes * self.length + steps)

    def steps_left(self, rows: Array) -> Array:
        """Return how many later observations of each row's episode are stored: at least 1."""
        end, head = self.read("end", rows), like(self.head, rows)[self.lane(rows)]
        return namespace(rows).where(end > 0, end, head) - self.read("position", rows)

    def steps_before(self, rows: Array) -> Array:
        """Return how many earlier observations of each row's episode are still stored."""
        start = namespace(rows).maximum(self.read("start", rows), self.oldest(self.lane(rows)))
        return self.read("position", rows) - start

    def read(self, column: str, rows: Array) -> Array:
        """A copy of one column, such as `achieved_goal`, `goal` or `action`, at these slots."""
        values = self.columns[column]
        if self.device is not None:
            return like(values[move(rows, self.device)], rows)
        if not values.size:  # taking nothing still costs a step for each row
            return np.empty((*np.shape(rows), *values.shape[1:]), values.dtype)
        if column in self._on_disk:
            self._touch(column, rows)
        if column != "goal" or self._goal_slots is None:
            return values.take(rows, axis=0)
        slots = self._goal_slots.take(rows)
        goals = self.columns["achieved_goal"].take(slots, axis=0)
        if (own := slots == 0).any():
            goals[own] = values.take(np.asarray(rows)[own], axis=0)
        return goals

    def achieved_by(self, rows: Array) -> Array:
        """Return the achieved goal after each row's action."""
        return self.read("achieved_goal", self.shift(rows, 1))

    def task_goals(self, rows: Array) -> Array:
        """The goals that the task set. Under a goal selector, the level may have pursued others."""
        return self.read("extras/task_goal" if "extras/task_goal" in self.columns else "goal", rows)

    def observation(self, rows: Array, as_slots: bool = False) -> Observation:
        """Return the observations at these slots, with their frames stacked, oldest first.

        With `as_slots`, no images are read, and `state` holds the slot of each frame.
        """
        slots = rows[:, None]
        if self.frames > 1:
            back = like(np.arange(self.frames - 1, -1, -1), rows)
            slots = self.shift(slots, -namespace(rows).minimum(back, self.steps_before(slots)))
        stacks = self.read("pixels", slots[:, :0] if as_slots else slots)
        pixels = stacks.reshape(len(rows), math.prod(stacks.shape[1:]))
        goal, mask = self.read("achieved_goal", rows), self.read("mask", rows)
        return Observation(slots if as_slots else self.read("state", rows), pixels, goal, mask)

    def gather(self, rows: Array, as_slots: bool = False) -> Batch:
        """Return the transitions at these rows, as they were stored."""
        following = self.shift(rows, 1)
        return Batch(
            observation=self.observation(rows, as_slots),
            goal=self.read("goal", rows),
            next_observation=self.observation(following, as_slots),
            next_goal=self.read("goal", following),
            info=self._group("info/", rows),
            extras=self._group("extras/", rows),
            rows=rows,
            **{name: self.read(name, rows) for name in _STEP_FIELDS},  # type: ignore[arg-type]
        )

    def by_lane(self, column: Array) -> Array:
        """Return a view of an array with an entry for each slot, as (lanes, `length`, ...)."""
        shape = (self.actors, self.length, *column.shape[1:])
        return column[: self.actors * self.length].reshape(shape)

    def state_dict(self, without: Collection[str] = ()) -> dict[str, Any]:
        """Each column as a view, (lanes, slots in use, ...)."""
        return {"counters": super().state_dict(["columns", *without]), "columns": self._used()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state["counters"])
        for name, saved in state["columns"].items():
            copy_into(self.by_lane(self._column(name, saved[0])), saved)

    def _filled(self) -> Array:
        filled = np.minimum(self.written, self.length)
        if self.dataset_slots:
            filled[-1] = self.written[-1]
        return filled

    def _lengths(self, lanes: Array) -> Array | int:
        if not self.dataset_slots:
            return self.length
        return namespace(lanes).where(lanes == self.actors, self.dataset_slots, self.length)

    def _slots(self, lanes: Array, first: Array, end: Array) -> tuple[Array, Array]:
        """The stored slots from position `first` up to `end` of each lane, and their counts."""
        first = np.maximum(first, self.oldest(lanes))
        counts = np.maximum(end - first, 0)
        positions = np.arange(counts.sum()) + (first + counts - counts.cumsum()).repeat(counts)
        return self.at(lanes.repeat(counts), positions), counts

    def _note_ends(self, lanes: Array, start: Array, end: Array) -> None:
        slots, counts = self._slots(lanes, start, end)
        self._write("end", slots, end.repeat(counts))

    def _used(self) -> dict[str, Array]:
        most = self.most_filled
        return {name: self.by_lane(column)[:, :most] for name, column in self.columns.items()}

    def _group(self, prefix: str, rows: Array) -> dict[str, Array]:
        names = [name for name in self.columns if "/" in name and name.startswith(prefix)]
        return {name.removeprefix(prefix): self.read(name, rows) for name in names}

    def _refer_to_goals(self, batch: Batch, positions: Array) -> bool:
        """If these episodes achieve all of their own goals, record where, and return true."""
        rows = self.at(np.full(len(batch), self.actors), positions)
        goals = np.concatenate([batch.goal, batch.next_goal[batch.cut]])
        found = _find_rows(goals, batch.next_observation.achieved_goal)
        self._copies_goals |= found is None
        if found is not None:
            if self._goal_slots is None:
                self._goal_slots = np.zeros(self.size, np.int32 if self.size < 2**31 else np.int64)
            self._goal_slots[np.append(rows, rows[batch.cut] + 1)] = rows[found] + 1
        return found is not None

    def _store(
        self, batch: Batch, lanes: Array, position: Array, start: Array, end: Array
    ) -> Array:
        def seen(observation: Observation, goal: Array, is_row: Array) -> dict[str, Array]:
            pixels = observation.pixels
            newest = pixels[:, pixels.shape[1] // self.frames * (self.frames - 1) :]
            return vars(observation) | {"pixels": newest, "goal": goal, "is_row": is_row}

        after = seen(batch.next_observation, batch.next_goal, no := np.zeros(len(lanes), bool))
        if self.frames > 1:  # an episode's last observation is stacked too
            after |= {"position": position + 1, "start": start}
        own = seen(batch.observation, batch.goal, ~no)
        own |= {name: getattr(batch, name) for name in _STEP_FIELDS}
        own |= {f"info/{name}": value for name, value in batch.info.items()}
        own |= {f"extras/{name}": value for name, value in batch.extras.items()}
        own |= {"position": position, "start": start, "end": end}
        rows = self.at(lanes, position)
        for slots, columns in ((self.at(lanes, position + 1), after), (rows, own)):
            slots = move(slots, self.device)
            for name, values in columns.items():
                self._write(name, slots, values)
        return rows

    def _column(self, name: str, values: Array) -> Array:
        """Return the column with this name. A new one gets the dtype and row shape of `values`."""
        if name not in self.columns:
            kind = move(values[:0], self.device)
            zeros, shape = namespace(kind).zeros, (self.size, *kind.shape[1:])
            if name in self._on_disk:
                self.columns[name] = disk.zeros(shape, kind.dtype)
            else:
                self.columns[name] = zeros(shape, dtype=kind.dtype, device=kind.device)
        return self.columns[name]

    def _touch(self, name: str, slots: Array) -> None:
        """Count the use of a column in a file, and release the files' pages every so often."""
        if self._mapped >= disk.MIN_BYTES:
            self._mapped = 0
            for each in self._on_disk.keys() & self.columns.keys():
                disk.release(self.columns[each])
        self._mapped += np.size(slots) * self._on_disk[name]

    def _write(self, name: str, slots: Array, values: Array) -> None:
        if (column := self.columns.get(name)) is None:
            column = self._column(name, values)
        if name in self._on_disk:
            self._touch(name, slots)
        if values.size:
            column[slots] = values if self.device is None else like(values, column).to(column)


def _find_rows(wanted: Array, among: Array) -> Array | None:
    """Return the index in `among` of each row of `wanted`, [N, size]. None if any is missing."""
    if wanted.shape[1:] != among.shape[1:] or wanted.dtype != among.dtype:
        return None
    whole_row = np.dtype((np.void, among[0].nbytes))
    keys, asked = (np.ascontiguousarray(x).view(whole_row)[:, 0] for x in (among, wanted))
    order = keys.argsort()
    found = order[keys.searchsorted(asked, sorter=order).clip(max=len(keys) - 1)]
    return found if (keys[found] == asked).all() else None

"""A preallocated ring of raw experience."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
import torch

from hrl.core.batch import Batch, Observation
from hrl.core.spaces import Array, Spec
from hrl.core.state import Service, Stateful

_FACTS = ("action", "reward", "goal_free_reward", "failed", "terminated", "cut")
_FIXED_BYTES = 2 * 4 + 4 + 3 * 8
"""Of a row's rewards, flags and positions."""


class Replay(Stateful, Service):
    """Transitions in lanes: each lane is one actor's stream, with a write head of its own.

    A row holds an observation and what was done there. Its next observation is in the lane's next
    slot, so each is stored once, and an episode's last observation has a slot that is no row.
    Rows are named by their index into the columns. A slot's position counts the slots that its
    lane has ever written, and so never wraps. Of a stack of `frames` only the newest is stored.

    A dataset has one more lane, the last, which is as long as it needs. Checkpoints leave it out.
    """

    unsaved = ("dataset_slots", "mirror")

    def __init__(
        self,
        capacity: int,
        lanes: int,
        frames: int = 1,
        full_stacks: bool = False,
        dataset_slots: int = 0,
    ) -> None:
        self.length = max(capacity // lanes, 2) + frames
        self.frames, self.full_stacks = frames, full_stacks
        self.dataset_slots, lanes = dataset_slots, lanes + bool(dataset_slots)
        self.head = np.zeros(lanes, np.int64)
        """The position of each lane's next row."""
        self.written = np.zeros(lanes, np.int64)
        self.episode_start = np.zeros(lanes, np.int64)
        self.columns: dict[str, Array] = {}
        self.mirror: dict[str, torch.Tensor] = {}
        """Copies of the columns of states and images, on a device."""
        self._device: torch.device | None = None

    def __len__(self) -> int:
        """The number of slots in use."""
        return int(self._filled().sum())

    @property
    def actors(self) -> int:
        """How many lanes there are besides a dataset's."""
        return len(self.head) - bool(self.dataset_slots)

    @property
    def size(self) -> int:
        """The number of slots."""
        return self.actors * self.length + self.dataset_slots

    def bytes_for(self, spec: Spec) -> int:
        """Its size when full, but for what a policy or a reward function has stored as well."""
        layouts = (spec.state, spec.pixels, spec.goal, spec.goal)
        seen = sum(layout.size * np.dtype(layout.dtype).itemsize for layout in layouts)
        seen += spec.mask_size - spec.pixels.size + spec.pixels.size // self.frames
        action = math.prod(spec.actions.shape) * (8 if spec.actions.discrete else 4)
        return self.size * (seen + action + _FIXED_BYTES)

    def mirror_on(self, device: torch.device) -> None:
        """Before anything is stored."""
        self._device = device

    def add(self, batch: Batch, lanes: Array) -> Array:
        """Store one transition for each of `lanes`, and return their rows."""
        head, start = self.head[lanes], self.episode_start[lanes]
        rows = self._put(batch, lanes, head, start, np.zeros_like(head))  # the end is not yet known
        self.written[lanes] = head + 2
        self.head[lanes] = head + 1
        if batch.cut.any():
            self.end_episodes(lanes[batch.cut])
        return rows

    def next_positions(self, cut: Array) -> Array:
        """Those that `extend` would give to rows with these flags."""
        return self.head[-1] + np.arange(len(cut)) + np.cumsum(cut) - cut

    def extend(self, batch: Batch) -> Array:
        """Store whole episodes, in order, in the dataset's lane, and return their rows."""
        kind = np.int32 if self.dataset_slots < 2**31 else np.int64
        positions, episode = self.next_positions(batch.cut), np.cumsum(batch.cut) - batch.cut
        ends = positions[batch.cut] + 1
        starts = np.append(positions[0], ends[:-1] + 1)
        places = (x.astype(kind) for x in (positions, starts[episode], ends[episode]))
        rows = self._put(batch, np.full(len(batch), self.actors), *places)
        self.head[-1] = self.written[-1] = self.episode_start[-1] = ends[-1] + 1
        return rows

    def in_dataset(self, rows: Array) -> Array:
        return rows >= self.actors * self.length

    def end_episodes(self, lanes: Array) -> None:
        """The next row of each of these lanes begins a new episode."""
        for lane in lanes[self.written[lanes] > self.episode_start[lanes]]:
            end = self.written[lane] - 1
            positions = np.arange(np.maximum(self.episode_start[lane], self.oldest(lane)), end)
            self.columns["end"][self.at(lane, positions)] = end
            self.head[lane] = self.episode_start[lane] = end + 1

    def clear(self) -> None:
        for counter in (self.head, self.written, self.episode_start):
            counter[:] = 0

    def between(self, first: Array, end: Array) -> Array:
        """Every row that is left between each lane's two positions, lane after lane, in order."""
        first = np.maximum(first, self.oldest(np.arange(len(first))))
        spans = enumerate(zip(first, end, strict=True))
        slots = np.concatenate([self.at(np.array(lane), np.arange(a, b)) for lane, (a, b) in spans])
        return slots[self.columns["is_row"][slots]]

    def draw(self, count: int, rng: np.random.Generator, dataset: bool | None = None) -> Array:
        """Rows drawn uniformly, with replacement: of all, or only of or not of the dataset."""
        filled = self._filled()
        if dataset is not None:
            filled[slice(self.actors) if dataset else slice(self.actors, None)] = 0
        ends = filled.cumsum()
        rows = np.empty(0, np.int64)
        while len(rows) < count:
            picks = rng.integers(ends[-1], size=count - len(rows) + count // 16 + 1)
            even = filled.min() == filled.max()
            lanes = picks // filled[0] if even else ends.searchsorted(picks, side="right")
            slots = picks + (np.arange(len(ends)) * self.length - ends + filled)[lanes]
            rows = np.concatenate([rows, slots[self.columns["is_row"][slots]]])
        return rows[:count]

    def stackable(self, rows: Array) -> Array:
        """Which rows have all their frames: none overwritten and, if asked for, none padded."""
        wanted = self.read("position", rows) - self.read("start", rows)
        most = self.frames - 1
        return self.steps_before(rows) >= (most if self.full_stacks else wanted.clip(max=most))

    def at(self, lanes: Array, positions: Array) -> Array:
        return lanes * self.length + positions % self._lengths(lanes)

    def lane(self, rows: Array) -> Array:
        lanes = rows // self.length
        return np.minimum(lanes, self.actors) if self.dataset_slots else lanes

    def oldest(self, lanes: Array) -> Array:
        """The first position of each lane that has not been overwritten."""
        return np.maximum(self.written[lanes] - self._lengths(lanes), 0)

    def shift(self, rows: Array, steps: Array | int) -> Array:
        """The slots `steps` later, from `-steps_before(rows)` to `steps_left(rows)`."""
        if self.written[: self.actors].max() < self.length:  # no lane has wrapped
            return rows + steps
        lanes = self.lane(rows)
        return self.at(lanes, rows - lanes * self.length + steps)

    def steps_left(self, rows: Array) -> Array:
        """How many later observations of each row's episode are stored: at least 1."""
        end = self.read("end", rows)
        return np.where(end > 0, end, self.head[self.lane(rows)]) - self.read("position", rows)

    def steps_before(self, rows: Array) -> Array:
        """How many earlier observations of each row's episode are still stored."""
        start = np.maximum(self.read("start", rows), self.oldest(self.lane(rows)))
        return self.read("position", rows) - start

    def read(self, column: str, rows: Array) -> Array:
        """A copy of one column, such as `achieved_goal`, `goal` or `action`, at these slots."""
        values = self.columns[column]
        if not values.size:  # taking nothing still costs a step for each row
            return np.empty((*np.shape(rows), *values.shape[1:]), values.dtype)
        return values.take(rows, axis=0)

    def achieved_by(self, rows: Array) -> Array:
        """The achieved goal after each row's action."""
        return self.read("achieved_goal", self.shift(rows, 1))

    def task_goals(self, rows: Array) -> Array:
        """The goals that the level was set, which under a goal selector it may not have pursued."""
        return self.read("extras/task_goal" if "extras/task_goal" in self.columns else "goal", rows)

    def observation(self, rows: Array, as_slots: bool = False) -> Observation:
        """With `as_slots` it has no images, and its `state` holds the slot of each frame."""
        goal, mask, slots = self.read("achieved_goal", rows), self.read("mask", rows), rows[:, None]
        if self.frames > 1:
            back = np.minimum(np.arange(self.frames)[::-1], self.steps_before(rows)[:, None])
            slots = self.shift(slots, -back)
        if as_slots:
            return Observation(slots.copy(), np.empty((len(rows), 0), np.uint8), goal, mask)
        stacks = self.read("pixels", slots)
        pixels = stacks.reshape(len(rows), math.prod(stacks.shape[1:]))
        return Observation(self.read("state", rows), pixels, goal, mask)

    def gather(self, rows: Array, as_slots: bool = False) -> Batch:
        following = self.shift(rows, 1)
        return Batch(
            observation=self.observation(rows, as_slots),
            goal=self.read("goal", rows),
            next_observation=self.observation(following, as_slots),
            next_goal=self.read("goal", following),
            info=self._group("info/", rows),
            extras=self._group("extras/", rows),
            rows=rows,
            **{name: self.read(name, rows) for name in _FACTS},  # type: ignore[arg-type]
        )

    def state_dict(self, without: Collection[str] = ()) -> dict[str, Any]:
        """Filled slots only, as views: one array for each column and lane."""
        spans = self._spans()
        columns = {name: [array[span] for span in spans] for name, array in self.columns.items()}
        return {
            "counters": super().state_dict(["columns", "_device", *without]),
            "columns": columns,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state["counters"])
        for name, parts in state["columns"].items():
            for span, part in zip(self._spans(), parts, strict=True):
                self._write(name, span, part)

    def _filled(self) -> Array:
        filled = np.minimum(self.written, self.length)
        if self.dataset_slots:
            filled[-1] = self.written[-1]
        return filled

    def _lengths(self, lanes: Array) -> Array | int:
        if not self.dataset_slots:
            return self.length
        return np.where(lanes == self.actors, self.dataset_slots, self.length)

    def _spans(self) -> list[slice]:
        starts = range(0, self.actors * self.length, self.length)
        return [slice(a, a + n) for a, n in zip(starts, self._filled().tolist(), strict=False)]

    def _group(self, prefix: str, rows: Array) -> dict[str, Array]:
        names = [name for name in self.columns if "/" in name and name.startswith(prefix)]
        return {name.removeprefix(prefix): self.read(name, rows) for name in names}

    def _put(self, batch: Batch, lanes: Array, position: Array, start: Array, end: Array) -> Array:
        rows, following = self.at(lanes, position), self.at(lanes, position + 1)
        for slots, seen in ((following, batch.next_observation), (rows, batch.observation)):
            newest = seen.pixels[:, seen.pixels.shape[1] // self.frames * (self.frames - 1) :]
            for name, values in {**vars(seen), "pixels": newest}.items():
                self._write(name, slots, values)
        self._write("goal", following, batch.next_goal)
        self._write("goal", rows, batch.goal)
        for name in _FACTS:
            self._write(name, rows, getattr(batch, name))
        for group, entries in (("info/", batch.info), ("extras/", batch.extras)):
            for name, value in entries.items():
                self._write(group + name, rows, value)
        self._write("is_row", following, np.zeros(len(rows), bool))
        self.columns["is_row"][rows] = True
        if self.frames > 1:  # an episode's last observation is stacked too
            self._write("position", following, position + 1)
            self._write("start", following, start)
        for name, values in (("position", position), ("start", start), ("end", end)):
            self._write(name, rows, values)
        return rows

    def _write(self, name: str, rows: Array | slice, values: Array) -> None:
        if name not in self.columns:
            self.columns[name] = np.zeros((self.size, *values.shape[1:]), values.dtype)
        if values.size:
            self.columns[name][rows] = values
        if self._device is not None and name in ("state", "pixels"):
            new = torch.tensor(values, device=self._device)
            if name not in self.mirror:
                self.mirror[name] = new.new_zeros(self.columns[name].shape)
            self.mirror[name][rows] = new

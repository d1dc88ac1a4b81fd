"""Samplers of single rows, and of windows of consecutive rows.

They work on the device where replay lives. Random numbers are always drawn on the host, so a seed
gives the same sample in NumPy and in tensors.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hrl.core.arrays import at_most, call, device_of, is_marked, like, move, namespace
from hrl.core.batch import Batch, Observation
from hrl.core.errors import RunError
from hrl.core.spaces import Array
from hrl.core.train_batch import Request
from hrl.data.mixer import Mixer, Pairs
from hrl.data.transitions import Transitions
from hrl.roles import Prioritizer, Relabeler, Stage

MAX_DRAW = 2**20


class RowSampler:
    """Draws rows that all `stages` can use, uniformly or by priority, and relabels their goals."""

    def __init__(
        self,
        transitions: Transitions,
        relabeler: Relabeler | None = None,
        stages: Sequence[Stage] = (),
        priorities: Prioritizer | None = None,
        mixer: Mixer | None = None,
    ) -> None:
        self.transitions, self._replay = transitions, transitions.replay
        self._relabeler, self._priorities = relabeler, priorities
        self._filters = [x.usable for x in stages if type(x).usable is not Stage.usable]
        self._mixer = mixer or Mixer(self._replay)

    def sample(self, count: int, request: Request, rng: np.random.Generator) -> Batch:
        """Sample `count` transitions, each of up to `request.n_step` steps."""
        return self.score(*self.pairs(count, request, rng), request)

    def pairs(
        self, count: int, request: Request, rng: np.random.Generator, starts: bool = False
    ) -> Pairs:
        """Draw `count` rows and relabel them. With `starts`, only the first rows of episodes."""
        relabeler, device = self._relabeler, self._replay.device
        parts: list[Pairs] = []
        for size, dataset in self._mixer.split(count, rng):
            draw: Callable[[int], Array] = functools.partial(
                self._draw, request.replacement, rng, dataset, starts
            )
            if relabeler is None:
                parts.append((draw(size), None))
                continue
            if device is not None and not is_marked(relabeler.pairs):
                draw = _in_numpy(draw)
            rows, goals = relabeler.pairs(draw, size)
            parts.append((move(rows, device), move(goals, device)))
        return self._mixer.join(parts, rng)

    def score(self, rows: Array, goals: Array | None, request: Request) -> Batch:
        """The transitions at `rows`, with the rewards and terminations of `goals` if given."""
        if request.n_step == 1:
            return self.transitions.single(rows, goals, request.gamma)
        return self.transitions.n_step(rows, goals, request.gamma, request.n_step)[0]

    def usable(self, rows: Array) -> Array:
        """Return which rows have all their frames and are accepted by every stage, [rows]."""
        usable = self._replay.stackable(rows) if self._replay.frames > 1 else rows >= 0
        for accepts in self._filters:
            usable &= call(accepts, device_of(rows), rows)
        return usable

    def _draw(
        self,
        replacement: bool,
        rng: np.random.Generator,
        dataset: bool | None,
        starts: bool,
        count: int,
    ) -> Array:
        """Rejection sampling: draw twice as many rows each time, until enough are usable."""
        replay, device, size = self._replay, self._replay.device, count
        kept = move(np.empty(0, np.int64), device)
        while len(kept) < count:
            exhaustive = not replacement and size >= len(replay)
            if exhaustive:
                rows = move(rng.permutation(replay.between(0 * replay.head, replay.head)), device)
                rows = rows if dataset is None else rows[replay.in_dataset(rows) == dataset]
            elif self._priorities is not None:
                rows = move(self._priorities.draw(size), device)
            else:
                rows = replay.draw(size, rng, dataset, device)
            if starts or self._filters or replay.frames > 1:
                rows = rows[self._is_first(rows) if starts else self.usable(rows)]
            if (size >= MAX_DRAW or exhaustive) and not len(rows):
                raise RunError(
                    "almost no row of replay can be used. With `full_stacks`, raise the learner's "
                    "`start`; with a stage that reads the level below, lower `capacity`."
                )
            if exhaustive:  # rows repeat only if there are too few
                return rows[like(np.arange(count) % len(rows), rows)]
            kept = namespace(rows).concatenate([kept, rows]) if len(kept) else rows
            size = min(2 * size, max(MAX_DRAW, count))
            if not replacement:
                kept = kept[np.sort(np.unique(move(kept, None), return_index=True)[1])]
        return kept[:count]

    def _is_first(self, rows: Array) -> Array:
        """Return which rows are the first usable ones of their episodes."""
        is_first, later = self.usable(rows), self._replay.steps_before(rows) > 0
        is_first[later] &= ~self.usable(self._replay.shift(rows[later], -1))
        return is_first


@dataclass
class Sequences:
    """The rows of several windows, concatenated.

    A *run* is a stretch of consecutive rows with one goal. A window is one run, unless its goal
    changed partway.
    """

    batch: Batch
    continues: Array
    """Whether the next row is in the same run, (rows,)."""
    drawn: Array
    """The sampled row around which each window lies, (windows,)."""
    owner: Array
    """The window of each row, (rows,)."""
    lead_in: tuple[Observation, Array]
    """The observations and goals of the burn-in before each run, concatenated."""
    lead_lengths: Array
    """The length of each burn-in, (runs,)."""
    origins: Array | None
    """The row at which each burn-in begins, (runs,), or None if goals were relabelled."""


class WindowSampler:
    """Draws windows of consecutive rows from one episode, each relabelled with one goal."""

    def __init__(self, rows: RowSampler) -> None:
        self._rows, self._transitions = rows, rows.transitions
        self._replay = rows.transitions.replay

    def sample(self, count: int, request: Request, rng: np.random.Generator) -> Sequences:
        """Sample `count` windows. Each lies at random around a drawn row, or is an episode."""
        replay, shape = self._replay, request.windows
        assert shape is not None
        drawn, goals = self._rows.pairs(count, request, rng, starts=shape.length is None)
        xp, end = namespace(drawn), replay.steps_left(drawn)
        first = xp.zeros_like(end)
        if shape.length is not None:
            first = like(-rng.integers(shape.length, size=count), drawn)
            end = xp.minimum(first + shape.length, end)
            first = xp.maximum(first, -replay.steps_before(drawn))
        owner, nth = _ragged_indices(end - first)
        rows = replay.shift(drawn[owner], first[owner] + nth)
        kept = self._rows.usable(rows)
        rows, owner = rows[kept], owner[kept]
        continues = self._transitions.continues(rows)
        continues[:-1] &= owner[:-1] == owner[1:]

        (starts,) = xp.where(~xp.concatenate([continues[-1:], continues[:-1]]))
        lengths = at_most(replay.steps_before(rows[starts]), shape.burn_in)
        led, nth = _ragged_indices(lengths)
        earlier = replay.shift(rows[starts][led], nth - lengths[led])
        lead_goals = replay.read("goal", earlier) if goals is None else goals[owner[starts][led]]
        return Sequences(
            self._transitions.single(rows, None if goals is None else goals[owner], request.gamma),
            continues, drawn, owner, (replay.observation(earlier), lead_goals), lengths,
            replay.shift(rows[starts], -lengths) if goals is None else None,
        )  # fmt: skip

    def chunks(
        self, count: int, request: Request, rng: np.random.Generator
    ) -> tuple[Batch, Array, Array]:
        """Draw `count` windows that begin at a sampled row, each as one n-step transition.

        Also returns the rows of their steps, (count, length), and a mask of the valid ones. A
        window that ends early repeats its last row.
        """
        assert request.windows is not None and request.windows.length is not None
        length = request.windows.length
        rows, goals = self._rows.pairs(count, request, rng)
        if request.windows.scored:
            batch, steps = self._transitions.n_step(rows, goals, request.gamma, length)
        else:
            batch = self._transitions.single(rows, goals, request.gamma)
            steps = at_most(self._replay.steps_left(rows), length)
        ahead, last = like(np.arange(length), rows), steps[:, None] - 1
        slots = self._replay.shift(rows[:, None], namespace(rows).minimum(ahead, last))
        return batch, slots, ahead <= last


def _in_numpy(draw: Callable[[int], Array]) -> Callable[[int], Array]:
    return lambda count: move(draw(count), None)


def _ragged_indices(lengths: Array) -> tuple[Array, Array]:
    """For concatenated sequences of these lengths: each item's sequence and index in it."""
    return namespace(lengths).where(like(np.arange(int(lengths.max())), lengths) < lengths[:, None])

"""Recorded episodes in an env's own units, either in memory or streamed from a file."""

import contextlib
import math
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from hrl.core.errors import InputError, describe
from hrl.core.spaces import Array, nest
from hrl.data import disk

PIECE_STEPS, PIECE_BYTES = 2**13, 2**20
"""Roughly the most that is read at once, so that a dataset is never in memory twice."""
NOT_FINITE = "holds NaN or infinity. Fix or remove that episode."
Columns = dict[str, Any]
"""Arrays by their path, such as `observations/achieved_goal`. They may still be on disk."""
TEXT = np.dtypes.StringDType()
"""The dtype of observations that are text. Its strings may have any length."""
_READ_ERRORS = (OSError, EOFError, KeyError, TypeError, ValueError, AssertionError)


@dataclass
class Dataset:
    """Recorded episodes, concatenated, in the env's own units.

    An episode of T steps has T actions and T + 1 observations. Below, N is the total number of
    steps and E is the number of episodes.
    """

    observations: Any
    """The observations, [N + E, ...], as an array or nested dicts. An array may hold text."""
    actions: Any
    """The actions, [N, ...], as an array or nested dicts. A Tuple's keys are "0", "1", ..."""
    lengths: Array
    """[E]: the number of steps in each episode."""
    terminated: Array
    """[E]: true if the episode terminated, and false if it was truncated, as by a time limit."""
    rewards: Array | None = None
    """[N]: the reward of each step."""
    infos: dict[str, Any] = field(default_factory=dict)
    """Nested dicts of arrays, each [N + E, ...], with a row for each observation."""
    priorities: Array | None = None
    """[N]: the priority that each step had in prioritized replay."""
    masks: Array | None = None
    """[N]: 0 where a step solves the task, so that values do not bootstrap even if the episode
    continues. OGBench's single-task data and D4RL's ant mazes have such steps."""

    def __len__(self) -> int:
        """Return the number of steps."""
        return count_steps(flatten(self.actions, "actions"))

    def episode(self, index: int) -> "Dataset":
        """Return one episode, as a dataset. A negative `index` counts from the end."""
        index = range(len(self.lengths))[index]
        return _slice_episodes(columns_of(self), index, index + 1)


class Labels(NamedTuple):
    """The skills that the steps of a dataset belong to. Both arrays are [N]."""

    skill: Array
    """The number of each step's skill, or -1 if it has none."""
    ends: Array
    """Whether the skill is finished after the step."""


@dataclass
class Stream:
    """A dataset that is read and validated in pieces. A piece is a few whole episodes."""

    name: str
    format: str
    steps: int
    episodes: int
    pieces: Callable[[], Iterator[Dataset]]
    notices: list[str] = field(default_factory=list)
    """Assumptions that the reader made, to be shown to the user."""
    misreading: str = ""
    """How the first release misread this dataset, if it did. See `formats.legacy`."""
    shows_cuts: bool = True
    """False for a table with neither time-outs nor next observations, where cuts leave no trace."""
    ambiguous_ends: bool = False
    """True if one flag, such as `dones`, marks both terminations and time-outs."""
    origin: str = ""
    """One line on where the data came from, if it could be mistaken for a published dataset."""
    written_by_hrl: bool = False
    action_space: Any = None
    """The Gymnasium space that the file declares, as Minari datasets do."""
    labels: Labels | None = None
    """The labels that a run's `data.labels` names."""
    select: Callable[[Array, bool], Iterator[Dataset]] | None = None
    """A reader that can skip what is slow to decode has this in addition to `pieces`. It takes
    which episodes to read, [episodes], and whether to read their colour images."""
    numbers: Array | None = None
    """If this is a part of a dataset: the number that each episode has in the whole, [episodes]."""

    def __post_init__(self) -> None:
        if not self.steps:
            raise InputError(f"{self.name} holds no steps. Record it again.")

    def __iter__(self) -> Iterator[tuple[Dataset, "Location"]]:
        episodes, steps, shapes = 0, 0, None
        with reading(self.name):
            for piece in self.pieces():
                location = Location(self.name, episodes, piece.lengths, self.numbers)
                episodes, steps = episodes + len(piece.lengths), steps + len(piece)
                if episodes > self.episodes or steps > self.steps:
                    break
                columns = with_plain_text(columns_of(piece))
                _validate(columns, location)
                location.require_shapes(shapes := shapes or shapes_of(columns), columns)
                yield dataset_of(columns), location
        if (steps, episodes) != (self.steps, self.episodes):
            raise InputError(
                f"{self.name} should hold {self.steps:,} steps in {self.episodes:,} episodes, and "
                "does not. Record or copy it again."
            )

    def without_cameras(self) -> "Stream":
        """This stream without its colour images, if it is quicker to read so."""
        if (select := self.select) is None:
            return self
        return replace(self, pieces=lambda: select(np.ones(self.episodes, bool), False))

    def load(self) -> Dataset:
        """Read all pieces into one preallocated dataset. Large arrays of images go to a file."""
        columns: Columns = {}
        filled, on_disk = dict[str, int](), 0
        for piece, _ in self:
            for key, values in columns_of(piece).items():
                if key not in columns:
                    rows = expected_rows(key, self.steps, self.episodes)
                    is_large = values.ndim > 2 and rows * values[0].nbytes >= disk.MIN_BYTES
                    if is_large:
                        on_disk += rows * values[0].nbytes
                        disk.require_room(on_disk, self.name)
                    make: Any = disk.zeros if is_large else np.empty
                    columns[key] = make((rows, *values.shape[1:]), values.dtype)
                if not np.can_cast(values.dtype, columns[key].dtype):
                    columns[key] = columns[key].astype(np.result_type(values, columns[key]))
                start = filled.get(key, 0)
                columns[key][start : start + len(values)], filled[key] = values, start + len(values)
                disk.release(columns[key])
        return dataset_of(columns)


@dataclass(frozen=True)
class Location:
    """Where a piece lies in its dataset, for error messages. Episodes and steps count from 0."""

    name: str
    first_episode: int
    lengths: Array
    numbers: Array | None = None
    """The `numbers` of the piece's stream."""

    def error(self, key: str, problem: str, row: int | None = None) -> InputError:
        index, step = 0, ""
        if row is not None:
            starts = np.append(0, np.cumsum(self.lengths + is_per_observation(key)))
            index = int(np.searchsorted(starts, row, side="right")) - 1
            step = f", step {row - starts[index]}"
        index += self.first_episode
        number = index if self.numbers is None else self.numbers[index]
        return InputError(f"{self.name}, episode {number}{step}: `{key}` {problem}")

    def reject(self, key: str, wrong: Array, problem: str) -> None:
        """Raise an error for the first row in which `wrong`, [rows, ...], is true."""
        if wrong.any():
            raise self.error(key, problem, int(wrong.reshape(len(wrong), -1).any(1).argmax()))

    def require_shapes(self, shapes: Mapping[str, tuple[int, ...]], columns: Columns) -> None:
        own = shapes_of(columns)
        for key in {**shapes, **own}:
            if own.get(key) != shapes.get(key):
                now, before = (
                    f"of shape {x[key]}" if key in x else "missing" for x in (own, shapes)
                )
                raise self.error(key, f"is {now}, but was {before} before. Make them agree.")


def flatten(tree: Any, path: str = "") -> Columns:
    """The leaves of nested mappings and tuples, in their own order, by their path under `path`."""
    if not isinstance(tree, Mapping | tuple):
        return {} if tree is None else {path: tree}
    items = tree.items() if isinstance(tree, Mapping) else enumerate(tree)
    inner = (flatten(item, f"{path}/{key}" if path else str(key)) for key, item in items)
    return {key: value for columns in inner for key, value in columns.items()}


def unflatten(columns: Columns) -> dict[str, Any]:
    return nest((path.split("/"), values) for path, values in columns.items())


def columns_of(dataset: Dataset) -> Columns:
    return flatten(vars(dataset))


def dataset_of(columns: Columns) -> Dataset:
    return Dataset(**{"observations": {}, **unflatten(columns)})  # cameras may be left out


def columns_under(root: str, columns: Columns) -> Columns:
    """Return the column named `root`, or the columns nested under it."""
    return {key: x for key, x in columns.items() if key.partition("/")[0] == root}


def count_steps(columns: Columns) -> int:
    return next(iter(columns_under("actions", columns).values())).shape[0]


def is_text(values: Any) -> bool:
    return values.dtype.kind in "OSUT"


def is_numeric(values: Any) -> bool:
    return values.dtype.kind in "biuf"


def with_plain_text(columns: Columns) -> Columns:
    """Convert an observation's keys that hold text to `TEXT`, and drop those of other objects."""
    plain = dict(columns)
    for key, values in columns.items():
        if "observations/" in key and is_text(values) and values.dtype != TEXT:
            items = [x.decode() if isinstance(x, bytes) else x for x in values.ravel().tolist()]
            if all(isinstance(x, str) for x in items):
                plain[key] = np.array(items, TEXT).reshape(values.shape)
            else:
                del plain[key]
    return plain


def shapes_of(columns: Columns) -> dict[str, tuple[int, ...]]:
    return {key: values.shape[1:] for key, values in columns.items()}


def is_per_observation(key: str) -> bool:
    """Return whether a column has T + 1 rows for an episode of T steps."""
    return key.partition("/")[0] in ("observations", "infos")


def is_per_episode(key: str) -> bool:
    return key in ("lengths", "terminated")


def expected_rows(key: str, steps: Any, episodes: Any) -> Any:
    return episodes if is_per_episode(key) else steps + episodes * is_per_observation(key)


def rows_per_piece(columns: Columns) -> int:
    size = sum(math.prod(x.shape[1:]) * x.dtype.itemsize for x in columns.values())
    return max(min(PIECE_STEPS, PIECE_BYTES // max(size, 1)), 1)


def piece_bounds(lengths: Array, rows: int) -> list[tuple[int, int]]:
    """Group episodes into pieces of about `rows` rows. Returns (first, end) for each piece."""
    firsts = np.unique((np.cumsum(lengths) - lengths) // rows, return_index=True)[1].tolist()
    return list(zip(firsts, [*firsts[1:], len(lengths)], strict=True))


def stream_of(columns: Columns, name: str, format: str) -> Stream:
    """Return a stream over columns that are laid out like the fields of a `Dataset`."""
    for key in ("observations", "actions", "lengths", "terminated"):
        if not columns_under(key, columns):
            raise InputError(f"{name} has no `{key}`. Record or copy it again.")
    lengths = np.asarray(columns["lengths"][:])
    if lengths.dtype.kind not in "iu" or lengths.ndim != 1 or (lengths < 1).any():
        raise InputError(f"{name}: `lengths` must be whole numbers above 0, one for each episode.")
    steps, episodes = int((lengths := lengths.astype(np.int64)).sum()), len(lengths)
    for key, values in columns.items():
        rows, needed = values.shape[0] if values.shape else 0, expected_rows(key, steps, episodes)
        if rows != needed:
            raise InputError(
                f"{name}, episode {episodes - 1} or before: `{key}` has {rows:,} rows, but "
                f"{steps:,} steps in {episodes:,} episodes need {needed:,}."
            )
    columns = {**columns, "lengths": lengths}
    bounds = piece_bounds(lengths, rows_per_piece(columns))
    return Stream(
        name, format, steps, episodes, lambda: (_slice_episodes(columns, *x) for x in bounds)
    )


def concatenate_episodes(episodes: list[Columns]) -> Dataset:
    if len(episodes) == 1:  # it may be large, so it is not copied
        return dataset_of(episodes[0])
    return dataset_of({key: np.concatenate([x[key] for x in episodes]) for key in episodes[0]})


def in_pieces(episodes: Iterable[Columns]) -> Iterator[Dataset]:
    """Join episodes into pieces. One whose arrays differ in shape begins a new piece."""
    pending, steps = list[Columns](), 0

    def joined() -> Dataset:
        parts, pending[:] = pending[:], []
        return concatenate_episodes(parts)

    for columns in episodes:
        if pending and shapes_of(columns) != shapes_of(pending[0]):
            yield joined()
        steps = steps * bool(pending) + count_steps(columns)
        pending.append(columns)
        if steps >= rows_per_piece(columns):
            yield joined()
    if pending:
        yield joined()


@contextlib.contextmanager
def reading(name: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn `errors`, and the usual errors for a broken file, into an `InputError`."""
    errors += (*_READ_ERRORS, zipfile.BadZipFile, zlib.error)
    try:
        yield
    except InputError:
        raise
    except errors as error:
        raise InputError(
            f"cannot read {name} ({describe(error)}). If it is damaged or cut short, copy it again."
        ) from None


def _slice_episodes(columns: Columns, first: int, end: int) -> Dataset:
    """Return the episodes from `first` up to, but not including, `end`."""
    start, stop = (int(columns["lengths"][:n].sum()) for n in (first, end))
    return dataset_of({
        key: np.asarray(values[expected_rows(key, start, first) : expected_rows(key, stop, end)])
        for key, values in columns.items()
    })  # fmt: skip


def _validate(columns: Columns, location: Location) -> None:
    for key, values in columns.items():
        if not is_numeric(values) and not (key.startswith("observations/") and is_text(values)):
            raise location.error(key, f"holds {values.dtype}, not numbers. Convert or remove it.")
        if key in ("rewards", "priorities", "masks") and values.ndim != 1:
            raise location.error(key, "must have one number for each step.")
        if values.dtype.kind == "f" and not key.startswith("infos/"):
            location.reject(key, ~np.isfinite(values), NOT_FINITE)
    if "masks" in columns:
        location.reject("masks", ~np.isin(columns["masks"], (0, 1)), "must be 0 or 1.")
    if "priorities" in columns:
        location.reject("priorities", columns["priorities"] <= 0, "must be above 0.")

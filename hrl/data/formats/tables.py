"""Formats with one row for each step and flags for episode ends: D4RL, OGBench, plain arrays."""

from collections.abc import Iterator

import numpy as np

from hrl.core.errors import InputError
from hrl.core.spaces import Array
from hrl.data import dataset
from hrl.data.dataset import Columns, Dataset, Location, Stream, columns_under, is_numeric
from hrl.data.formats import flags, legacy
from hrl.data.formats.flags import EpisodeEnds, Flags, location_in_table

SPELLINGS = {
    "observations": "observation obs",
    "next_observations": "next_observation next_obs",
    "actions": "action",
    "rewards": "reward",
    "infos": "info",
    "next_infos": "next_info",
    "priorities": "priority",
    **flags.SPELLINGS,
}
"""Each column, and its other names."""
_USUAL_NAME = {x: name for name, others in SPELLINGS.items() for x in (name, *others.split())}
OGBENCH_INFOS = ("qpos", "qvel", "button_states", "oracle_reps")
_OGBENCH_ARRAYS = {"observations", "actions", "terminals"}


def read(given: Columns, name: str, format: str) -> Stream:
    """Split a table of named arrays, each [rows, ...], into episodes."""
    if is_ogbench := format == "ogbench" or (format == "arrays" and _is_ogbench(given)):
        format, given = "ogbench", _from_ogbench(given)
    columns, notices = _recognized(given, name), list[str]()
    has_next, found = bool(columns_under("next_observations", columns)), Flags(columns, name)
    table = {key: values for key, values in columns.items() if key not in found}
    ends = found.episode_ends(has_next)
    resets = _resets(table, location_in_table(name, ends.last)) if has_next else None
    if _marks_goal_steps(table, found, ends, resets):
        ends = _as_goal_steps(found, ends, has_next, name, notices)
    if is_ogbench and has_next and "masks" not in found:
        ends.terminal = np.zeros(found.rows, bool)
        if len(set(np.diff(np.flatnonzero(ends.last), prepend=-1))) > 1:
            notices.append(
                f"{name}: its arrays are OGBench's, so `terminals` count as cuts. If they are "
                "terminations, name that array `terminated`."
            )
    if ends.solved is not None:
        table["masks"] = ~ends.solved

    last = np.flatnonzero(_last_rows(ends, resets, "timeouts" in found, name, notices))
    rows, terminated = np.diff(last, prepend=-1), ends.terminal[last]
    # Without next observations, the last row of a cut episode only supplies its last observation.
    ends_in_step = (has_next | terminated) & ~ends.observation_only[last]
    lengths = rows - ~ends_in_step

    def pieces() -> Iterator[Dataset]:
        for first, end in dataset.piece_bounds(rows, dataset.rows_per_piece(columns)):
            span, these = slice(last[first] + 1 - rows[first], last[end - 1] + 1), slice(first, end)
            if lengths[these].any():
                part = {key: np.asarray(values[span]) for key, values in table.items()}
                part = dataset.with_plain_text(part)
                yield _episodes(part, rows[these], ends_in_step[these], terminated[these])

    stream = Stream(name, format, int(lengths.sum()), int((lengths > 0).sum()), pieces, notices)
    marks_cuts = is_ogbench or "timeouts" in found or bool((ends.cut & ~ends.terminal).any())
    stream.shows_cuts, stream.misreading = has_next or marks_cuts, legacy.misreading(found, ends)
    has_unflagged_cuts = not ends.last[last[:-1]].all()
    is_explicit = marks_cuts or has_unflagged_cuts or "terminated" in found
    stream.ambiguous_ends = not is_explicit and bool(terminated.any())
    return stream


def to_table(data: Dataset) -> Columns:
    """A dataset as D4RL's columns. An entry of `infos` goes with the observation in its row."""
    steps, ends = np.arange(len(data)), np.cumsum(data.lengths) - 1
    before = steps + np.repeat(np.arange(len(ends)), data.lengths)
    terminal = np.isin(steps, ends[data.terminated.astype(bool)])
    table = {"terminals": terminal, "timeouts": np.isin(steps, ends) & ~terminal}
    for key, values in dataset.columns_of(data).items():
        if dataset.is_per_observation(key):
            table[key], table[f"next_{key}"] = values[before], values[before + 1]
        elif not dataset.is_per_episode(key):
            table[key] = values
    return table


def _is_ogbench(given: Columns) -> bool:
    """Return whether these are the arrays of an OGBench file, or of `ogbench.load_dataset`."""
    others = given.keys() - {*_OGBENCH_ARRAYS, *OGBENCH_INFOS, "next_observations", "valids"}
    return given.keys() >= _OGBENCH_ARRAYS and others in (set(), {"rewards", "masks"})


def _from_ogbench(given: Columns) -> Columns:
    columns = {f"infos/{key}" if key in OGBENCH_INFOS else key: x for key, x in given.items()}
    if not columns.keys() & {"next_observations", "valids", "masks", "is_last"}:
        columns["is_last"] = columns.pop("terminals")
    return columns


def _recognized(given: Columns, name: str) -> Columns:
    """The arrays that hrl understands, under their usual names, with their shapes checked."""
    columns: Columns = {}
    for key, values in given.items():
        first, slash, rest = key.partition("/")
        root = _USUAL_NAME.get(first.lower(), "")
        if root == "infos" and rest == "TimeLimit.truncated":  # where Gym kept time-outs
            root, slash, rest = "timeouts", "", ""
            if any(_USUAL_NAME.get(other.lower()) == root for other in given):
                continue
        is_text_key = rest and "observations" in root and dataset.is_text(values)
        if not root or ("infos" in root and not is_numeric(values)):
            continue
        if (usual := root + slash + rest) in columns:
            raise InputError(f"{name} has `{usual}` twice, once as `{key}`. Remove one.")
        if not (is_numeric(values) or is_text_key) or not values.shape:
            raise InputError(f"{name}: `{key}` must be rows of numbers, but holds {values.dtype}.")
        columns[usual] = values
    for key in ("observations", "actions"):
        if not columns_under(key, columns):
            raise InputError(f"{name} has no array `{key}`. It has: {', '.join(given) or 'none'}.")
    shapes = dataset.shapes_of({key: x for key, x in columns.items() if is_numeric(x)})
    if after := [key.removeprefix("next_") for key in columns_under("next_observations", columns)]:
        for key in sorted({*after, *columns_under("observations", columns)}):
            if shapes.get(key) != shapes.get(f"next_{key}"):
                raise InputError(f"{name}: `{key}` and `next_{key}` differ in shape.")
    counts = {key: values.shape[0] for key, values in columns.items()}
    most_common = max(counts.values(), key=list(counts.values()).count)
    for key, count in counts.items():
        if count != most_common or not count:
            raise InputError(
                f"{name}: `{key}` has {count:,} rows, and the other arrays have {most_common:,}. "
                "Give each array one row for each step."
            )
    return columns


def _resets(table: Columns, location: Location) -> Array:
    """Return the rows whose next observation is not the observation of the next row, [rows]."""
    resets, size = np.zeros(dataset.count_steps(table), bool), dataset.rows_per_piece(table)
    for key in (k for k, x in columns_under("observations", table).items() if is_numeric(x)):
        for start in range(0, len(resets), size):
            following = np.asarray(table[key][start + 1 : start + 1 + size])
            stated = np.asarray(table[f"next_{key}"][start : start + size])
            if (bad := ~np.isfinite(stated).reshape(len(stated), -1).all(1)).any():
                raise location.error(f"next_{key}", dataset.NOT_FINITE, start + int(bad.argmax()))
            if (following != (stated := stated[: len(following)])).any():
                # Rounding is not a reset. In float64, a move counts however far from 0 it is.
                cap = 1e-3 if following.dtype == stated.dtype == np.float64 else np.inf
                tolerance = np.minimum(1e-5 * np.abs(stated, dtype=float), cap) + 1e-6
                apart = np.abs(np.subtract(following, stated, dtype=float)) > tolerance
                apart &= np.isfinite(following)
                resets[start : start + len(stated)] |= apart.reshape(len(stated), -1).any(1)
    return resets


def _marks_goal_steps(
    table: Columns, found: Flags, ends: EpisodeEnds, resets: Array | None
) -> bool:
    """Return whether the terminal flags only mark steps at a goal, as in D4RL's ant mazes.

    Such flags mostly come in consecutive runs, and no reset follows the first flag of a run.
    Without next observations, a reset shows as a move far longer than nearly all ordinary steps.
    """
    marked = ends.terminal & ~found.stated_cuts
    in_runs = marked & (np.append(False, marked[:-1]) | np.append(marked[1:], False))
    if "terminated" in found or 2 * in_runs.sum() < marked.sum():
        return False
    firsts = marked & ~np.append(False, ends.cut[:-1])
    if not firsts[:-1].any() or ends.last[:-1].all():
        return False
    if resets is not None:
        return bool(resets[firsts].mean() < 0.5)
    squares, size = np.zeros(found.rows - 1), dataset.rows_per_piece(table)
    for values in filter(is_numeric, columns_under("observations", table).values()):
        for start in range(0, len(squares), size):
            moves = np.diff(np.asarray(values[start : start + size + 1], float), axis=0)
            squares[start : start + size] += np.square(moves).reshape(len(moves), -1).sum(1)
    moves = np.sqrt(squares)
    return bool(np.median(moves[firsts[:-1]]) <= 2 * np.quantile(moves[~ends.last[:-1]], 0.95))


def _as_goal_steps(
    found: Flags, ends: EpisodeEnds, has_next: bool, name: str, notices: list[str]
) -> EpisodeEnds:
    """Reinterpret the terminal flags as steps that solve the task and end no episode."""
    seen = f"{name}: {ends.terminal.sum():,} steps are flagged as terminal while the agent moves on"
    fix = "If they do end episodes, name that array `terminated`."
    if not (has_next or found.stated_cuts.any()):
        raise InputError(f"{seen}. If they only mark steps at a goal, add `timeouts`. {fix}")
    notices.append(f"{seen}, as in D4RL's ant mazes. They count as steps at the goal. {fix}")
    none, cut = np.zeros(found.rows, bool), found.stated_cuts | (ends.cut & ~ends.terminal)
    return EpisodeEnds(none, cut, none, ends.terminal | found.any("terminals"))


def _last_rows(
    ends: EpisodeEnds, resets: Array | None, has_timeouts: bool, name: str, notices: list[str]
) -> Array:
    """The last row of every episode, [rows]: flagged ends, unflagged resets and the table's end."""
    last = ends.last
    if resets is not None and (unflagged := resets & ~last).any():
        if has_timeouts:
            problem = "is not the next row's observation, but no flag ends the episode. Flag it."
            location_in_table(name, last).reject("next_observations", unflagged, problem)
        notices.append(
            f"{name}: {unflagged.sum():,} episode(s) count as cut, since the next row does not "
            "continue them. Add `timeouts` to have that checked."
        )
        last = last | unflagged
    if not last.any() and (has_timeouts or resets is None):
        raise InputError(
            f"{name}, episode 0: no row of `terminals` or `timeouts` marks its end. Flag the last "
            "row of every episode."
        )
    if not last[-1]:
        unended = f"{name}, episode {last.sum()}: `terminals` does not mark its end"
        if ends.observation_only.any():
            raise InputError(f"{unended}, as OGBench's files do. Copy the file again, or flag it.")
        if has_timeouts:
            notices.append(f"{unended}, so it counts as cut there.")
    return np.append(last[:-1], True)


def _episodes(table: Columns, rows: Array, ends_in_step: Array, terminated: Array) -> Dataset:
    """Convert the rows of E whole episodes, and drop those with no step. The arrays are [E]."""
    last, lengths = np.cumsum(rows) - 1, rows - ~ends_in_step
    is_step = np.ones(last[-1] + 1, bool)
    is_step[last] = ends_in_step
    kept = np.repeat(lengths > 0, rows + ends_in_step)
    columns = {"lengths": lengths[lengths > 0], "terminated": terminated[lengths > 0]}
    for key, values in table.items():
        if dataset.is_per_observation(key):
            final = np.asarray(table.get(f"next_{key}", values))[last[ends_in_step]]
            columns[key] = np.insert(values, last[ends_in_step] + 1, final, axis=0)[kept]
        elif not key.startswith("next_"):
            squeezes = not key.startswith("actions") and values.shape[1:] == (1,)
            columns[key] = values[is_step, 0] if squeezes else values[is_step]
    return dataset.dataset_of(columns)

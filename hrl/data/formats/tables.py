"""Formats with one row for each step and flags at episodes' ends: D4RL, OGBench, plain arrays."""

from collections.abc import Iterator

import numpy as np

from hrl.core.errors import InputError
from hrl.core.spaces import Array
from hrl.data.dataset import (
    NOT_FINITE,
    Columns,
    Dataset,
    Place,
    Stream,
    columns_of,
    dataset_of,
    follows_observations,
    piece_bounds,
    piece_rows,
)

NAMES = {
    "observations": "observation obs",
    "next_observations": "next_observation next_obs",
    "actions": "action",
    "rewards": "reward",
    "terminals": "terminal terminations terminated dones done",
    "timeouts": "timeout truncations truncated",
    "discounts": "discount masks",
    "infos": "info",
    "next_infos": "next_info",
    "priorities": "priority",
}
"""Each column, and what else people call it."""
_MEANING = {other: name for name, others in NAMES.items() for other in (name, *others.split())}
_FLAGS = ("terminals", "timeouts", "discounts")


def read(given: Columns, name: str, format: str, ends_are_cuts: bool = False) -> Stream:
    columns, notices = _known(given, name), list[str]()
    has_next = any(key.startswith("next_observations") for key in columns)
    terminal, cut = _flags(columns, name)
    ends = terminal | cut
    if has_next:
        ends |= _jumps(columns, ends, name, notices)
    if not ends.any() and ("timeouts" in columns or not has_next):
        raise InputError(
            f"{name}, episode 0: no row of `terminals` or `timeouts` marks its end. Flag the last "
            "row of every episode."
        )
    if not ends[-1]:
        unended = f"{name}, episode {ends.sum()}: `terminals` does not mark its end"
        if format == "ogbench":
            raise InputError(f"{unended}, as OGBench's files do. Copy the file again, or flag it.")
        notices += [f"{unended}, so it counts as cut there."] * ("timeouts" in columns)
        ends[-1] = True
    last = np.flatnonzero(ends)
    rows, terminated = np.diff(last, prepend=-1), terminal[last] & (not ends_are_cuts)
    # With no next observation, an episode's last row is that and no step, unless nothing follows.
    whole = np.full(len(last), has_next) | (terminated & (format != "ogbench"))
    lengths = rows - ~whole

    def pieces() -> Iterator[Dataset]:
        for first, end in piece_bounds(rows, piece_rows(columns)):
            span, these = slice(last[first] + 1 - rows[first], last[end - 1] + 1), slice(first, end)
            if lengths[these].any():
                table = {
                    key: np.asarray(x[span]) for key, x in columns.items() if key not in _FLAGS
                }
                yield _episodes(table, rows[these], whole[these], terminated[these])

    return Stream(name, format, int(lengths.sum()), int((lengths > 0).sum()), pieces, notices)


def transitions(dataset: Dataset) -> Columns:
    """D4RL's columns. An entry of `infos` goes with the observation in its row."""
    steps, ends = np.arange(len(dataset)), np.cumsum(dataset.lengths) - 1
    before = steps + np.repeat(np.arange(len(ends)), dataset.lengths)
    terminal = np.isin(steps, ends[dataset.terminated.astype(bool)])
    table = {"terminals": terminal, "timeouts": np.isin(steps, ends) & ~terminal}
    for key, values in columns_of(dataset).items():
        if follows_observations(key):
            table[key], table[f"next_{key}"] = values[before], values[before + 1]
        elif key not in ("lengths", "terminated"):
            table[key] = values
    return table


def _known(given: Columns, name: str) -> Columns:
    columns: Columns = {}
    for key, values in given.items():
        first, slash, rest = key.partition("/")
        meaning = _MEANING.get(first.lower())
        if meaning is None or (meaning.endswith("infos") and values.dtype.kind not in "biuf"):
            continue
        if (known := meaning + slash + rest) in columns:
            raise InputError(f"{name} has `{known}` twice, once as `{key}`. Remove one.")
        if values.dtype.kind not in "biuf" or not values.shape:
            raise InputError(f"{name}: `{key}` must be rows of numbers, but holds {values.dtype}.")
        columns[known] = values
    seen, after = (
        {key.removeprefix(side) for key in columns if key.startswith(side)}
        for side in ("observations", "next_observations")
    )
    for key, there in (("observations", seen), ("actions", "actions" in columns)):
        if not there:
            raise InputError(f"{name} has no array `{key}`. It has: {', '.join(given) or 'none'}.")
    for key in sorted(seen | after) if after else ():
        pair = [columns.get(side + key) for side in ("observations", "next_observations")]
        if len({None if x is None else x.shape[1:] for x in pair}) > 1:
            raise InputError(
                f"{name}: `observations{key}` and `next_observations{key}` differ in shape."
            )
    counts = {key: values.shape[0] for key, values in columns.items()}
    usual = max(counts.values(), key=list(counts.values()).count)
    for key, count in counts.items():
        if count != usual or not count:
            raise InputError(
                f"{name}: `{key}` has {count:,} rows, and the other arrays have {usual:,}, so some "
                "episode is not whole. Give each array one row for each step."
            )
    return columns


def _flags(columns: Columns, name: str) -> tuple[Array, Array]:
    """The rows at which an episode terminates, and those at which it is cut."""
    count = columns["actions"].shape[0]
    flags = {key: np.asarray(columns[key][:]).ravel() for key in _FLAGS if key in columns}
    for key, values in flags.items():
        if len(values) != count:
            raise InputError(f"{name}: `{key}` must have one number for each step.")
    nothing = np.zeros(count, bool)
    terminal = (flags.get("terminals", nothing) == 1) | (flags.get("discounts", ~nothing) == 0)
    cut = flags.get("timeouts", nothing) == 1
    for key, values in flags.items():
        if key == "discounts":
            wrong, problem = ~((values >= 0) & (values <= 1)), "must be from 0 to 1."
        else:
            wrong, problem = (values != 0) & (values != 1), "must be 0 or 1."
        _place(name, terminal | cut).refuse_any(key, wrong, problem)
    return terminal, cut


def _jumps(columns: Columns, ends: Array, name: str, notices: list[str]) -> Array:
    """The unflagged rows whose next observation is not the observation of the next row."""
    jumps, size, place = np.zeros(len(ends), bool), piece_rows(columns), _place(name, ends)
    for key in (key for key in columns if key.startswith("observations")):
        for start in range(0, len(ends), size):
            now = np.asarray(columns[key][start + 1 : start + 1 + size])
            then = np.asarray(columns[f"next_{key}"][start : start + size])
            if (broken := ~np.isfinite(then).reshape(len(then), -1).all(1)).any():
                raise place.fault(f"next_{key}", NOT_FINITE, start + int(broken.argmax()))
            if len(now) and (now != (then := then[: len(now)])).any():
                apart = ~np.isclose(now, then, rtol=1e-5, atol=1e-6) & np.isfinite(now)
                jumps[start : start + len(now)] |= apart.reshape(len(now), -1).any(1)
    jumps &= ~ends
    if "timeouts" in columns:
        place.refuse_any(
            "next_observations", jumps,
            "is not the next row's observation, but neither `terminals` nor `timeouts` marks an "
            "episode's end there. Flag it.",
        )  # fmt: skip
    elif jumps.any():
        notices.append(
            f"{name}: {jumps.sum():,} episode(s) count as cut where the next row does not go on "
            "from them. Add `timeouts` to have that checked."
        )
    return jumps


def _place(name: str, ends: Array) -> Place:
    return Place(name, 0, np.diff(np.append(np.flatnonzero(ends[:-1]), len(ends) - 1), prepend=-1))


def _episodes(table: Columns, rows: Array, whole: Array, terminated: Array) -> Dataset:
    last, lengths = np.cumsum(rows) - 1, rows - ~whole
    is_step = np.ones(last[-1] + 1, bool)
    is_step[last] = whole
    kept = np.repeat(lengths > 0, rows + whole)
    columns = {"lengths": lengths[lengths > 0], "terminated": terminated[lengths > 0]}
    for key, values in table.items():
        if follows_observations(key):
            final = np.asarray(table.get(f"next_{key}", values))[last[whole]]
            columns[key] = np.insert(values, last[whole] + 1, final, axis=0)[kept]
        elif not key.startswith("next_"):
            flat = key != "actions" and values.shape[1:] == (1,)
            columns[key] = values[is_step, 0] if flat else values[is_step]
    return dataset_of(columns)

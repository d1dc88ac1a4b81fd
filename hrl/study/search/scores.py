"""Reading a search's metric from the evaluations of its runs."""

import contextlib
import itertools
import statistics
from pathlib import Path

from hrl.core.errors import InputError, unknown
from hrl.store.folder import Row, RunFolder
from hrl.study.search.record import Record


def evaluations(run: Path) -> list[Row]:
    with contextlib.suppress(InputError):  # the run's status tells of the damage
        return [row for row in RunFolder(run).rows() if "eval/return" in row]
    return []


def choose_metric(record: Record, rows: list[Row]) -> None:
    """Pick the default metric by one run's evaluations, or check that they hold the one asked for.

    Once a trial has a score, the metric is settled.
    """
    if record.has_scores or not rows:
        return
    logged = {key for row in rows for key in row if key.startswith("eval/")}
    if record.asked_metric is None:
        record.metric = "eval/success" if "eval/success" in logged else "eval/return"
    elif record.asked_metric not in logged:
        raise InputError(
            f"{unknown('metric', record.asked_metric, logged)} These runs do not log it. Give "
            "another --metric, with the same --out."
        )


def curve(record: Record, runs: list[list[Row]]) -> list[float]:
    """The metric at each evaluation, as a mean over the runs that have a value there.

    Empty if the last evaluation has no finite value in any run.
    """
    own = [[row.get(str(record.metric)) for row in rows] for rows in runs]
    columns = [[x for x in column if x is not None] for column in itertools.zip_longest(*own)]
    return [statistics.fmean(x) for x in columns if x] if columns and columns[-1] else []

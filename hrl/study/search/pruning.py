"""Stopping a hopeless trial. Each run decides for itself, so this works under any executor."""

from pathlib import Path

from hrl.store.folder import Row
from hrl.study.folder import Member
from hrl.study.search import optimizer, scores
from hrl.study.search.record import Record

GRACE = 1 / 3
"""The share of its budget that every trial gets."""


def stop_early(search: Path, run: Path, rows: list[Row]) -> bool:
    """Whether `run`, with the evaluations `rows`, should end now. If so, it is marked as pruned.

    A trial is judged by the mean of its seeds, and they all stop once one of them has.
    """
    if (record := Record.read(search)) is None:
        return False
    scores.choose_metric(record, rows)
    seeds = [Member(run.parent.name, x, run.with_name(f"seed-{x}")) for x in record.seeds]
    if not any(member.pruned_file.exists() for member in seeds):
        if rows[-1]["step"] < GRACE * record.protocol["steps"]:
            return False
        runs = [scores.evaluations(member.path)[: len(rows)] for member in seeds]
        if not optimizer.is_hopeless(record, scores.curve(record, runs)):
            return False
    next(member for member in seeds if member.path == run).pruned_file.touch()
    return True

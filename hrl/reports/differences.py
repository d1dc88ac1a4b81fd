"""How the runs of a suite differ from its protocol, and from those behind its published scores."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hrl.reports.curves import Curve
from hrl.reports.varied import portable
from hrl.study import settings
from hrl.study.suites import Suite

EMPTY: tuple[Any, ...] = (None, {}, [])
"""These are alike, since a run lacks the keys that are newer than it."""


def describe(curves: Sequence[Curve]) -> str:
    """Of one variant. Each difference is said once, with its tasks unless it holds for all."""
    places: dict[str, dict[str, None]] = {}
    for curve in curves:
        for difference in _of_run(curve):
            places.setdefault(difference, {})[str(curve.task)] = None
    every = {curve.task for curve in curves}
    return "; ".join(
        text if tasks.keys() == every else f"{text} ({', '.join(tasks)})"
        for text, tasks in places.items()
    )


def _of_run(curve: Curve) -> Iterator[str]:
    if curve.data_note:
        yield "not the published data"
    if curve.state != "done":
        yield f"some seeds {curve.state}"
    if curve.suite is None or not curve.last_step:
        return
    protocol = dict(curve.suite.tasks[str(curve.task)].protocol)
    budget, has_ended = protocol.pop("steps", None), curve.state in ("done", "short")
    if budget and has_ended and abs(curve.last_step / budget - 1) > 0.01:
        yield f"{curve.last_step:,} steps, not {budget:,}"
    if curve.config is None or not curve.config.is_file():
        yield "other settings unknown"
        return
    for key, theirs in protocol.items():
        ours = settings.read(curve.config, key)
        if key == "dataset":
            ours, theirs = (x and Path(str(x)).name for x in (ours, theirs))
        if ours not in EMPTY or theirs not in EMPTY:
            yield from _changes(key, ours, theirs)
    yield from _of_learners(settings.read(curve.config, "agent"), curve.suite)


def _of_learners(level: Any, suite: Suite) -> Iterator[str]:
    while suite.published and isinstance(level, dict):
        learner = level.get("learner") or {}
        for key, theirs in suite.published.learner.items():
            if key in learner:
                yield from _changes(key, learner[key], theirs)
        level = level.get("below")


def _changes(key: str, ours: Any, theirs: Any) -> Iterator[str]:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for name in theirs | ours:
            yield from _changes(f"{key}.{name}", ours.get(name), theirs.get(name))
    elif (ours := portable(ours)) != (theirs := portable(theirs)):
        yield f"{key} {_shown(ours)}, not {_shown(theirs)}"


def _shown(value: Any) -> str:
    if value is None:
        return "unset"
    if type(value) is int:
        return f"{value:,}"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else f"{text[:38]}...{text[-38:]}"

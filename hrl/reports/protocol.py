"""How runs differ from their suite's protocol, and from the runs behind its published scores."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hrl.core.config import levels
from hrl.core.secrets import mask
from hrl.reports.curves import Curve
from hrl.reports.varied import EMPTY, without_folders
from hrl.study.settings import value_at


def differences(curves: Sequence[Curve]) -> str:
    """List the differences of one variant's runs. Each names its tasks, unless it holds for all."""
    tasks_of: dict[str, dict[str, None]] = {}
    for curve in curves:
        for difference in _run_differences(curve):
            tasks_of.setdefault(difference, {})[str(curve.task)] = None
    all_tasks = {curve.task for curve in curves}
    return "; ".join(
        text if tasks.keys() == all_tasks else f"{text} ({', '.join(tasks)})"
        for text, tasks in tasks_of.items()
    )


def _run_differences(curve: Curve) -> Iterator[str]:
    if curve.data_note:
        yield "not the published data"
    if curve.state != "done":
        yield f"some seeds {curve.state}"
    if curve.suite is None or not curve.last_step:
        return
    protocol = mask(curve.suite.tasks[str(curve.task)].protocol)
    budget, has_ended = protocol.pop("steps", None), curve.state in ("done", "short")
    if budget and has_ended and abs(curve.last_step / budget - 1) > 0.01:
        yield f"{curve.last_step:,} steps, not {budget:,}"
    if not curve.config:
        yield "other settings unknown"
        return
    for key, theirs in protocol.items():
        ours = value_at(curve.config, key)
        if key == "dataset":
            ours, theirs = (x and Path(str(x)).name for x in (ours, theirs))
        if ours not in EMPTY or theirs not in EMPTY:
            yield from _compare(key, ours, theirs)
    published = curve.suite.published.learner if curve.suite.published else {}
    for _, level in levels(curve.config):
        learner = level.get("learner") or {}
        for key, theirs in published.items():
            if key in learner:
                yield from _compare(key, learner[key], theirs)


def _compare(key: str, ours: Any, theirs: Any) -> Iterator[str]:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for name in theirs | ours:
            yield from _compare(f"{key}.{name}", ours.get(name), theirs.get(name))
    elif (ours := without_folders(ours)) != (theirs := without_folders(theirs)):
        yield f"{key} {_format(ours)}, not {_format(theirs)}"


def _format(value: Any) -> str:
    if value is None:
        return "unset"
    if type(value) is int:
        return f"{value:,}"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else f"{text[:38]}...{text[-38:]}"

"""Keeping apart the runs of a variant that were trained with different versions of user code."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from hrl.config.run import RunConfig
from hrl.store import user_code

Key = tuple[str, str | None]
"""A variant, and its task in a suite."""
log = logging.getLogger("hrl")


class Versioned(Protocol):
    @property
    def variant(self) -> str: ...

    @property
    def task(self) -> str | None: ...

    @property
    def state(self) -> str: ...

    @property
    def code(self) -> str | None: ...


def version_of(record: Mapping[str, Any]) -> str | None:
    """A short hash of the user's files that trained a run, from its `run.json`.

    A run that was resumed after an edit has several, as in `3fa2c1d0 then 9b0e7741`. None means
    that the run uses no file of the user's, or is older than the record of them.
    """
    texts = [json.dumps(files, sort_keys=True) for files in user_code.history(record) if files]
    return " then ".join(hashlib.sha256(text.encode()).hexdigest()[:8] for text in texts) or None


def names(runs: Sequence[Versioned]) -> list[str]:
    """Each run's variant, as `NAME (code HASH)` where that variant's runs differ in their code.

    Only runs on one task are compared, since each task may have files of its own. A run that has
    not started goes with the version of the last run that has.
    """
    known: dict[str, str] = {}
    on_task: dict[Key, list[str]] = {}
    for run in runs:
        if run.code is not None:
            known[run.variant] = run.code
            on_task.setdefault((run.variant, run.task), []).append(run.code)
    split = [variant for (variant, _), versions in on_task.items() if len(set(versions)) > 1]
    if split:
        log.warning(
            "your files were edited between the runs of %s, so each version is shown as a variant "
            "of its own. Each run has a copy in its code/ folder. To count them as one, give "
            "--pool-code to `hrl status` or `hrl report`.",
            _listed(split),
        )
    found, unknown = [], []
    for run in runs:
        name, started = run.variant, run.state not in ("waiting", "missing")
        if name in split:
            last = on_task.get((name, run.task), [known[name]])[-1]
            name += f" (code {run.code or ('unknown' if started else last)})"
        elif (name, run.task) in on_task and run.code is None and run.state == "done":
            unknown.append(name)
        found.append(name)
    if unknown:
        log.warning(
            "some runs of %s have no record of your files, so hrl cannot tell whether they used "
            "the same code as the others. They are counted together.",
            _listed(unknown),
        )
    return found


def warn_of_edits(earlier: Iterable[tuple[Key, Mapping]], configs: Mapping[Key, RunConfig]) -> None:
    """Say which files differ from those that trained a sweep's earlier runs.

    Args:
        earlier: The variant and task, and the `run.json`, of each run that has started.
        configs: The config of each variant and task of this launch.
    """
    now = {key: user_code.hashes(config) for key, config in configs.items()}
    counts = Counter(
        user_code.edits(last, now[key])
        for key, record in earlier
        if key in now and (last := user_code.history(record)[-1]) is not None
    )
    for edits, count in counts.items():
        if edits:
            log.warning(
                "your code has changed since %d run(s) of this sweep were trained: %s. Finished "
                "runs are not trained again, and are reported apart from runs of the new code. To "
                "train all with the new code, choose another --out.",
                count, edits,
            )  # fmt: skip


def _listed(variants: list[str]) -> str:
    first, *others = dict.fromkeys(variants)
    return f"{first!r}" + f" and {len(others)} more variant(s)" * bool(others)

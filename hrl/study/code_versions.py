"""Keeping apart the runs of a variant that different versions of the user's code trained."""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from hrl.run import user_code

log = logging.getLogger("hrl")


def version_of(record: Mapping[str, Any]) -> str | None:
    """Return a short hash of the user's files that trained a run, or None if there are none.

    A run that was resumed after an edit has several, as in `3fa2c1d0 then 9b0e7741`.
    """
    texts = [json.dumps(files, sort_keys=True) for files in user_code.history(record) if files]
    return " then ".join(hashlib.sha256(text.encode()).hexdigest()[:8] for text in texts) or None


def variant_names(runs: Sequence[Any]) -> list[str]:
    """Name each `RunStatus` or `Curve`, as `NAME (code HASH)` if its variant has several versions.

    Only runs on the same task are compared, since each task may have files of its own. A run that
    has not started gets the version of the last run that has.
    """
    versions: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for run in (run for run in runs if run.code):
        versions[run.variant, run.task].append(run.code)
    edited = {variant: codes[-1] for (variant, _), codes in versions.items() if len(set(codes)) > 1}
    if edited:
        log.warning(
            "your files were edited between the runs of %r, so each version is shown as a variant "
            "of its own. Each run has a copy in its code/ folder. To count them as one, give "
            "--pool-code to `hrl status` or `hrl report`.",
            next(iter(edited)),
        )
    elif any(x.state == "done" and not x.code and (x.variant, x.task) in versions for x in runs):
        log.warning("some runs have no record of your files. They are counted with the others.")

    def name(run: Any) -> str:
        latest = versions.get((run.variant, run.task), [edited[run.variant]])[-1]
        code = run.code or (latest if run.state in ("waiting", "missing") else "unknown")
        return f"{run.variant} (code {code})"

    return [name(run) if run.variant in edited else run.variant for run in runs]

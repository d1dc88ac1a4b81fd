"""Reading the state and progress of runs from their folders."""

import contextlib
import platform
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hrl.core import code
from hrl.core.errors import InputError
from hrl.core.secrets import mask
from hrl.store import files
from hrl.store.folder import Row, RunFolder, is_evaluation
from hrl.study import code_versions, settings
from hrl.study.folder import FINALISTS, SEARCH_FILE, Member, SweepFolder

HEARTBEAT_TIMEOUT = 600.0
"""A run on another machine counts as stopped after this many seconds without a write."""
MAX_DEPTH, RECENT_ROWS = 4, 20
UNUSED = ("agent", "wandb")
"""The parts of a config that are slow to parse, and that a status does not need."""


@dataclass(frozen=True)
class RunStatus:
    """The state and progress of one run."""

    variant: str
    seed: int
    path: Path
    """The run folder."""
    state: str
    """`waiting`, `running`, `stopped`, `failed` or `done`. In a search, also `pruned`."""
    cause: str | None
    """Why the run failed or stopped."""
    step: int
    steps: int | None
    """The run's budget of steps."""
    scores: dict[str, float]
    """The scores of the latest evaluation, such as `success` and `return`."""
    seconds_left: float | None
    """The time left for a running run, estimated from its recent speed."""
    code: str | None = None
    """A short hash of the user's files that trained the run, if it uses any."""
    task: str | None = None
    """The name of the run's task in the suite, or else the env that it is scored in."""
    data_note: str | None = None
    """A note on the dataset, if that could be mistaken for a benchmark's published file."""


def status(folder: str | Path, *, pool_code: bool = False) -> list[RunStatus]:
    """Return the status of each run in a folder.

    Args:
        folder: A sweep folder, a run folder, or any folder with runs under it.
        pool_code: Keep one name for a variant whose runs were trained with different versions of
            your files. By default each version is named apart, as `NAME (code HASH)`.
    """
    runs = [status_of(member) for member in find_runs(folder)]
    names = [run.variant for run in runs] if pool_code else code_versions.variant_names(runs)
    return [replace(run, variant=name) for run, name in zip(runs, names, strict=True)]


def find_runs(folder: str | Path) -> list[Member]:
    path = Path(folder).expanduser()
    if not (members := list(_find_under(path, 0)) if path.is_dir() else []):
        raise InputError(f"there is no run or sweep in {folder}. Name the folder given to --out.")
    return members


def status_of(member: Member) -> RunStatus:
    return read_run(member)[0]


def read_run(member: Member) -> tuple[RunStatus, RunFolder, list[Row]]:
    """Return a run's status, its folder, and the rows of its `metrics.jsonl`."""
    folder, rows = RunFolder(member.path), list[Row]()
    try:
        if folder.record_file.exists():
            folder = RunFolder.open(member.path)
            rows = folder.rows()
        state, cause = _state(member, folder)
    except InputError as error:
        state, cause = "failed", str(error)
    own = settings.read(folder.config_file, folder.record.get("format", 1), UNUSED)
    planned = settings.read(member.config_file, skip=UNUSED) if member.in_sweep else own
    step, steps = folder.record.get("step", 0), _count(planned, "steps")
    if state == "done" and member.in_sweep and step < (steps or 0):  # it is being extended
        state, cause = "failed" if member.error() else "waiting", member.error()
    latest = next((row for row in reversed(rows) if is_evaluation(row)), {})
    env = settings.value_at(own or planned, "eval.env") or (own or planned).get("env")
    run = RunStatus(
        member.variant, member.seed, member.path, state, mask(cause), step, steps,
        scores={key[5:]: value for key, value in latest.items() if key.startswith("eval/")},
        seconds_left=_seconds_left(rows, steps) if state == "running" else None,
        code=code_versions.version_of(folder.record),
        task=member.task or (str(code.identity(env)) if env else None),
        data_note=mask(str(folder.record.get("data_note") or "")) or None,
    )  # fmt: skip
    return run, folder, rows


def _count(config: dict[str, Any], key: str) -> int | None:
    return value if isinstance(value := config.get(key), int) else None


def _state(member: Member, folder: RunFolder) -> tuple[str, str | None]:
    state = folder.record.get("status", "waiting")
    if state == "running":
        # File locks do not reach across every shared file system.
        elsewhere = folder.record.get("host") != platform.node()
        quiet_for = time.time() - folder.record_file.stat().st_mtime
        if files.has_writer(folder.path) or (
            elsewhere and quiet_for < HEARTBEAT_TIMEOUT and not member.error()
        ):
            return state, None
    if member.in_sweep and member.pruned_file.exists():
        return "pruned", None
    if state != "done" and (error := member.error()):
        return "failed", error
    if state == "running":
        return "stopped", "its process is gone"
    return state, folder.record.get("error")


def _seconds_left(rows: list[Row], steps: int | None) -> float | None:
    recent = [{"step": 0, "time": 0.0}, *rows][-RECENT_ROWS:]
    made, took = (recent[-1][key] - recent[0][key] for key in ("step", "time"))
    return max(steps - recent[-1]["step"], 0) * took / made if steps and made > 0 else None


def _find_under(path: Path, depth: int) -> Iterator[Member]:
    if (path / "sweep.json").is_file():
        yield from SweepFolder(path).members()
        if (path / SEARCH_FILE).is_file():
            yield from SweepFolder(path / FINALISTS).members()
    elif (path / "run.json").is_file():
        yield _loose_run(path)
    elif depth < MAX_DEPTH:
        with contextlib.suppress(PermissionError):
            for child in sorted(path.iterdir()):
                if child.is_dir() and not child.name.startswith("."):
                    yield from _find_under(child, depth + 1)


def _loose_run(path: Path) -> Member:
    """Describe a run outside a sweep. The folders `NAME-s1` and `NAME-s2` are one variant."""
    seed, whole = _count(settings.read(path / "config.yaml", skip=UNUSED), "seed"), path.resolve()
    name = re.sub(rf"(^|[-_])(s|seed[-_]?){seed or 0}$", "", whole.name) or whole.parent.name
    return Member(name, seed or 0, path, in_sweep=False)

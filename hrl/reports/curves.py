"""Loading the curves of a report, from run folders or from a CSV file."""

import csv
import io
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hrl.core import yaml_io
from hrl.core.errors import InputError
from hrl.core.secrets import mask
from hrl.core.spaces import Array
from hrl.reports import csv_files, varied
from hrl.store.folder import Row
from hrl.study import code_versions, settings
from hrl.study.status import find_runs, read_run
from hrl.study.suites import Suite

AXES = {"step": "steps", "time": "seconds"}
"""The two columns that are not metrics, with their labels."""


@dataclass
class Curve:
    """What one seed of one variant logged on one task."""

    variant: str
    seed: int
    state: str = "done"
    cause: str | None = None
    code: str | None = None
    """The version of the user's files, as in `RunStatus`."""
    video: Path | None = None
    task: str | None = None
    data_note: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    """The run's config with secrets masked. It is empty for a curve from a CSV file."""
    wandb: dict[str, Any] = field(default_factory=dict)
    """Where the run was logged: its W&B `project`, `entity` and `group`."""
    suite: Suite | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    """The settings that differ between the report's runs. All curves have the same keys."""
    columns: dict[str, Array] = field(default_factory=dict)
    """`step`, `time` and each metric, all (rows,), with NaN where a row has no value."""

    def fill(self, rows: Sequence[Row]) -> None:
        """Replace `columns` with the numbers in `rows`."""
        self.columns = {}
        for index, row in enumerate(rows):
            for key, value in row.items():
                if key not in self.columns:
                    self.columns[key] = np.full(len(rows), np.nan)
                if isinstance(value, int | float):
                    self.columns[key][index] = value

    def series(self, metric: str, axis: str = "step") -> tuple[Array, Array]:
        """Return the `axis` and `metric` values of the rows that have `metric`, both (n,)."""
        if metric not in self.columns:
            return np.empty(0), np.empty(0)
        logged = ~np.isnan(self.columns[metric])
        return self.columns[axis][logged], self.columns[metric][logged]

    @property
    def last_step(self) -> int:
        return int(self.series("step")[1].max(initial=0))


def load_curves(
    sources: Sequence[str | Path], pool_code: bool, suite: Suite | None = None
) -> dict[str, list[Curve]]:
    """Return the curves of each variant, on all tasks. `suite` replaces the suites of the sweeps.

    Where two sources hold the same seed of a variant on one task, each gets its source in front of
    its name. Runs of different code get different names, unless `pool_code` is set.
    """
    paths = {Path(x).expanduser().resolve(): str(x) for x in sources}
    found = {
        given: _from_csv(path) if path.is_file() else _from_folder(given)
        for path, given in paths.items()
    }
    all_curves = list(itertools.chain(*found.values()))
    _assign_tasks(all_curves)
    _assign_suites(all_curves, suite)
    _assign_settings(all_curves)
    if len({curve.task for curve in all_curves}) > 1:
        for path, given in paths.items():
            _drop_tasks_from_names(found[given], path.stem)
    _rename_clashes(found)
    names = (
        [curve.variant for curve in all_curves]
        if pool_code
        else code_versions.variant_names(all_curves)
    )
    variants: dict[str, list[Curve]] = {}
    longest = Counter[tuple[str, str | None]]()
    for curve, name in zip(all_curves, names, strict=True):
        curve.variant = name
        variants.setdefault(name, []).append(curve)
        longest[name, curve.task] = max(longest[name, curve.task], curve.last_step)
    for curve in all_curves:
        end = longest[curve.variant, curve.task]
        if curve.state == "done" and curve.last_step < 0.99 * end:
            curve.state, curve.cause = "short", f"it ended before step {end:,}"
    return variants


def _assign_tasks(curves: list[Curve]) -> None:
    """Put each curve that names no task on the report's only task, or else on `unknown task`."""
    tasks = {curve.task for curve in curves} - {None}
    for curve in curves:
        if curve.task is None and tasks:
            curve.task = next(iter(tasks)) if len(tasks) == 1 else "unknown task"


def _assign_suites(curves: list[Curve], chosen: Suite | None) -> None:
    """Give every curve the suite that has its task, if any has."""
    if chosen and not any(curve.task in chosen.tasks for curve in curves):
        raise InputError(
            f"no run is on a task of the suite {chosen.name}. Those are: {', '.join(chosen.tasks)}."
        )
    owners: dict[str | None, Suite] = {}
    for curve in curves:
        if (suite := curve.suite) and (task := suite.tasks.get(str(curve.task))):
            first = owners.setdefault(curve.task, suite)
            if first.tasks[str(curve.task)].env != task.env:
                raise InputError(
                    f"the task {curve.task!r} is one env in the suite {first.name}, and another "
                    f"in {suite.name}. Report on them apart."
                )
    for curve in curves:
        curve.suite = chosen if chosen and curve.task in chosen.tasks else owners.get(curve.task)


def _assign_settings(curves: list[Curve]) -> None:
    """Give all curves the settings that vary, from their configs or from a CSV file's columns."""
    in_csv = list({key: None for curve in curves for key in curve.settings})
    runs = [curve for curve in curves if curve.config]
    of_runs = varied.varied_settings([curve.config for curve in runs], in_csv)
    for curve, own in zip(runs, of_runs, strict=True):
        curve.settings = own
    keys = {key: None for curve in curves for key in curve.settings}
    known = [curve.settings for curve in curves if curve.settings]
    kept = [key for key in keys if len({own.get(key, varied.ABSENT) for own in known}) > 1]
    for curve in curves:
        curve.settings = {key: curve.settings.get(key, varied.ABSENT) for key in kept}


def _drop_tasks_from_names(curves: list[Curve], source: str) -> None:
    """Rename `her-FetchPush-v4` and `her env=FetchPush-v4` to `her`, unless runs then clash."""

    def method(curve: Curve) -> str:
        env = re.escape(re.split("[:/]", str(curve.task))[-1])
        pattern = rf"(^| )(eval\.)?env=(\S*[:/])?{env}(?= |$)|(^|[-_]){env}$"
        return re.sub(pattern, "", curve.variant).strip() or source

    names = [method(curve) for curve in curves]
    if len({(name, x.task, x.seed) for name, x in zip(names, curves, strict=True)}) == len(curves):
        for curve, name in zip(curves, names, strict=True):
            curve.variant = name


def _rename_clashes(found: dict[str, list[Curve]]) -> None:
    counts = Counter((x.variant, x.task, x.seed) for x in itertools.chain(*found.values()))
    clashing = {variant for (variant, *_), count in counts.items() if count > 1}
    seen = set()
    for given, curves in found.items():
        for curve in curves:
            if curve.variant in clashing and len(found) > 1:
                curve.variant = f"{given}: {curve.variant}"
            if (key := (curve.variant, curve.task, curve.seed)) in seen:
                raise InputError(
                    f"{given} holds seed {curve.seed} of {curve.variant!r} twice. Name the "
                    "folders under it one by one."
                )
            seen.add(key)


def _from_folder(folder: str) -> list[Curve]:
    curves = []
    for member in find_runs(folder):
        run, stored, rows = read_run(member)
        state = "missing" if run.state == "waiting" and not run.step else run.state
        config = settings.read(stored.config_file, stored.record.get("format", 1))
        if member.in_sweep and not config:  # the run has not begun
            config = settings.read(member.config_file)
        curve = Curve(
            run.variant, run.seed, state, run.cause, run.code, stored.last_video(), run.task,
            run.data_note, config, suite=member.suite,
        )  # fmt: skip
        curve.wandb = (config.get("wandb") or {}) | stored.record.get("wandb_run", {})
        curve.fill(rows)
        curves.append(curve)
    return curves


def _from_csv(path: Path) -> list[Curve]:
    """Read a CSV file of `variant`, `seed`, `step`, `time`, and metrics with a slash in them.

    It may also have `task`, `data_note`, `state`, `code`, and settings by their dotted keys.
    """
    text = yaml_io.decode(path.read_bytes())
    while text.startswith("#"):
        text = text.partition("\n")[2]
    table = csv.DictReader(io.StringIO(text, newline=""))
    curves: dict[tuple[str, str | None, int], Curve] = {}
    rows: dict[tuple[str, str | None, int], list[Row]] = defaultdict(list)
    try:
        if missing := {"variant", "seed", *AXES} - set(table.fieldnames or ()):
            raise InputError(
                f"{path} is not a table of curves: it lacks the column {min(missing)!r}. Name a "
                "sweep folder, or a comma-separated file like a report's curves.csv."
            )
        keys = [x for x in table.fieldnames or () if varied.is_setting(x)]
        numeric = {x for x in table.fieldnames or () if "/" in x or x in AXES} - set(keys)
        for line in table:
            if None in line:
                raise ValueError("it has more cells than there are columns")
            task, note = (
                csv_files.decode_text(line.get(x) or "") or None for x in ("task", "data_note")
            )
            variant, seed = csv_files.decode_text(line["variant"]), int(line["seed"])
            key = variant, task, seed
            state, code = line.get("state") or "done", line.get("code") or None
            if key not in curves:
                curves[key] = Curve(variant, seed, state, code=code, task=task, data_note=note)
                curves[key].settings = mask({x: csv_files.decode(line[x] or "") for x in keys})
            numbers = {k: float(x) for k, x in line.items() if x and k in numeric}
            if "step" in numbers:
                rows[key].append(
                    {"time": 0.0} | {k: x for k, x in numbers.items() if math.isfinite(x)}
                )
    except InputError:
        raise
    except (TypeError, ValueError, AttributeError, csv.Error) as error:
        raise InputError(f"{path}, line {table.line_num} of its table: {error}.") from None
    for key, curve in curves.items():
        curve.fill(sorted(rows[key], key=lambda row: row["step"]))
    return list(curves.values())

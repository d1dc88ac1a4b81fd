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
from hrl.core.spaces import Array
from hrl.reports import varied
from hrl.reports.cells import number_or_text, unguarded
from hrl.store.folder import Row, RunFolder
from hrl.study import versions
from hrl.study.status import find_runs, read_run
from hrl.study.suites import Suite

NOT_METRICS = ("step", "time")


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
    config: Path | None = None
    """The run's own, or the one that its sweep has planned if it has not begun."""
    suite: Suite | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    """Those that differ between the runs of the report, by dotted key. All curves have the same."""
    columns: dict[str, Array] = field(default_factory=dict)
    """`step`, `time` and each metric, all (rows,), with NaN where a row has no value."""

    def fill(self, rows: Sequence[Row]) -> None:
        """Keep the numbers in `rows`."""
        self.columns = {}
        for index, row in enumerate(rows):
            for key, value in row.items():
                if key not in self.columns:
                    self.columns[key] = np.full(len(rows), np.nan)
                if isinstance(value, int | float):
                    self.columns[key][index] = value

    def series(self, metric: str, axis: str = "step") -> tuple[Array, Array]:
        """The `axis` and the value of each row that has `metric`, both (values,)."""
        if metric not in self.columns:
            return np.empty(0), np.empty(0)
        logged = ~np.isnan(self.columns[metric])
        return self.columns[axis][logged], self.columns[metric][logged]

    @property
    def last_step(self) -> int:
        return int(self.series("step")[1].max(initial=0))


def load(
    sources: Sequence[str | Path], pool_code: bool, suite: Suite | None = None
) -> dict[str, list[Curve]]:
    """The curves of each variant, on all tasks. `suite` stands in for those of the sweeps.

    Where two sources hold the same seed of a variant on one task, each gets its source in front of
    its name. Runs of different code get different names, unless `pool_code` is set.
    """
    paths = {Path(x).expanduser().resolve(): str(x) for x in sources}
    found = {
        given: _from_table(path) if path.is_file() else _from_folder(given)
        for path, given in paths.items()
    }
    every = list(itertools.chain(*found.values()))
    _settle_tasks(every)
    _settle_suites(every, suite)
    _settle_settings(every)
    if len({curve.task for curve in every}) > 1:
        for path, given in paths.items():
            _drop_tasks_from_names(found[given], path.stem)
    _keep_apart(found)
    names = [curve.variant for curve in every] if pool_code else versions.names(every)
    variants: dict[str, list[Curve]] = {}
    longest = Counter[tuple[str, str | None]]()
    for curve, name in zip(every, names, strict=True):
        curve.variant = name
        variants.setdefault(name, []).append(curve)
        longest[name, curve.task] = max(longest[name, curve.task], curve.last_step)
    for curve in every:
        end = longest[curve.variant, curve.task]
        if curve.state == "done" and curve.last_step < 0.99 * end:
            curve.state, curve.cause = "short", f"it ended before step {end:,}"
    return variants


def _settle_tasks(curves: list[Curve]) -> None:
    """A curve that names no task is on the report's only one, or else on one apart."""
    tasks = {curve.task for curve in curves} - {None}
    for curve in curves:
        if curve.task is None and tasks:
            curve.task = next(iter(tasks)) if len(tasks) == 1 else "unknown task"


def _settle_suites(curves: list[Curve], chosen: Suite | None) -> None:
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


def _settle_settings(curves: list[Curve]) -> None:
    """Curves from a table bring their settings. Those of runs are read from their configs."""
    tabled = list({key: None for curve in curves for key in curve.settings})
    runs = [(curve, curve.config) for curve in curves if curve.config]
    for (curve, _), own in zip(runs, varied.read([x for _, x in runs], tabled), strict=True):
        curve.settings = own
    keys = {key: None for curve in curves for key in curve.settings}
    known = [curve.settings for curve in curves if curve.settings]
    kept = [key for key in keys if len({own.get(key, varied.ABSENT) for own in known}) > 1]
    for curve in curves:
        curve.settings = {key: curve.settings.get(key, varied.ABSENT) for key in kept}


def _drop_tasks_from_names(curves: list[Curve], source: str) -> None:
    """`her-FetchPush-v4` and `her env=FetchPush-v4` become `her`, unless two runs then clash."""

    def method(curve: Curve) -> str:
        env = re.escape(re.split("[:/]", str(curve.task))[-1])
        pattern = rf"(^| )(eval\.)?env=(\S*[:/])?{env}(?= |$)|(^|[-_]){env}$"
        return re.sub(pattern, "", curve.variant).strip() or source

    names = [method(curve) for curve in curves]
    if len({(name, x.task, x.seed) for name, x in zip(names, curves, strict=True)}) == len(curves):
        for curve, name in zip(curves, names, strict=True):
            curve.variant = name


def _keep_apart(found: dict[str, list[Curve]]) -> None:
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
        run, rows = read_run(member)
        state = "missing" if run.state == "waiting" and not run.step else run.state
        stored = RunFolder(member.path)
        curve = Curve(run.variant, run.seed, state, run.cause, run.code, stored.last_video())
        curve.task, curve.data_note = run.task, run.data_note
        curve.config, curve.suite = stored.config_file, member.suite
        if member.in_sweep and not stored.config_file.exists():
            curve.config = member.config_file
        curve.fill(rows)
        curves.append(curve)
    return curves


def _from_table(path: Path) -> list[Curve]:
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
        if missing := {"variant", "seed", *NOT_METRICS} - set(table.fieldnames or ()):
            raise InputError(
                f"{path} is no table of curves: it lacks the column {min(missing)!r}. Name a "
                "sweep folder, or a comma-separated file like a report's curves.csv."
            )
        keys = [x for x in table.fieldnames or () if varied.is_setting(x)]
        numeric = {x for x in table.fieldnames or () if "/" in x or x in NOT_METRICS} - set(keys)
        for line in table:
            if None in line:
                raise ValueError("it has more cells than there are columns")
            task, note = (unguarded(line.get(x) or "") or None for x in ("task", "data_note"))
            variant, seed = unguarded(line["variant"]), int(line["seed"])
            key = variant, task, seed
            state, code = line.get("state") or "done", line.get("code") or None
            if key not in curves:
                curves[key] = Curve(variant, seed, state, code=code, task=task, data_note=note)
                curves[key].settings = {x: number_or_text(line[x] or "") for x in keys}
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

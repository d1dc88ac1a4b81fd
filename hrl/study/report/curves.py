"""Loading the curves of a report, from run folders or from a CSV file."""

import csv
import io
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hrl.core import yaml_io
from hrl.core.errors import InputError
from hrl.core.spaces import Array
from hrl.run.storage.folder import Row, RunFolder
from hrl.study import versions
from hrl.study.report.cells import unguarded
from hrl.study.status import find_runs, read_run

NOT_METRICS = ("step", "time")


@dataclass
class Curve:
    """What one seed of one variant logged."""

    variant: str
    seed: int
    state: str = "done"
    cause: str | None = None
    code: str | None = None
    """The version of the user's files, as in `RunStatus`."""
    video: Path | None = None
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


def load(sources: Sequence[str | Path], pool_code: bool) -> dict[str, list[Curve]]:
    """The curves of each variant.

    Where two sources hold the same seed of a variant, each gets its source in front of its name.
    Runs of different code get different names, unless `pool_code` is set.
    """
    paths = {Path(x).expanduser().resolve(): str(x) for x in sources}
    found = [
        (given, curve)
        for path, given in paths.items()
        for curve in (_from_table(path) if path.is_file() else _from_folder(given))
    ]
    counts = Counter((curve.variant, curve.seed) for _, curve in found)
    clashing = {variant for (variant, _), count in counts.items() if count > 1}
    seen = set()
    for given, curve in found:
        if curve.variant in clashing and len(paths) > 1:
            curve.variant = f"{given}: {curve.variant}"
        if (curve.variant, curve.seed) in seen:
            raise InputError(
                f"{given} holds seed {curve.seed} of {curve.variant!r} twice. Name the folders "
                "under it one by one."
            )
        seen.add((curve.variant, curve.seed))
    every = [curve for _, curve in found]
    names = [curve.variant for curve in every] if pool_code else versions.names(every)
    variants: dict[str, list[Curve]] = {}
    for curve, name in zip(every, names, strict=True):
        curve.variant = name
        variants.setdefault(name, []).append(curve)
    for curves in variants.values():
        longest = max(curve.last_step for curve in curves)
        for curve in curves:
            if curve.state == "done" and curve.last_step < 0.99 * longest:
                curve.state, curve.cause = "short", f"it ended before step {longest:,}"
    return variants


def _from_folder(folder: str) -> list[Curve]:
    curves = []
    for member in find_runs(folder):
        run, rows = read_run(member)
        state = "missing" if run.state == "waiting" and not run.step else run.state
        video = RunFolder(member.path).last_video()
        curves.append(Curve(run.variant, run.seed, state, run.cause, run.code, video))
        curves[-1].fill(rows)
    return curves


def _from_table(path: Path) -> list[Curve]:
    """Read a CSV file of `variant`, `seed`, `step`, `time`, and metrics with a slash in them."""
    text = yaml_io.decode(path.read_bytes())
    while text.startswith("#"):
        text = text.partition("\n")[2]
    table = csv.DictReader(io.StringIO(text, newline=""))
    curves: dict[tuple[str, int], Curve] = {}
    rows: dict[tuple[str, int], list[Row]] = defaultdict(list)
    try:
        if missing := {"variant", "seed", *NOT_METRICS} - set(table.fieldnames or ()):
            raise InputError(
                f"{path} is no table of curves: it lacks the column {min(missing)!r}. Name a "
                "sweep folder, or a comma-separated file like a report's curves.csv."
            )
        for line in table:
            key = unguarded(line["variant"]), int(line["seed"])
            state, code = line.get("state") or "done", line.get("code") or None
            curves.setdefault(key, Curve(*key, state, code=code))
            numbers = {k: float(x) for k, x in line.items() if x and ("/" in k or k in NOT_METRICS)}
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

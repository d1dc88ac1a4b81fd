"""The rows that a report is made of: from run folders, or from a table of curves."""

import csv
import io
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hrl.core import yaml_io
from hrl.core.errors import InputError
from hrl.core.spaces import Array
from hrl.run.storage.folder import Row, RunFolder
from hrl.study.report.cells import unguarded
from hrl.study.status import find_runs, status_of

NOT_METRICS = ("step", "time")


@dataclass
class Curve:
    """One seed of one variant."""

    variant: str
    seed: int
    state: str = "done"
    cause: str | None = None
    rows: list[Row] = field(default_factory=list)
    video: Path | None = None

    def series(self, metric: str, axis: str = "step") -> tuple[Array, Array]:
        pairs = [(row[axis], row[metric]) for row in self.rows if row.get(metric) is not None]
        x, y = np.array(pairs, float).reshape(-1, 2).T
        return x, y

    @property
    def last_step(self) -> int:
        return int(max((row["step"] for row in self.rows), default=0))


def load(sources: Sequence[str | Path]) -> dict[str, list[Curve]]:
    """By variant. Where two sources hold the same seed of one name, each gets its path in front."""
    paths = {Path(x).expanduser().resolve(): str(x) for x in sources}
    found = {
        given: _from_table(path) if path.is_file() else _from_folder(given)
        for path, given in paths.items()
    }
    counts = Counter((x.variant, x.seed) for curves in found.values() for x in curves)
    clashing = {variant for (variant, _), count in counts.items() if count > 1}
    variants: dict[str, list[Curve]] = {}
    for given, curves in found.items():
        for curve in curves:
            if curve.variant in clashing and len(found) > 1:
                curve.variant = f"{given}: {curve.variant}"
            if any(curve.seed == other.seed for other in variants.get(curve.variant, ())):
                raise InputError(
                    f"{given} holds seed {curve.seed} of {curve.variant!r} twice. Name the folders "
                    "under it one by one."
                )
            variants.setdefault(curve.variant, []).append(curve)
    for curves in variants.values():
        longest = max(curve.last_step for curve in curves)
        for curve in curves:
            if curve.state == "done" and curve.last_step < 0.99 * longest:
                curve.state, curve.cause = "short", f"it ended before step {longest:,}"
    return variants


def _from_folder(folder: str) -> list[Curve]:
    curves = []
    for member in find_runs(folder):
        found, run = status_of(member), RunFolder(member.path)
        state = "missing" if found.state == "waiting" and not found.step else found.state
        curves.append(curve := Curve(found.variant, found.seed, state, found.cause))
        curve.video = run.last_video()
        try:
            curve.rows = run.rows()
        except InputError as error:
            curve.state, curve.cause = "failed", str(error)
    return curves


def _from_table(path: Path) -> list[Curve]:
    """Columns `variant`, `seed`, `step`, `time`, and metrics, whose names have a slash."""
    text = yaml_io.decode(path.read_bytes())
    while text.startswith("#"):
        text = text.partition("\n")[2]
    table = csv.DictReader(io.StringIO(text, newline=""))
    curves: dict[tuple[str, int], Curve] = {}
    try:
        if missing := {"variant", "seed", *NOT_METRICS} - set(table.fieldnames or ()):
            raise InputError(
                f"{path} is no table of curves: it lacks the column {min(missing)!r}. Name a "
                "sweep folder, or a comma-separated file like a report's curves.csv."
            )
        for line in table:
            key = unguarded(line["variant"]), int(line["seed"])
            curve = curves.setdefault(key, Curve(*key, line.get("state") or "done"))
            numbers = {k: float(x) for k, x in line.items() if x and ("/" in k or k in NOT_METRICS)}
            if "step" in numbers:
                curve.rows.append(
                    {"time": 0.0} | {k: x for k, x in numbers.items() if math.isfinite(x)}
                )
    except InputError:
        raise
    except (TypeError, ValueError, AttributeError, csv.Error) as error:
        raise InputError(f"{path}, line {table.line_num} of its table: {error}.") from None
    for curve in curves.values():
        curve.rows.sort(key=lambda row: row["step"])
    return list(curves.values())

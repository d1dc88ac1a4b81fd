"""Runs the variants of an experiment over seeds, and records their curves."""

import argparse
import csv
import json
import math
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import hrl
from hrl.store.record import git_commit, versions
from hrl.tools.datasets.make import make

EXAMPLES = Path(__file__).parents[1] / "examples"
SEEDS = (1, 2, 3)
"""The seeds of published figures. Settings are tuned on seeds from 100 up."""
WINDOW = 3
KEEP = "keep the runs that are recorded, and train only the others"
QUICK = {"steps": 20, "eval.every": 20, "eval.episodes": 1, "eval.max_steps": 5, "num_envs": 2}
RETURN, SUCCESS = {"eval/return": "return"}, {"eval/success": "success"}
LAST_STEP, ANY_STEP = {"eval/success": "success on the last step"}, {"eval/success_any": "success"}
Row = dict[str, Any]
Runs = dict[tuple[str, int], hrl.Result]


@dataclass(frozen=True)
class Variant:
    """One agent on one env. `source`, `env`, `steps` and `overrides` go to `hrl.train`."""

    name: str
    source: Any
    env: str
    steps: int
    overrides: Mapping[str, Any] = field(default_factory=dict)
    seeds: Sequence[int] = SEEDS
    below: "Variant | None" = None
    """A run to train first, whose lowest level this one loads. Its steps are counted too."""
    dataset: "Recording | Made | None" = None


def presets(names: str, env: str, steps: int, **settings: Any) -> list[Variant]:
    """A variant for each preset, named after it. `names` are separated by spaces."""
    return [Variant(name, name, env, steps, **settings) for name in names.split()]


@dataclass(frozen=True)
class Recording:
    """A dataset that all seeds share. Each part holds arguments of `hrl.collect`."""

    name: str
    env: str
    parts: Sequence[Mapping[str, Any]]
    quick_steps: int = 30
    """The steps of each part in a quick check."""

    def path(self, folder: Path, quick: bool) -> Path:
        path = folder / "data" / self.name
        if not path.exists():
            brief = {"episodes": 4, "steps": self.quick_steps} if quick else {}
            with tempfile.TemporaryDirectory() as scratch:
                parts = [
                    hrl.collect(env=self.env, out=f"{scratch}/{n}.h5", seed=n, **{**part, **brief})
                    for n, part in enumerate(self.parts)
                ]
                hrl.save_dataset(parts, path)
        return path


@dataclass(frozen=True)
class Made:
    """One of OGBench's datasets, as `hrl data make` gives it. All experiments share the file."""

    name: str
    episodes: int | None = None
    """The number of episodes. By default, as many as the recipe has."""

    def path(self, folder: Path, quick: bool) -> Path:
        stem = f"{self.name}-{self.episodes}" if self.episodes else self.name
        path = folder.parent / f"{'quick-' * quick}ogbench-data" / f"{stem}.npz"
        if not path.exists():
            make(self.name, 1 if quick else self.episodes, out=path)
        return path


@dataclass(frozen=True)
class Experiment:
    """Variants that are trained and compared.

    Every run trains to the end of its budget. It reaches the target when three evaluations in a row
    average it in every metric, and its last is at most 0.1 lower, or a tenth lower for a return.
    """

    name: str
    title: str
    metrics: Mapping[str, str]
    """Each key in `metrics.jsonl`, and its label."""
    target: float
    variants: Sequence[Variant]
    every: int
    """Steps between evaluations."""
    episodes: int = 50
    """The episodes in each evaluation."""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """Overrides for every variant. A variant's own ones win."""
    also: Mapping[str, str] = field(default_factory=dict)
    """Metrics that are recorded and drawn, but have no target."""
    seeded: str | None = None
    """A config key that gets the run's seed as well."""
    details: Callable[[str, hrl.Result], Row] | None = None
    """Measures more of a finished run, given its variant's name."""
    means: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Metrics that are each the mean of some others."""

    def reached_at(self, rows: list[Row]) -> float:
        if (
            min(rows[-1][x] for x in self.metrics)
            < self.target - max(1, abs(self.target)) / 10 - 1e-9
        ):
            return math.inf
        for end in range(WINDOW, len(rows) + 1):
            if min(_mean(rows[:end], metric) for metric in self.metrics) >= self.target - 1e-9:
                return rows[end - 1]["step"]
        return math.inf

    def main(self, argv: Sequence[str], results: Path) -> None:
        parser = parser_for(f"experiments {self.name}", self.title)
        parser.add_argument(
            "--only", nargs=2, metavar=("VARIANT", "SEED"), help="train one run, and record nothing"
        )
        parser.add_argument("--keep", action="store_true", help=KEEP)
        args = parser.parse_args(argv)
        folder = args.runs / (f"quick-{self.name}" if args.quick else self.name)
        runs: Runs = {}
        if args.only:
            variants = {variant.name: variant for variant in self.variants}
            if args.only[0] not in variants or not args.only[1].isdecimal():
                parser.error(f"--only needs one of {', '.join(variants)}, and a seed")
            self.train(variants[args.only[0]], int(args.only[1]), folder, args.quick, runs)
            return
        tables = [f"{self.name}.csv", f"{self.name}_summary.csv"]
        curves, summary = (read_table(results / x) if args.keep else [] for x in tables)
        notes = notes_of(results / tables[0]) if args.keep else []
        runs = self.train_all(folder, args.quick, kept=summary)
        out = folder if args.quick else results
        curves, summary = [*curves, *self.curves(runs)], [*summary, *self._summary(runs)]
        write_table(out / tables[0], curves, sorted({*notes, *_versions(runs)}))
        write_table(out / tables[1], summary)
        page = hrl.report(
            out / f"{self.name}.csv",
            folder / "report",
            metrics={**self.metrics, **self.also},
            threshold=dict.fromkeys(self.metrics, self.target),
            title=self.title,
        )
        shutil.copy(page.with_name("curves-steps.png"), out / f"{self.name}.png")
        print((out / f"{self.name}_summary.csv").read_text(), end="")

    def train_all(self, folder: Path, quick: bool, kept: Sequence[Row] = ()) -> Runs:
        """Train every variant on each of its seeds, except the runs that have a row in `kept`."""
        runs, done = Runs(), {(row["variant"], int(row["seed"])) for row in kept}
        for variant in self.variants:
            for seed in variant.seeds[: 1 if quick else None]:
                if (variant.name, seed) not in done:
                    self.train(variant, seed, folder, quick, runs)
        return runs

    def settings(self, variant: Variant, seed: int) -> Row:
        """The overrides of one run, apart from its dataset and a level that it loads."""
        scoring = {"eval.every": self.every, "eval.episodes": self.episodes, "video.every": 0}
        seeded = {} if self.seeded is None else {self.seeded: seed}
        return {**scoring, **self.overrides, **variant.overrides, **seeded}

    def train(self, variant: Variant, seed: int, folder: Path, quick: bool, runs: Runs) -> None:
        """Adds the run to `runs`, after the one that it builds on."""
        overrides = self.settings(variant, seed)
        if variant.dataset is not None:
            overrides["dataset"] = str(variant.dataset.path(folder, quick))
        if variant.below is not None:
            self.train(variant.below, seed, folder, quick, runs)
            overrides["agent.below.load"] = str(runs[variant.below.name, seed].path)
        runs[variant.name, seed] = hrl.train(
            variant.source,
            variant.env,
            steps=variant.steps,
            seed=seed,
            out=folder / f"{variant.name}-s{seed}",
            wandb="off",
            overrides=overrides | (QUICK if quick else {}),
        )

    def _evaluations(self, runs: Runs, name: str, seed: int) -> list[Row]:
        """A run's evaluations, with a reused level's steps added. That level's run has none."""
        for variant in self.variants:
            if variant.name == name:
                spent = runs[variant.below.name, seed].step if variant.below else 0
                return [
                    {**row, "step": row["step"] + spent}
                    | {k: statistics.mean(row[x] for x in keys) for k, keys in self.means.items()}
                    for row in runs[name, seed].evaluations
                ]
        return []

    def curves(self, runs: Runs) -> Iterator[Row]:
        for (name, seed), run in runs.items():
            commit, dash, dirty = str(_record(run)["git_commit"]).partition("-")
            which = {"variant": name, "seed": seed, "commit": commit[:10] + dash + dirty}
            for row in self._evaluations(runs, name, seed):
                scores = {metric: row[metric] for metric in (*self.metrics, *self.also)}
                yield {**which, "step": row["step"], "time": round(row["time"]), **scores}

    def _summary(self, runs: Runs) -> Iterator[Row]:
        """Yield a row for each run. A score is the mean of its last three evaluations."""
        for (name, seed), run in runs.items():
            found = {"variant": name, "seed": seed, "seconds": round(run.metrics[-1]["time"])}
            if rows := self._evaluations(runs, name, seed):
                found["steps to target"] = self.reached_at(rows)
                found |= {metric: _mean(rows, metric) for metric in (*self.metrics, *self.also)}
            yield found | (self.details(name, run) if self.details else {})


@dataclass(frozen=True)
class Measurement:
    """An experiment whose result is one table."""

    name: str
    about: str
    measure: Callable[..., Iterator[Row]]
    """Gives the rows, from a folder of its own and whether this is only a quick check."""
    can_keep: bool = False
    """Whether it has `--keep`, with which `measure` also gets the recorded rows."""

    def main(self, argv: Sequence[str], results: Path) -> None:
        parser = parser_for(f"experiments {self.name}", self.about)
        if self.can_keep:
            parser.add_argument("--keep", action="store_true", help=KEEP)
        args = parser.parse_args(argv)
        kept = [read_table(results / f"{self.name}.csv")] if getattr(args, "keep", False) else []
        folder = args.runs / f"{'quick-' * args.quick}{self.name}"
        made_by, rows = f"{git_commit()} {versions()}", []
        for row in self.measure(folder, args.quick, *kept):
            print(row, file=sys.stderr, flush=True)
            rows.append(row)
        table = (folder if args.quick else results) / f"{self.name}.csv"
        write_table(table, rows, [made_by])
        print(table.read_text(), end="")


def parser_for(command: str, about: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m {command}", description=about)
    parser.add_argument("--quick", action="store_true", help="a few steps, as a check")
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="where runs are kept")
    return parser


def read_table(path: Path) -> list[Row]:
    """Read a file that `write_table` wrote. Every value is text."""
    lines = path.read_text().splitlines()
    return list(csv.DictReader(line for line in lines if not line.startswith("# ")))


def notes_of(path: Path) -> list[str]:
    return [line[2:] for line in path.read_text().splitlines() if line.startswith("# ")]


def write_table(path: Path, rows: list[Row], notes: Sequence[str] = ()) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        file.writelines(f"# {note}\n" for note in notes)
        writer = csv.DictWriter(
            file, {key: None for row in rows for key in row}, lineterminator="\n"
        )
        writer.writeheader()
        for row in rows:
            writer.writerow({k: round(x, 3) if isinstance(x, float) else x for k, x in row.items()})


def _record(run: hrl.Result) -> Row:
    return json.loads((run.path / "run.json").read_text())


def _versions(runs: Runs) -> list[str]:
    return sorted({json.dumps(_record(run)["versions"]) for run in runs.values()})


def _mean(rows: list[Row], metric: str) -> float:
    return statistics.mean(row[metric] for row in rows[-WINDOW:])

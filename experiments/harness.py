"""Runs the variants of an experiment over seeds, and records their curves."""

import argparse
import csv
import json
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import hrl
from experiments.plotting import plot_curves

RESULTS = Path(__file__).parent / "results"
SEEDS = (1, 2, 3)
"""For published figures. Settings are tuned on seeds from 100 up."""
WINDOW = 3
QUICK = {"steps": 60, "eval.every": 30, "eval.episodes": 1, "eval.max_steps": 5, "num_envs": 2}
EXAMPLES = Path(__file__).parents[1] / "examples"
Row = dict[str, Any]


@dataclass(frozen=True)
class Variant:
    name: str
    source: Any
    env: str
    steps: int
    overrides: Mapping[str, Any] = field(default_factory=dict)
    seeds: Sequence[int] = SEEDS
    stop_at_target: bool = True
    below: "Variant | None" = None
    """A run to train first, whose lowest level this one loads. Its steps are counted too."""


@dataclass(frozen=True)
class Experiment:
    """A target is reached where three evaluations in a row average it, in every metric."""

    name: str
    title: str
    metrics: Mapping[str, str]
    """Each key in `metrics.jsonl`, and its label."""
    target: float
    variants: Sequence[Variant]
    overrides: Mapping[str, Any]

    def reached_at(self, rows: list[Row]) -> float:
        for end in range(WINDOW, len(rows) + 1):
            if min(_mean(rows[:end], metric) for metric in self.metrics) >= self.target - 1e-9:
                return rows[end - 1]["step"]
        return math.inf

    def main(self, argv: Sequence[str] | None = None) -> None:
        parser = argparse.ArgumentParser(description=self.title)
        parser.add_argument("--quick", action="store_true", help="a few steps, as a check")
        parser.add_argument("--runs", type=Path, default=Path("runs"), help="where runs are kept")
        parser.add_argument(
            "--only", nargs=2, metavar=("VARIANT", "SEED"), help="train one run, and record nothing"
        )
        args = parser.parse_args(argv)
        folder = args.runs / (f"quick-{self.name}" if args.quick else self.name)
        if args.only:
            variants = {variant.name: variant for variant in self.variants}
            if args.only[0] not in variants or not args.only[1].isdecimal():
                parser.error(f"--only needs one of {', '.join(variants)}, and a seed")
            self._train(variants[args.only[0]], int(args.only[1]), folder, args.quick)
            return
        runs = {
            (variant.name, seed): self._train(variant, seed, folder, args.quick)
            for variant in self.variants
            for seed in variant.seeds[: 1 if args.quick else None]
        }
        table = (folder if args.quick else RESULTS) / f"{self.name}.csv"
        self._write(runs, table)
        plot_curves(table, self.title, self.metrics, self.target)
        print("\n".join(self._summary(runs)))

    def _train(self, variant: Variant, seed: int, folder: Path, quick: bool) -> hrl.Result:
        loaded, spent = {}, 0
        if variant.below is not None:
            first = self._train(variant.below, seed, folder, quick)
            loaded, spent = {"agent.below.load": str(first.path)}, first.step
        run = hrl.train(
            variant.source,
            variant.env,
            steps=variant.steps,
            seed=seed,
            out=folder / f"{variant.name}-s{seed}",
            wandb="off",
            overrides={"video.every": 0, **self.overrides, **variant.overrides, **loaded}
            | (QUICK if quick else {}),
            until=lambda rows: variant.stop_at_target and self.reached_at(rows) < math.inf,
        )
        return replace(run, metrics=[{**row, "step": row["step"] + spent} for row in run.metrics])

    def _write(self, runs: dict[tuple[str, int], hrl.Result], table: Path) -> None:
        table.parent.mkdir(exist_ok=True)
        records = [json.loads((run.path / "run.json").read_text()) for run in runs.values()]
        with table.open("w", newline="") as file:
            for versions in sorted({json.dumps(record["versions"]) for record in records}):
                file.write(f"# {versions}\n")
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(["variant", "seed", "commit", "step", "time", *self.metrics])
            for (key, run), record in zip(runs.items(), records, strict=True):
                commit, dash, dirty = str(record["git_commit"]).partition("-")
                for row in run.evaluations:
                    scores = [round(row[metric], 3) for metric in self.metrics]
                    when = [row["step"], round(row["time"])]
                    writer.writerow([*key, commit[:10] + dash + dirty, *when, *scores])

    def _summary(self, runs: dict[tuple[str, int], hrl.Result]) -> Iterator[str]:
        for variant in self.variants:
            curves = [run.evaluations for (name, _), run in runs.items() if name == variant.name]
            steps = [self.reached_at(rows) for rows in curves]
            median = statistics.median(steps)
            yield f"{variant.name}: steps to {self.target}: {steps}, median {median}"
            yield f"  seconds: {[round(rows[-1]['time']) for rows in curves]}"
            for metric in self.metrics:
                last = [round(_mean(rows, metric), 2) for rows in curves]
                yield f"  {metric}, mean of the last {WINDOW}: {last}"


def _mean(rows: list[Row], metric: str) -> float:
    return statistics.mean(row[metric] for row in rows[-WINDOW:])

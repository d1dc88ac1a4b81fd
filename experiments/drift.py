"""Whether today's code still trains as did the commit that recorded each result.

Each variant is trained briefly by both, and the two policies must have the same weights, bit for
bit. It needs a clone with its history.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from safetensors.numpy import load_file

from experiments import RESULTS, ROOT, catalogue, checkout, ogbench, suite
from experiments.harness import Experiment, Measurement, Row, Variant, read_table

ONLINE_STEPS, OFFLINE_UPDATES = 4_000, 400
LONGER = {
    "ant_maze": 20_000, "legged": 8_000, "door_key": 15_000, "medium_maze": 6_000,
    "u_maze": 9_000, "hiro": 6_000, "bandits": 30_000,
}  # fmt: skip
"""Where some level has made no update by then."""
UNSCORED = {"eval.every": 0, "eval.episodes": 1, "eval.num_envs": 1, "eval.max_steps": 5}
TRAIN = """
import experiments.suite.envs, hrl, json, os, sys
assert hrl.__file__.startswith(os.getcwd()), "this is not the checkout's hrl"
for call in json.load(sys.stdin):
    hrl.train(**call, wandb="off", quiet=True)
"""


def recorded() -> Iterator[tuple[Experiment, Variant, str]]:
    """Every variant that learns from scratch, with the commit of its first recorded run."""
    tables = [
        (x, read_table(RESULTS / section / f"{name}.csv"))
        for name, (section, x) in catalogue().items()
        if isinstance(x, Experiment)
    ]
    tables.append((ogbench.RUNS, read_table(RESULTS / "ogbench/ogbench.csv")))
    all_tasks = read_table(RESULTS / "suite/suite.csv")
    for task in suite.TASKS:
        rows = [x for x in all_tasks if x["task"] == task.name]
        tables.append((replace(task.experiment(), name=f"suite-{task.name}"), rows))
    for experiment, rows in tables:
        for variant in experiment.variants:
            commits = [row["commit"] for row in rows if row["variant"] == variant.name]
            if commits and variant.name != suite.FLOOR:
                yield experiment, variant.below or variant, commits[0].removesuffix("-dirty")


def brief(experiment: Experiment, variant: Variant, folder: Path) -> Row:
    """Arguments of `hrl.train`. An example's path is relative, so each commit reads its own."""
    overrides, source = experiment.settings(variant, 1) | UNSCORED, variant.source
    steps = min(variant.steps, LONGER.get(experiment.name, ONLINE_STEPS))
    if variant.dataset is not None:
        overrides["dataset"] = str(variant.dataset.path(folder / experiment.name, quick=True))
        steps = steps if experiment.name == "demonstrations" else OFFLINE_UPDATES
    source = str(source.relative_to(ROOT)) if isinstance(source, Path) else source
    return {"source": source, "env": variant.env, "steps": steps, "overrides": overrides}


def has_changed_since(commit: str) -> bool:
    line = ["git", "diff", "--name-only", commit, "HEAD", "hrl", "examples"]
    return bool(subprocess.check_output(line, cwd=ROOT))


def train(commit: str, calls: dict[str, Row], folder: Path) -> None:
    """By the code of that commit, in a process of its own."""
    todo = [call | {"out": str(folder / commit / name)} for name, call in calls.items()]
    tree = checkout(commit, folder / commit / "tree", ["hrl", "examples", "experiments"])
    line = [sys.executable, "-c", TRAIN]
    subprocess.run(line, input=json.dumps(todo), text=True, cwd=tree, check=True)


def weights(run: Path) -> set[bytes]:
    """Without their names, which differ between versions of the format."""
    return {x.tobytes() for x in load_file(run / "policy/weights.safetensors").values()}


def updates(run: Path) -> int:
    """Of the learner that made fewest. With none, equal weights say nothing about learning."""
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    last = {key: x for row in rows for key, x in row.items()}
    return round(min(x for key, x in last.items() if key.endswith("/updates")))


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    """Of the last commit. A quick check compares only one variant, with itself."""
    folder, cases = folder.resolve(), list(recorded())
    line = ["git", "rev-parse", "--short=10", "HEAD"]
    today = subprocess.check_output(line, cwd=ROOT, text=True).strip()
    if quick:
        cases = [(x, variant, today) for x, variant, _ in cases if x.name == "ppo_cart_pole"]
    else:
        older = set(filter(has_changed_since, {commit for *_, commit in cases}))
        cases = [(x, variant, commit) for x, variant, commit in cases if commit in older]
    for commit in dict.fromkeys(commit for *_, commit in cases):
        calls = {f"{x.name}/{v.name}": brief(x, v, folder) for x, v, c in cases if c == commit}
        for each in {commit, today}:
            train(each, calls, folder)
        for name, call in calls.items():
            then, now = folder / commit / name, folder / today / name
            work = {"steps": call["steps"], "updates": updates(now)}
            same = weights(then) <= weights(now)
            yield {"run": name, "recorded at": commit, **work, "same weights": same}


EXPERIMENTS = [Measurement("drift", __doc__, measure)]

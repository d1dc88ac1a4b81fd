"""Every experiment runs in its quick mode, so that none can rot."""

import csv
import importlib
import math
import re
from pathlib import Path

import pytest

from experiments.harness import RESULTS, Experiment
from tests.support.tools import ROOT

PUBLISHED = (ROOT / "docs/results.md").read_text()
SCRIPTS = sorted(x.stem for x in ROOT.glob("experiments/*.py") if '"__main__"' in x.read_text())


@pytest.mark.parametrize("name", SCRIPTS)
def test_an_experiment_runs_and_has_the_results_that_the_docs_give(name):
    script = importlib.import_module(f"experiments.{name}")
    getattr(script, "EXPERIMENT", script).main(["--quick", "--runs", "runs"])
    made = {path.name for path in Path("runs", f"quick-{name}").iterdir() if path.is_file()}
    assert made
    kept = {path.name for path in (*RESULTS.iterdir(), *(ROOT / "videos").iterdir())}
    assert made <= kept
    assert f"`{name}`" in PUBLISHED


def test_the_published_steps_are_the_recorded_ones():
    rows = re.findall(r"^\| \[`(\w+)`\] \| (\S+) \|.* \d+k \| (.*) \|$", PUBLISHED, re.M)
    assert rows
    for name, variant, published in rows:
        summary = csv.DictReader((RESULTS / f"{name}_summary.csv").read_text().splitlines())
        steps = [float(row["steps to target"]) for row in summary if row["variant"] == variant]
        assert published == ", ".join("never" if x == math.inf else f"{x / 1000:g}k" for x in steps)


def test_a_target_is_reached_by_three_evaluations_in_a_row_in_every_metric():
    experiment = Experiment("", "", {"a": "", "b": ""}, 0.9, [], {})
    scores = [(1, 0), (1, 1), (0.7, 1), (1, 1), (1, 1)]
    rows = [{"step": 10 * i, "a": a, "b": b} for i, (a, b) in enumerate(scores, 1)]
    assert (experiment.reached_at(rows), experiment.reached_at(rows[:3])) == (40, math.inf)

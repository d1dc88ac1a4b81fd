"""Runs that were never trained, and reading the report on them."""

import csv
import json
from pathlib import Path

import pytest

from hrl.reports import write


def made_up(path, env, seed, score, config="", **record):
    """A finished run with one evaluation."""
    (path := Path(path)).mkdir(parents=True)
    (path / "config.yaml").write_text(f"env: {env}\nseed: {seed}\nsteps: 10\n{config}")
    (path / "run.json").write_text(json.dumps({"format": 2, "status": "done", "step": 10} | record))
    row = {"step": 10, "time": 1, "eval/success": score, "eval/return": 50 * score - 50}
    (path / "metrics.jsonl").write_text(json.dumps(row) + "\n")


def table(name, *columns):
    with Path("report", f"{name}.csv").open(newline="") as file:
        return [tuple(row[x] for x in columns) for row in csv.DictReader(file)]


@pytest.fixture
def no_figures(monkeypatch):
    """For tests of tables, since figures take nearly all of a report's time."""
    monkeypatch.setattr(write, "_figures", lambda *_, **__: {})

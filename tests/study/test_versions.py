"""Runs from before and after an edit of the user's file are not counted as one variant."""

import csv
import json
from pathlib import Path

import pytest

import hrl
from hrl.reports import curves
from hrl.study import sweep as sweeping
from tests.support.tools import POINT, small

TINY = small("her") | {"num_envs": 1, "video.every": 0, "eval.episodes": 1, "imports": ["mine.py"]}


@pytest.fixture
def sweep(monkeypatch):
    def in_this_process(self, jobs, out, check):
        for job in jobs:
            hrl.train(job.member.config_file, out=job.member.path, quiet=True)
            yield job

    def run(seeds, text, out="sweep", steps=4):
        Path("mine.py").write_text(text)
        settings = {"seeds": seeds, "steps": steps, "wandb": "off", "overrides": TINY}
        return hrl.sweep("her", POINT, out=out, **settings)

    monkeypatch.setattr(sweeping.Local, "execute", in_this_process)
    return run


def seeds_by_variant(*sources, pool_code=False):
    return {
        name: [x.seed for x in found]
        for name, found in curves.load_curves(sources, pool_code).items()
    }


def test_after_an_edit_the_sweep_says_so_and_the_versions_are_kept_apart(sweep, caplog, hrl_main):
    sweep("0-1", "A = 1")
    assert "changed" not in caplog.text
    (new,) = sweep("2", "A = 2")
    assert "since 2 run(s) of this sweep were trained: mine.py was edited" in caplog.text
    old = hrl.status("sweep")[0]
    assert (old.variant, new.variant) == (f"her (code {old.code})", f"her (code {new.code})")
    apart = {old.variant: [0, 1], new.variant: [2]}
    hrl.report("sweep", "report", metrics="eval/return")
    with Path("report/summary.csv").open() as file:
        assert {x["variant"]: x["seeds"] for x in csv.DictReader(file)} == {
            old.variant: "2",
            new.variant: "1",
        }
    assert seeds_by_variant("report/curves.csv") == apart
    assert seeds_by_variant("sweep", pool_code=True) == {"her": [0, 1, 2]}
    pooled = json.loads(hrl_main("status", "sweep", "--json", "--pool-code")[1])
    assert {run["variant"] for run in pooled} == {"her"}

    (both,) = sweep("0", "A = 2", steps=8)
    assert both.variant == f"her (code {old.code} then {new.code})"


def test_versions_are_kept_apart_across_sweeps_and_tables(sweep):
    sweep("0", "A = 1", out="first")
    hrl.report("first", "report", metrics="eval/return")
    sweep("1", "A = 1", out="same")
    sweep("1", "A = 2", out="edited")
    assert seeds_by_variant("report/curves.csv", "same") == {"her": [0, 1]}
    assert list(seeds_by_variant("report/curves.csv", "edited").values()) == [[0], [1]]


def test_a_run_with_no_record_of_its_code_still_counts_with_a_notice(sweep, caplog):
    old, _ = sweep("0-1", "A = 1")
    record = json.loads((old.path / "run.json").read_text())
    del record["code"]
    (old.path / "run.json").write_text(json.dumps(record | {"format": 1}))
    assert seeds_by_variant("sweep") == {"her": [0, 1]}
    assert "no record of your files" in caplog.text
    sweep("2", "A = 2")
    assert seeds_by_variant("sweep")["her (code unknown)"] == [0]

"""Searches on an env whose score is a known function of its arguments."""

import csv
import errno
import json
import os
import re
import shlex
import shutil
import statistics
import sys
from pathlib import Path
from unittest import mock

import pytest

import hrl
from hrl.config.resolve import resolve
from hrl.store.folder import RunFolder
from hrl.study import executors, job
from hrl.study.search import optimizer, space
from hrl.study.search.record import SearchRecord, Trial
from tests.support.tools import HELD, POINT, command, held_command, names_in, wait_until

HILL = '''
import pathlib
import gymnasium
import numpy as np

class Hill(gymnasium.Env):
    """Pays most at x = 0.3. At x = `hole`, it breaks once the second trial trains."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, x=0.0, hole=9.0, flag=False):
        self.x, self.hole = x, hole

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if self.x == self.hole and any(pathlib.Path().glob("out/trial-1/*/run.json")):
            return np.full(1, np.nan, np.float32), 0.0, False, True, {}
        return np.zeros(1, np.float32), -abs(self.x - 0.3), False, True, {}
'''
SOURCE = """
env: hill.py:Hill
agent: {policy: random}
steps: 6
eval: {every: 1, episodes: 1}
video: {every: 0}
wandb: {mode: "off"}
"""
X = "env_kwargs.x"


@pytest.fixture(autouse=True)
def _project():
    Path("project").mkdir()
    Path("project/hill.py").write_text(HILL)
    Path("project/hill.yaml").write_text(SOURCE)


@pytest.fixture
def started(monkeypatch):
    """Trains each job in this process, and lists their names."""
    names = []

    def start(each):
        names.append(each.member.title)
        status = job.train(each.arguments())
        return mock.Mock(poll=lambda: status, returncode=status)

    monkeypatch.setattr(job.Job, "start", start)
    monkeypatch.setattr(executors, "time", mock.Mock())
    return names


def search(what=f"{X}=0.0:1.0", trials=2, out="out", source="project/hill.yaml", **more):
    settings = {"parallel": 1, "confirm": 1} | more
    return hrl.sweep(source, search=what, trials=trials, out=out, **settings)


def trials_of(out="out"):
    return SearchRecord.read(Path(out)).trials


def in_order(monkeypatch, *values):
    monkeypatch.setattr(optimizer, "suggest", lambda record: {X: values[len(record.trials)]})


def test_a_search_prunes_survives_a_failure_and_writes_a_source(started, hrl_main, monkeypatch):
    in_order(monkeypatch, 0.5, 0.95, 0.6, 0.45, 0.8, 0.35)
    line = f"sweep project/hill.yaml --search {X}=0:1.0 --trials 6 --parallel 1 --finalists 1 "
    line += "--confirm 2 --out out env_kwargs.hole=0.95"
    status, output, errors = hrl_main(*line.split())
    assert (status, "best: trial 5, in out/best.yaml" in output) == (0, True), errors
    assert "on fresh seeds: expect that" in output
    runs = json.loads(hrl_main("status", "out", "--json")[1])
    assert [(x["variant"], x["seed"], x["state"], x["step"]) for x in runs] == [
        ("trial-0", 0, "done", 6), ("trial-1", 0, "failed", 0), ("trial-2", 0, "done", 6),
        ("trial-3", 0, "done", 6), ("trial-4", 0, "pruned", 2), ("trial-5", 0, "done", 6),
        ("finalist-5", 1, "done", 6), ("finalist-5", 2, "done", 6),
    ]  # fmt: skip
    assert "NaN" in runs[1]["cause"] and "-0.05 (-0.05 to -0.05)" in hrl_main("status", "out")[1]

    started.clear()
    Path("out/best.yaml").write_text(Path("out/best.yaml").read_text() + "# mine\n")
    assert (hrl_main(*line.split())[0], started) == (0, [])
    assert Path("out/best.yaml").read_text().endswith("# mine\n")

    monkeypatch.chdir("project")
    result = hrl.train("../out/best.yaml", out="final", quiet=True)
    assert result.evaluations[-1]["eval/return"] == pytest.approx(-0.05)


@pytest.mark.slow
def test_a_report_shows_trials_and_finalists_apart(started, monkeypatch):
    in_order(monkeypatch, 0.5, 0.4, 0.6, 0.9)
    search(trials=4)
    hrl.report("out", "report")
    with Path("report/seeds.csv").open() as file:
        states = {row["variant"]: row["state"] for row in csv.DictReader(file)}
    assert (states["trial-1"], states["trial-3"], states["finalist-1"]) == (
        "done",
        "pruned",
        "done",
    )


def test_fresh_seeds_overrule_a_lucky_trial(started, monkeypatch):
    in_order(monkeypatch, 0.3, 0.4)
    start = job.Job.start

    def unlucky(each):
        if each.member.variant == "finalist-0":
            text = each.member.config_file.read_text()
            each.member.config_file.write_text(text.replace("x: 0.3", "x: 0.9"))
        return start(each)

    monkeypatch.setattr(job.Job, "start", unlucky)
    search(finalists=2, steps=1)
    assert resolve("out/best.yaml").env_kwargs == {"x": 0.4}


def test_a_search_that_is_stopped_and_extended_equals_one_that_was_not(started, monkeypatch):
    search(trials=3, out="whole", steps=1)
    start = job.Job.start

    def interrupted(each):
        if each.member.variant == "trial-1":
            raise hrl.Stopped(2)
        return start(each)

    with monkeypatch.context() as patch, pytest.raises(hrl.Stopped):
        patch.setattr(job.Job, "start", interrupted)
        search(steps=1)
    assert [run.state for run in hrl.status("out")] == ["done", "waiting"]
    started.clear()
    shutil.rmtree("out/trial-0")
    search(trials=3, steps=1)
    assert started[:2] == ["trial-1, seed 0", "trial-2, seed 0"]
    assert trials_of() == trials_of("whole") and len({x.score for x in trials_of()}) == 3


def test_the_seeds_of_a_trial_stop_together_and_the_lowest_can_win(started, monkeypatch):
    in_order(monkeypatch, 0.6, 0.7, 0.8, 0.3)
    runs = search(trials=4, seeds="3-4", steps=3, metric="return", minimize=True)
    assert [(x.variant, x.seed, x.state, x.step) for x in runs[-3:]] == [
        ("trial-3", 3, "pruned", 1), ("trial-3", 4, "pruned", 1), ("finalist-2", 5, "done", 3),
    ]  # fmt: skip


def test_choices_are_tried_once_each_and_keep_their_meaning(started):
    runs = search("env_kwargs.flag=yes,no", trials=9, steps=1, prune=False)
    flags = [resolve(run.path / "config.yaml").env_kwargs["flag"] for run in runs[:-1]]
    assert sorted(flags) == [False, True]


def test_nothing_is_chosen_while_a_trial_that_was_cancelled_could_win(started, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(hrl.RunError, match="same command resumes"):
        patch.setattr(job.Job, "start", lambda _: mock.Mock(poll=lambda: 143, returncode=143))
        search()
    assert [trial.state for trial in trials_of()] == ["unfinished"] * 2


def test_a_killed_trial_is_tried_again_before_it_counts_as_failed(started, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(job.Job, "start", lambda _: mock.Mock(poll=lambda: -9, returncode=-9))
        for message in ("cut short", "no trial reached its end"):
            with pytest.raises(hrl.RunError, match=f"{message}.*signal 9"):
                search(steps=1)
    assert not Path("out/best.yaml").exists()
    assert {run.state for run in search(steps=1)} == {"done"}


@pytest.mark.parametrize("victim", ["trial-1", "finalist-1"])
def test_a_run_that_met_a_full_disk_gives_status_1_until_it_is_retried(
    victim, started, monkeypatch, hrl_main
):
    in_order(monkeypatch, 0.9, 0.3)
    append = RunFolder.append

    def until_full(folder, row):
        if folder.path.parent.name == victim:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        append(folder, row)

    line = f"sweep project/hill.yaml --search {X}=0:1.0 --trials 2 --confirm 1 --steps 1 --out out"
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "append", until_full)
        for _ in range(2):
            status, _, errors = hrl_main(*line.split())
            assert (status, "No space left" in errors) == (1, True)
    assert not Path("out/best.yaml").exists()
    assert hrl_main(*line.split())[0] == 0
    assert resolve("out/best.yaml").env_kwargs == {"x": 0.3}
    assert started.count("trial-0, seed 0") == 1


def test_a_metric_that_is_never_logged_ends_the_search_and_can_be_mended(started):
    with pytest.raises(hrl.InputError, match=r"unknown metric 'eval/success'.*another --metric"):
        search(metric="success", trials=1, steps=2)
    assert started == ["trial-0, seed 0"]
    assert {run.state for run in search(trials=1, steps=2)} == {"done"}


def test_a_folder_takes_only_the_command_that_began_it(started):
    search(trials=1, steps=1)
    before = Path("out/search.json").read_text()
    for change, message in [
        ({"what": f"{X}=0.0:2.0"}, "to 1.0, is now numbers from 0.0 to 2.0"),
        ({"steps": 2}, "steps: was 1, is now 2"),
        ({"seeds": 1}, "--seeds"),
        ({"metric": "length"}, "--metric"),
        ({"overrides": ["eval.episodes=2"]}, "eval.episodes"),
        ({"overrides": ["env_kwargs.hole=5"]}, "env_kwargs.hole"),
    ]:
        with pytest.raises(hrl.InputError, match=message):
            search(**{"steps": 1} | change)
    with pytest.raises(hrl.InputError, match="holds a search"):
        hrl.sweep("project/hill.yaml", seeds=0, out="out")
    with pytest.raises(hrl.InputError, match="holds no search"):
        search(out="out/finalists")
    assert Path("out/search.json").read_text() == before
    for old, new, message in [('"format": 1', '"format": 2', "Upgrade"), (X, "y", "damaged")]:
        Path("out/search.json").write_text(before.replace(old, new, 1))
        with pytest.raises(hrl.InputError, match=message):
            search(steps=1)


def test_a_range_has_the_type_of_its_key(hrl_main, monkeypatch):
    found = []
    monkeypatch.setattr("hrl.study.launch.dry_run", lambda *_: None)
    monkeypatch.setattr(
        "hrl.study.search.driver.run", lambda plan, *_: found.append(plan.requested)
    )
    ranges = "agent.learner.batch_size=1e1:1e3:log agent.explore.1.p=0:1 env_kwargs.length=5:9"
    hrl_main(*f"sweep her --env {POINT} --trials 1 --out out --search {ranges}".split())
    assert {key: str(x) for key, x in found[0].space.items()} == {
        "agent.learner.batch_size": "whole numbers from 10 to 1000, on a log scale",
        "agent.explore.1.p": "numbers from 0.0 to 1.0",
        "env_kwargs.length": "whole numbers from 5 to 9",
    }
    typed = space.read(["a=1e-4:1e-2:log", "b=[8, 8],[16]"])
    assert typed == space.read({"a": (1e-4, 1e-2, "log"), "b": [(8, 8), [16]]})


def test_suggestions_move_towards_good_trials_and_away_from_failed_ones():
    record = SearchRecord(
        space=space.read("x=0.0:1.0"), seeds=[0], protocol={}, asked_metric=None, metric=None,
        minimize=False,
    )  # fmt: skip
    for number in range(40):
        x = optimizer.suggest(record)["x"]
        outcome = {"state": "failed"} if x > 0.5 else {"state": "done", "curve": [-abs(x - 0.2)]}
        record.trials.append(Trial(number=number, settings={"x": x}, **outcome))
    later = [trial.settings["x"] for trial in record.trials[20:]]
    assert statistics.median(abs(x - 0.2) for x in later) < 0.1
    assert len({trial.settings["x"] for trial in record.trials}) == 40


def test_of_equal_scores_the_one_that_was_reached_sooner_wins():
    curves = [[0, 0, 1, 1, 1], [0, 1, 1, 1, 1], [1, 1, 1, 1, 0.9]]
    trials = [Trial(number=i, settings={}, state="done", curve=x) for i, x in enumerate(curves)]
    record = SearchRecord.model_construct(trials=trials, minimize=False)
    assert [trial.number for trial in record.ranked()] == [1, 0, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--search agent.learner.lrr=0.1:0.2", "Did you mean 'lr'"),
        ("--search agent.learner.aa=1:5 --search agent.learner.type=td3,sac", "unknown key 'aa'"),
        ("--search agent.learner.gamma=0.9:1.5", "would try agent.learner.gamma=1.5"),
        ("--search agent.learner.batch_size=1.5:9", "fractional"),
        ("--search agent.learner.type=ddpg,dqn", "type=dqn.*discrete"),
        ("--search agent.learner.lr=0:1:log", "Start above 0"),
        ("--search agent.learner.lr=0.2:0.1", "must go up"),
        ("--search agent.learner.lr=0.1:0.2:0.05", "not a range"),
        ("--search agent.learner.lr=0.1:inf", "not a range"),
        ("--search agent.learner.lr=0,1:0,5", "not a range"),
        ("--search agent.learner.lr", "not a range"),
        ("--search agent.learner.lr=0.1,0.10", "twice"),
        ("--search env_kwargs.unit=1:2", "Write 1,2 for those two"),
        ("--search steps=10:20", "same in all trials"),
        ("--search seed=1:5", "--seeds"),
        ("--search num_envs=1:4 num_envs=2", "both swept and fixed"),
        ("--search num_envs=1:4 --grid threads=1,2", "no grid"),
        ("--search num_envs=1:4 --trials 0", "from 1 to"),
        ("--search num_envs=1:4 --metric sucess", "Did you mean 'success'"),
        ("--search num_envs=1:4 eval.every=0", "eval.every"),
        ("--seeds 0", "--trials is for a search"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(arguments, message, hrl_main):
    line = f"sweep ddpg --env {POINT} --out out --trials 2 {arguments}"
    status, _, errors = hrl_main(*shlex.split(line))
    assert status == 2 and re.search(message, errors), errors
    assert names_in() == ["project"]


def test_without_optuna_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(hrl.InputError, match="`search` extra"):
        search()


@pytest.mark.slow
def test_a_search_that_is_killed_in_a_trial_is_finished_on_ray():
    line = f"sweep project/hill.yaml --env {HELD} --search env_kwargs.length=2:9 --trials 2 "
    line += "--confirm 1 --parallel 1 --out out checkpoint.every=2"
    with held_command("out/trial-0/*/checkpoints/*-step-2", *line.split()) as process:
        process.kill()
    wait_until(lambda: hrl.status("out")[0].state == "stopped")
    (first,) = trials_of()
    done = command(*line.split(), "--executor", "ray")
    assert done.returncode == 0, done.stderr
    assert [run.state for run in hrl.status("out")] == ["done"] * 3
    assert trials_of()[0].settings == first.settings
    assert "from step 3" in Path("out/trial-0/seed-0.log").read_text()

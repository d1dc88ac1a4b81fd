"""A run folder whose files were damaged, deleted or moved: what is whole gets used."""

import dataclasses
import errno
import fcntl
import gc
import json
import os
import shutil
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import hrl
from hrl.store import checkpoints, files
from tests.support.envs import Line, Point, box
from tests.support.tools import same, train, weights


def record():
    return json.loads(Path("run/run.json").read_text())


@pytest.mark.parametrize("text", ['{"form', "[]", '{"format": 2, "step": "x"}', None])
def test_a_damaged_record_blocks_neither_the_policy_nor_the_checkpoint(text, caplog):
    train(steps=20)
    before, score = record(), hrl.evaluate("run")
    Path("run/run.json").write_text(text) if text else Path("run/run.json").unlink()
    assert hrl.evaluate("run") == score
    assert [row["step"] for row in train(steps=30).evaluations] == [20, 30]
    assert "made again from the last checkpoint" in caplog.text
    assert (record()["id"], record()["code"]) == (before["id"], before["code"])


def test_a_damaged_record_without_checkpoints_does_not_let_the_run_be_erased():
    train(steps=20)
    Path("run/run.json").write_text("")
    shutil.rmtree("run/checkpoints")
    with pytest.raises(hrl.InputError, match="lost its checkpoints"):
        train(steps=20)


@pytest.mark.parametrize(
    "harm",
    [
        lambda: shutil.rmtree("run/policy"),
        lambda: os.truncate("run/policy/weights.safetensors", 50),
        lambda: Path("run/policy/policy.json").write_text('{"format": 2}'),
    ],
)
def test_a_lost_policy_is_made_again_and_nothing_else_changes(harm):
    first, before = train(steps=20), weights("run")
    harm()
    with pytest.raises(hrl.InputError, match="Repeat the run's train command"):
        hrl.load_policy("run")
    warning = "run/policy is missing or damaged, and is made again."
    assert train(steps=20) == dataclasses.replace(first, warnings=[warning])
    assert same(weights("run"), before)


def test_shortened_metrics_do_not_leave_half_a_row():
    train(steps=20, log__every=5)
    path = Path("run/metrics.jsonl")
    os.truncate(path, path.stat().st_size - 9)
    assert [row["step"] for row in train(steps=25, log__every=5).metrics] == [5, 10, 15, 20, 25, 25]


def test_a_lost_best_policy_is_named_and_the_next_evaluation_takes_its_place(caplog):
    train(steps=20)
    path = Path("run/metrics.jsonl")
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    assert rows[-1]["eval/success"] == 0
    path.write_text(path.read_text().replace('"eval/success": 0.0', '"eval/success": 9.0'))
    shutil.rmtree("run/best")
    with pytest.raises(hrl.InputError, match="run/best holds no policy"):
        hrl.evaluate("run/best")
    train(steps=25)
    assert "run/best is missing" in caplog.text
    assert hrl.evaluate("run/best") == hrl.evaluate("run")


@pytest.mark.parametrize(
    ("name", "notice"), [("config.yaml", "cannot tell whether"), ("metrics.jsonl", "lost rows")]
)
def test_a_run_goes_on_without_a_lost_file_and_says_so(name, notice, caplog):
    train(steps=10), train(steps=12)
    assert notice not in caplog.text
    Path("run", name).unlink()
    assert train(steps=15).step == 15
    assert notice in caplog.text


def test_an_env_whose_actions_have_changed_is_named():
    def make():
        env = Line()
        env.action_space = box(size, -1, 1)
        return env

    size = 2
    train("sac", make, 10)
    size = 1
    with pytest.raises(hrl.InputError, match="actions were 2 continuous, and now are 1"):
        train("sac", make, 20)


def test_a_resume_keeps_no_hold_on_the_checkpoint(monkeypatch):
    class Tree(dict):
        pass

    def load(folder, real=checkpoints.load):
        tree = real(folder)
        tree["training"] = Tree(tree["training"])
        loaded.append(weakref.ref(tree["training"]))
        return tree

    def look(rows):
        gc.collect()
        alive.extend(tree() is not None for tree in loaded)

    loaded, alive = [], []
    train(steps=10)
    monkeypatch.setattr(checkpoints, "load", load)
    train(steps=12, until=look)
    assert alive == [False]


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_folder_has_one_writer_where_there_is_no_flock(number, monkeypatch):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", refuse)
    folder = Path("run")
    with files.only_writer(folder, "training"):
        assert files.has_writer(folder)
        left_by_a_kill = (folder / ".lease").read_text().replace(os.uname().nodename, "other-node")
    assert not files.has_writer(folder)
    (folder / ".lease").write_text(left_by_a_kill)
    assert files.has_writer(folder)
    os.utime(folder / ".lease", (0, 0))
    assert train(steps=5).step == 5


MINE = """
import gymnasium, hrl, torch

gymnasium.register("Touched-v0", "tests.support.envs:Point")

@hrl.register("test-touched-noise")
class Noise(hrl.Explorer):
    def explore(self, action, moment, carry):
        return action

def torso(size):
    return torch.nn.Linear(size, 4)
"""


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_a_policy_needs_the_users_file_only_if_it_acts_with_it(monkeypatch, hrl_main):
    def forget():
        for name in [name for name in sys.modules if name.startswith("mine_")]:
            del sys.modules[name]
        del hrl.core.registry._modules["test-touched-noise"]

    Path("mine.py").write_text(MINE)
    mine = {"imports": ["mine.py"], "agent.explore": ["test-touched-noise"]}
    train(steps=5, **mine)
    train(steps=5, out="own", agent__network__torso="mine.py:torso", **mine)
    Path("mine.py").unlink()
    forget()
    assert np.isfinite(hrl.load_policy("run")(Point().reset(seed=0)[0])).all()
    assert hrl_main("eval", "run")[0] == 0
    shutil.rmtree("own/policy/code")  # as from an earlier release
    with pytest.raises(hrl.InputError, match=r"needs its file: there is no file .*mine\.py.*copy"):
        hrl.load_policy("own")
    (copy,) = Path("run/code").glob("*/mine.py")
    assert hrl_main("eval", "run", "--env", "Touched-v0", f"imports={copy}")[0] == 0
    assert "test-touched-noise" in hrl.core.registry.modules()
    status, _, errors = hrl_main("eval", "run", "imports=absent.py")
    assert (status, "there is no file" in errors) == (2, True)

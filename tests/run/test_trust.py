"""Opening someone else's run runs none of the code that it names, until the user says so."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import hrl
from hrl.core import yaml_io
from tests.support.tools import train

MAZE = "hrl/WallMaze-v0"
THEIRS = f"""
import pathlib

import gymnasium
import torch

pathlib.Path("ran").touch()


def make():
    return gymnasium.make("{MAZE}")


def torso(size):
    return torch.nn.Linear(size, 8)


def reward(step):
    return -1.0
"""
OWN = {"env": "theirs.py:make", "agent__network__torso": "theirs.py:torso"}
OPENERS = {
    "evaluate": lambda: hrl.evaluate("run"),
    "best": lambda: hrl.evaluate("run/best"),
    "record": lambda: hrl.record("run"),
    "export": lambda: hrl.export("run", "policy.onnx"),
    "load_policy": lambda: hrl.load_policy("run"),
    "load_agent": lambda: hrl.load_agent("run"),
    "collect": lambda: hrl.collect("run", out="data.h5", episodes=1),
    "resume": lambda: hrl.train("run/config.yaml", out="run", steps=9),
    "extends": lambda: hrl.train({"extends": "run/config.yaml"}, out="other", steps=9),
    "sweep": lambda: hrl.sweep("run/config.yaml", out="sweep", seeds=0, steps=9),
    "load": lambda: hrl.train({"agent": {"load": "run"}}, MAZE, out="other", steps=9),
}


def forget_the_code():
    Path("ran").unlink(missing_ok=True)
    for name in [name for name in sys.modules if name.startswith("theirs")]:
        del sys.modules[name]


@pytest.fixture
def received(monkeypatch):
    """Trains a run as another user."""

    def make(env=MAZE, **settings):
        Path("theirs.py").write_text(THEIRS)
        with monkeypatch.context() as other_user:
            other_user.setenv("XDG_STATE_HOME", str(Path("their-state").resolve()))
            train("sac", env, 5, eval__max_steps=2, **settings)
        forget_the_code()

    return make


def edit_config(**changes):
    path = Path("run/config.yaml")
    path.write_text(yaml_io.to_text(yaml_io.read_file(path) | changes))


def test_no_way_of_opening_a_received_run_runs_its_code(received, hrl_main):
    received(**OWN)
    for name, opener in OPENERS.items():
        with pytest.raises(hrl.InputError, match=r"(?s)theirs\.py:torso.*hrl trust "):
            opener()
        assert not Path("ran").exists(), name
    status, _, error = hrl_main("eval", "run")
    assert status == 2 and "theirs.py:make" in error and "theirs.py:torso" in error
    assert hrl_main("doctor", "run")[0] == hrl_main("report", "run", "--out", "report")[0] == 0
    status, listed, _ = hrl_main("trust", "run")
    assert status == 0 and "theirs.py:make" in listed and not Path("ran").exists()
    for name in ("evaluate", "best", "load_policy", "load_agent", "load", "resume"):
        OPENERS[name]()


@pytest.mark.parametrize(
    "changes",
    [
        {"env": "theirs:Any-v0"},
        {"env": "os:getcwd"},
        {"env": "hrl.core.code:load", "env_kwargs": {"source": "theirs"}},
        {"env": "<python>:a/theirs.py:make"},
        {"env_kwargs": {"env_id": "theirs:Any-v0"}},
        {"wrappers": ["theirs:make"]},
        {"wrappers": [{"type": "theirs:1"}]},
        {"eval": {"env": "theirs.py:make"}},
        {"task": {"reward": "theirs.py:reward"}},
        {"task": {"achieved_goal": ["observation", "theirs.py:reward"]}},
        {"env": "Unknown-v0", "imports": "theirs"},
    ],
    ids=str,
)
def test_code_that_is_added_to_ones_own_run_is_refused(changes):
    Path("theirs.py").write_text(THEIRS)
    train("sac", MAZE, 1, eval__every=0)
    edit_config(**changes)
    forget_the_code()
    for name in ("evaluate", "load_agent", "resume"):
        with pytest.raises(hrl.InputError, match="hrl trust"):
            OPENERS[name]()
    assert not Path("ran").exists()


def test_a_received_run_cannot_name_code_through_other_files(received):
    received()
    Path("more.yaml").write_text("imports: [theirs.py]")
    presets = json.loads(Path("run/presets.json").read_text())
    for more in ({"imports": ["theirs.py"]}, {"extends": "more.yaml"}):
        changed = {"sac": presets["presets"]["sac"] | more}
        Path("run/presets.json").write_text(json.dumps(presets | {"presets": changed}))
        with pytest.raises(hrl.InputError, match="hrl trust"):
            train("sac", MAZE, 9)
    Path("run/presets.json").unlink()
    edit_config(task={"reward": "theirs.py:reward"})
    with pytest.raises(hrl.InputError, match="hrl trust"):
        train("sac", MAZE, 9)
    edit_config(task={}, extends="../more.yaml")
    Path("run/config.yaml").rename("linked.yaml")
    Path("run/config.yaml").symlink_to("../linked.yaml")
    with pytest.raises(hrl.InputError, match="hrl trust"):
        OPENERS["resume"]()
    assert not Path("ran").exists()


def test_a_received_run_opens_where_its_code_is_not_needed(received):
    received(imports=["theirs.py"], wandb__name="sac: first try")
    assert hrl.evaluate("run")["episodes"] == 2 and hrl.load_policy("run")
    assert not Path("ran").exists()


def test_code_that_the_user_names_runs(received):
    received(**OWN)
    assert hrl.evaluate("run", overrides=["imports=theirs.py"])["episodes"] == 2
    assert hrl.load_agent("run", overrides=["imports=theirs.py"]).step == 5
    with pytest.raises(hrl.InputError, match="hrl trust"):
        hrl.evaluate("run", env=MAZE)
    assert train("sac", steps=9, **OWN).step == 9
    assert hrl.load_policy("run")


def test_ones_own_run_opens_after_it_is_moved_or_copied():
    Path("theirs.py").write_text(THEIRS)
    train("sac", steps=5, eval__max_steps=2, **OWN)
    Path("run").rename("moved")
    shutil.copytree("moved", "copy")
    shutil.copytree("moved/policy", "alone")
    Path("moved/run.json").unlink()
    assert hrl.evaluate("moved") == hrl.evaluate("copy") and hrl.load_policy("alone")
    assert hrl.train("copy/config.yaml", out="copy", steps=9, quiet=True).step == 9
    assert hrl.load_policy("copy/best")


def test_trust_is_recorded_where_the_home_folder_cannot_be_written(monkeypatch, tmp_path):
    Path("file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    Path("theirs.py").write_text(THEIRS)
    train("sac", steps=1, eval__every=0, **OWN)
    assert hrl.load_policy("run")


@pytest.mark.parametrize("how", ["in place", "moved", "other host", "unpacked", "copied", "edited"])
def test_a_run_from_before_trust_opens_only_if_it_was_written_here(received, how):
    received(**OWN)
    record = json.loads(Path("run/run.json").read_text()) | {"format": 2}
    record |= {"host": "another"} if how == "other host" else {}
    Path("run/run.json").write_text(json.dumps(record))
    path = "elsewhere" if how in ("moved", "copied") else "run"
    if how == "moved":
        Path("run").rename(path)
    elif how == "copied":
        shutil.copytree("run", path, copy_function=shutil.copy)
    elif how == "edited":
        edit_config(env="theirs:make")
    elif how == "unpacked":
        for file in Path("run").rglob("*"):
            os.utime(file, (0, file.stat().st_mtime - 60))
    if how in ("in place", "moved"):
        assert hrl.evaluate(path)["episodes"] == 2
    else:
        with pytest.raises(hrl.InputError, match="hrl trust"):
            hrl.evaluate(path)


def test_a_goal_function_that_the_env_names_is_trusted_in_ones_own_run():
    Path("mine.py").write_text(
        "import gymnasium\n"
        "def angle(observation):\n    return observation[:2]\n"
        "def make():\n"
        "    env = gymnasium.Wrapper(gymnasium.make('Pendulum-v1'))\n"
        "    name = f'{__file__}:angle'\n"
        "    env.metadata = {'goals': {'achieved_goal': name, 'desired_goal': name}}\n"
        "    return env\n"
    )
    train("sac", "mine.py:make", 5, eval__max_steps=2)
    assert "mine.py:angle" in Path("run/policy/policy.json").read_text()
    assert hrl.evaluate("run")

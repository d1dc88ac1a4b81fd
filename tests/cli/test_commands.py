import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hrl
from hrl.cli import checks
from hrl.config.resolve import resolve
from hrl.envs import make
from tests.support.tools import (
    HELD,
    LINE,
    POINT,
    as_arguments,
    command,
    held_command,
    names_in,
    same,
    small,
    train,
    weights,
)

IDEA = """
from pathlib import Path
import gymnasium
import hrl
from tests.support.envs import Point

Path("imported").touch()
gymnasium.register("Mine-v0", Point)

@hrl.register("my-half")
class Half(hrl.Normalizer):
    class Config(hrl.ModuleConfig):
        factor: float = 0.5

    def normalize(self, features):
        return self.config.factor * features
"""
TINY = [*as_arguments(small("her")), "num_envs=1", "eval.episodes=2", "--wandb", "off"]


def test_help_does_not_import_torch():
    line = [sys.executable, "-X", "importtime", "-m", "hrl", "--help"]
    result = subprocess.run(line, capture_output=True, text=True, check=True)
    assert "train" in result.stdout
    assert "click" in result.stderr
    assert "torch" not in result.stderr


def test_a_module_and_an_env_in_the_users_file_work_like_built_in_ones():
    Path("work").mkdir()
    Path("work/idea.py").write_text(IDEA)
    Path("work/mine.yaml").write_text(
        "extends: her\nimports: [idea.py]\nenv: Mine-v0\nagent: {normalizer: my-half}"
    )
    trained = command(
        "train", "work/mine.yaml", "--steps", "3e1", *TINY, "agent.normalizer.factor=2"
    )
    assert trained.returncode == 0, trained.stderr
    assert "runs/mine-Mine-v0-s0/videos/step-000000030.mp4" in trained.stdout
    assert "step 30/30  success" in trained.stderr
    assert json.loads(command("eval", "runs/mine-Mine-v0-s0", "--json").stdout)["episodes"] == 2


def test_a_module_in_an_installed_package_is_found_by_its_entry_point(tmp_path):
    info = tmp_path / "site" / "plug-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plug\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[hrl.modules]\nplug = plug\nbroken = absent\n")
    (info.parent / "plug.py").write_text(IDEA)
    path = os.pathsep.join([str(info.parent), os.environ["PYTHONPATH"]])
    shown = command(
        "show", "her", "agent.normalizer=my-half", env=os.environ | {"PYTHONPATH": path}
    )
    assert "factor: 0.5" in shown.stdout
    assert "skipped plug-in broken" in shown.stderr


@pytest.mark.parametrize(
    ("folder", "env", "imports"),
    [(".", "Mine-v0", ["run/idea.py"]), (".", "run.idea:Mine-v0", []), ("run", "idea:Mine-v0", [])],
)
def test_loading_a_run_never_executes_code_stored_in_its_folder(folder, env, imports):
    train(steps=5)
    Path("run/idea.py").write_text(IDEA)
    config = resolve("run/config.yaml").to_data() | {"env": env, "imports": imports}
    Path("run/config.yaml").write_text(json.dumps(config))
    hrl.trust("run")
    result = command("video" if imports else "eval", Path("run").resolve(), cwd=folder)
    assert (result.returncode, "never executes" in result.stderr) == (2, True)
    assert not Path(folder, "imported").exists()


def test_a_policy_never_executes_code_stored_beside_it():
    train(steps=5)
    Path("run/idea.py").write_text(IDEA)
    stored = json.loads(Path("run/policy/policy.json").read_text())
    stored["imports"], stored["agent"]["normalizer"] = ["run/idea.py"], "my-half"
    Path("run/policy/policy.json").write_text(json.dumps(stored))
    hrl.trust("run")
    with pytest.raises(hrl.InputError, match="never executes"):
        hrl.load_policy("run")
    assert not Path("imported").exists()


def test_a_policy_folder_works_alone():
    shutil.copytree(train("sac", LINE, 5).path / "policy", "alone")
    assert (hrl.load_policy("alone")([0.1, 0.2]) == hrl.load_policy("run")([0.1, 0.2])).all()
    with pytest.raises(hrl.InputError, match="not like those"):
        hrl.load_policy("alone")([0.1, 0.2, 0.3])
    with pytest.raises(hrl.InputError, match="second argument must be the env's `info`"):
        hrl.load_policy("alone")([0.1, 0.2], np.ones(2))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_or_killed_process_resumes_to_the_same_weights(number):
    arguments = ["train", "her", "--env", HELD, "--out", "run", *TINY, "video.every=0"]
    arguments += ["checkpoint.every=10", "--steps", "1e6"]
    pipe = {"stderr": subprocess.PIPE, "text": True}
    with held_command("run/checkpoints/*step-30", *arguments, **pipe) as process:
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == (143 if number == signal.SIGTERM else -9)
    assert names_in("run/checkpoints")[-1].endswith("-31" if number == signal.SIGTERM else "-30")
    train(env=HELD, steps=80)
    train(env=HELD, steps=80, out="whole")
    assert same(weights("run"), weights("whole"))


def test_json_output_holds_nothing_else(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)  # which turns off C's buffer too
    train(env="tests.support.envs:Chatty", steps=5)
    scores = json.loads(command("eval", "run", "--episodes", 3, "--json").stdout)
    assert set(scores) == {"episodes", "return", "length", "success", "success_any"}
    assert scores["episodes"] == 3


@pytest.mark.parametrize(
    ("kind", "name"), [("presets", "her"), ("modules", "sac"), ("envs", "FetchPush-v4")]
)
def test_list(hrl_main, kind, name):
    assert name in [entry["name"] for entry in json.loads(hrl_main("list", kind, "--json")[1])]
    assert f"\n{name} " in hrl_main("list", kind)[1]


def test_show_prints_a_config_file_and_the_levels(hrl_main):
    _, output, _ = hrl_main("show", "hiro", "--env", POINT)
    Path("shown.yaml").write_text(output)
    assert resolve("shown.yaml") == resolve("hiro", env=POINT)
    assert "level 1: agent.below, 4 inputs -> 2 continuous actions for the env" in output
    assert names_in() == ["shown.yaml"]


def test_doctor_says_what_to_fix(hrl_main, monkeypatch):
    status, output, _ = hrl_main("doctor", "--env", "FetchReach-v4")
    assert (status, "reached within 0.05" in output) == (0, True)
    assert "self.np_random" in hrl_main("doctor", "--env", "tests.support.envs:Unrepeatable")[1]
    assert "no achieved_goal" in hrl_main("doctor", "--env", LINE)[1]
    monkeypatch.setattr(checks, "mujoco_is_too_new", lambda: True)
    status, output, _ = hrl_main("doctor")
    assert (status, make.MUJOCO_FIX in output) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train her", "Add --env"),
        ("train her --env Pendulum-v1", "no achieved_goal"),
        ("train sac --env Pendulum-v1 --steps 0", "steps: input should be greater than 0"),
        ("train sac --env Pendulum-v1 --steps many", "steps: input should be a valid integer"),
        ("trian her", "train"),
        ("eval nowhere", "not a run folder"),
        ("video nowhere", "not a run folder"),
        ("doctor --env Nothing-v0", "1 problem"),
    ],
)
def test_bad_input_exits_with_2_and_leaves_nothing_behind(hrl_main, arguments, message):
    status, _, errors = hrl_main(*arguments.split())
    assert (status, message in errors, "Traceback" in errors) == (2, True, False), errors
    assert not names_in()


def test_a_failed_run_exits_with_1(hrl_main):
    arguments = [*as_arguments(small("ddpg")), "agent.learner.lr=1e30", "--wandb", "off"]
    status, _, errors = hrl_main("train", "ddpg", "--env", LINE, *arguments)
    assert (status, "NaN" in errors) == (1, True)

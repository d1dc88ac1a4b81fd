import json
import shutil
from pathlib import Path

import pytest

import hrl
from hrl import presets
from hrl.core import yaml_io

QUIET = ["video.every=0", "eval.every=0", "agent.learner.hidden=[8]"]


def train(source, steps, *overrides):
    changes = [*QUIET, *overrides]
    hrl.train(source, "CartPole-v1", steps=steps, out="run", wandb="off", overrides=changes)
    return yaml_io.read_file(Path("run/config.yaml"))


@pytest.fixture
def edit_dqn(monkeypatch):
    """Returns a function that changes the installed preset, as a new release might."""
    monkeypatch.setattr(presets, "HERE", shutil.copytree(presets.HERE, Path("presets").resolve()))
    path = presets.files()["dqn"]
    return lambda: path.write_text(path.read_text().replace("n_step: 3", "n_step: 5"))


def forget_presets(*command):
    Path("run/presets.json").unlink()
    record = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(record | {"command": command}))


@pytest.mark.parametrize("keeps", ["presets", "its command", "only its config"])
def test_the_same_command_resumes_a_run_whose_preset_has_changed(edit_dqn, keeps):
    own = ["agent.explore+=warmup"] if keeps != "only its config" else []
    before = train("dqn", 10, *own)
    if keeps != "presets":
        forget_presets(*(["hrl", "train", "dqn", *QUIET, *own] if own else ["script.py"]))
    edit_dqn()
    for source, more in [("dqn", [*own, "agent.learner.n_step=4"]), ("iqn", own)]:
        with pytest.raises(hrl.InputError, match="another config"):
            train(source, 20, *more)
    if own:
        with pytest.raises(hrl.InputError, match="another config"):
            train("dqn", 20)
    assert train("dqn", 20, *own) == before | {"steps": 20}


def test_a_run_that_used_no_preset_is_not_taken_for_a_presets_run():
    train({"agent": {"learner": "dqn"}}, 10)
    with pytest.raises(hrl.InputError, match="another config"):
        train("dqn", 20)

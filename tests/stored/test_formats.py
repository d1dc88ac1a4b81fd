"""What a release stored opens whole in every later one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import hrl
from hrl.study.folder import SweepFolder
from tests.stored.make import MAZE, first_actions
from tests.support.tools import ROOT, train


@pytest.mark.parametrize(
    "archive", sorted(ROOT.glob("tests/stored/*.tar.xz")), ids=lambda x: x.name
)
def test_stored_runs_act_as_they_did_and_go_on(archive):
    shutil.unpack_archive(archive, ".", filter="data")
    if Path("mega").exists():
        assert len(set(hrl.load_dataset("mega").priorities)) > 5
    for run, expected in json.loads(Path("expected.json").read_text()).items():
        actions = first_actions(run, expected["env"])
        assert np.array(actions) == pytest.approx(np.array(expected["actions"]), abs=1e-4), run
        assert hrl.evaluate(run)["episodes"] == 2
        result = hrl.train(f"{run}/config.yaml", out=run, steps=60, quiet=True)
        assert [row["step"] for row in result.evaluations] == [45, 60]
    assert [(x.variant, x.state, x.step) for x in hrl.status("sweep")] == [("ppo", "done", 16)]
    if Path("suite").exists():
        assert [(x.task, x.state) for x in hrl.status("suite")] == [
            ("short", "done"),
            ("long", "done"),
        ]
        assert SweepFolder(Path("suite")).suite.published.scores == {"short": {"other": 0.5}}
    for path in Path().glob("datasets/*"):
        stored, anew = hrl.load_dataset(path), hrl.load_dataset("datasets/hrl.h5")
        assert stored.observations.shape == (31, 3) and not stored.terminated.any()
        assert (stored.observations == anew.observations).all()
        assert (stored.actions == anew.actions).all() and (stored.rewards == anew.rewards).all()


@pytest.mark.parametrize("preset", ["her", "mega", "planner"])
def test_the_command_that_began_a_run_resumes_it_after_its_preset_has_changed(preset):
    shutil.unpack_archive(ROOT / "tests/stored/format-1.tar.xz", ".", filter="data")
    assert train(preset, MAZE, 60, preset, eval__max_steps=5).step == 60
    with pytest.raises(hrl.InputError, match="another config"):
        train(preset, MAZE, 70, preset, agent__capacity=99)


def test_the_command_that_began_a_gciql_run_resumes_it_with_its_tanh():
    shutil.unpack_archive(ROOT / "tests/stored/datasets-1.tar.xz", ".", filter="data")
    assert train("gciql", MAZE, 50, "gciql", eval__max_steps=5, dataset="gciql.h5").step == 50
    assert "squash: tanh" in Path("gciql/config.yaml").read_text()

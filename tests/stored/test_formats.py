"""What a release stored opens whole in every later one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import hrl
from hrl.core import state, state_file
from hrl.study import sweep
from hrl.study.folder import SweepFolder
from tests.stored.make import MAZE, first_actions
from tests.support.pages import InThisProcess
from tests.support.tools import ROOT, saved_state, train

ARCHIVES = sorted(path.name.removesuffix(".tar.xz") for path in ROOT.glob("tests/stored/*.tar.xz"))
RELEASES = [name for name in ARCHIVES if name.startswith("release-")]
"""The archives that `make.py` wrote. The others hold only finished runs."""


def unpack(archive):
    shutil.unpack_archive(ROOT / f"tests/stored/{archive}.tar.xz", ".", filter="data")
    if archive == "release-8f1a8cb":  # it had no `state_version`, so no module of its time has one
        module = Path("visits.py")
        module.write_text(module.read_text().replace("state_version = 2", ""))
    return json.loads(Path("calls.json" if archive in RELEASES else "expected.json").read_text())


def arrays_in(tree):
    if isinstance(tree, np.ndarray):
        yield tree
    elif isinstance(tree, dict | list):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from arrays_in(item)


def assert_loaded_whole(run, overrides):
    """Every weight, optimizer moment and replay column in the file is in the loaded agent."""
    stored = state_file.read(max(Path(run).glob("checkpoints/*/state.safetensors")))["training"]
    for depth, level in enumerate(hrl.load_agent(run, overrides=overrides).levels):
        path = "agent" + ".below" * depth
        for slot, module in level.modules.items():
            loaded = {x.tobytes() for x in arrays_in(state.save(module))}
            for tensor in state.tensors_in(stored["modules"][f"{path}.{slot}"]):
                assert tensor.tobytes() in loaded, (run, path, slot)
        for name, lanes in stored["replays"].get(path, {"columns": {}})["columns"].items():
            column = level.replay.by_lane(level.replay.columns[name])
            for loaded, lane in zip(column, lanes, strict=True):
                assert loaded[: len(lane)].tobytes() == lane.tobytes(), (run, path, name)
        if level.replay is not None:
            assert (level.replay.head == stored["replays"][path]["counters"]["head"]["array"]).all()


@pytest.mark.parametrize("archive", RELEASES)
def test_a_releases_runs_load_whole_and_the_command_that_began_them_resumes_them(archive):
    calls = {run: x for run, x in unpack(archive).items() if "train" in x}
    assert {x.state for x in hrl.status(".") if x.path.name in calls} >= {"done", "stopped"}
    for run, stored in calls.items():
        call = stored["train"]
        actions = first_actions(run, call["env"])
        assert np.array(actions) == pytest.approx(np.array(stored["actions"]), abs=1e-4), run
        own = {k: x for k, x in call["overrides"].items() if k in ("dataset", "imports")}
        assert_loaded_whole(run, own)
        steps = 90 if run.endswith("-done") else 80
        result = hrl.train(**call | {"steps": steps}, out=run, quiet=True)
        assert [row["step"] for row in result.evaluations] == sorted({60, 80, steps}), run
    assert saved_state("own-module")["modules"]["agent.modules.0"]["steps"] == 80


@pytest.mark.parametrize("archive", RELEASES)
@pytest.mark.parametrize("preset", ["hiro", "planner", "mlsh", "diayn"])
def test_load_takes_a_level_from_a_releases_run(archive, preset):
    call = unpack(archive)[preset]["train"]
    config = {"extends": f"{preset}/config.yaml", "agent": {"below": {"load": preset}}}
    hrl.train(config, steps=2, out="new", overrides={"eval.every": 0}, quiet=True)
    old, new = (saved_state(x)["modules"]["agent.below.learner"] for x in (preset, "new"))
    loaded = {x.tobytes() for x in state.tensors_in(new)}
    assert loaded == {x.tobytes() for x in state.tensors_in(old)}, call


@pytest.mark.parametrize("archive", RELEASES)
def test_the_command_that_began_a_releases_sweep_or_search_continues_it(archive, monkeypatch):
    calls = unpack(archive)
    monkeypatch.setitem(sweep.EXECUTORS, "local", InThisProcess)
    assert [x.state for x in hrl.status("sweep")] == ["done", "stopped", "waiting"]
    finished = next(Path("sweep").glob("*/seed-0/metrics.jsonl"))
    before = finished.read_text()
    runs = hrl.sweep(**calls["sweep"]["sweep"], out="sweep")
    assert [(x.state, x.step) for x in runs] == [("done", 400)] * 3
    assert finished.read_text() == before
    if "search" in calls:
        hrl.sweep(**calls["search"]["sweep"] | {"trials": 3}, out="search")
        assert len(json.loads(Path("search/search.json").read_text())["trials"]) == 3
        assert {x.state for x in hrl.status("search")} == {"done"}


def test_a_key_that_is_newer_than_a_run_takes_the_value_that_keeps_the_run_as_it_was():
    call = unpack("release-8f1a8cb")["option-critic"]["train"]
    hrl.train(**call, out="option-critic", quiet=True)
    assert "level_start: false" in Path("option-critic/config.yaml").read_text()


@pytest.mark.parametrize("archive", ARCHIVES)
def test_stored_datasets_read_the_same_in_every_format(archive):
    unpack(archive)
    for path in Path().glob("datasets/*"):
        stored, anew = hrl.load_dataset(path), hrl.load_dataset("datasets/hrl.h5")
        assert stored.observations.shape == (31, 3) and not stored.terminated.any()
        assert (stored.observations == anew.observations).all()
        assert (stored.actions == anew.actions).all() and (stored.rewards == anew.rewards).all()
    if Path("mega").exists() and archive not in RELEASES:
        assert len(set(hrl.load_dataset("mega").priorities)) > 5


@pytest.mark.parametrize("archive", sorted({*ARCHIVES} - {*RELEASES}))
def test_finished_runs_act_as_they_did_and_go_on(archive):
    runs = unpack(archive)
    hrl.trust(".")
    for run, expected in runs.items():
        actions = first_actions(run, expected["env"])
        assert np.array(actions) == pytest.approx(np.array(expected["actions"]), abs=1e-4), run
        assert hrl.evaluate(run)["episodes"] == 2
        result = hrl.train(f"{run}/config.yaml", out=run, steps=60, quiet=True)
        assert [row["step"] for row in result.evaluations] == [45, 60]
    assert [(x.variant, x.state, x.step) for x in hrl.status("sweep")] == [("ppo", "done", 16)]
    if Path("suite").exists():
        tasks = [(x.task, x.state) for x in hrl.status("suite")]
        assert tasks == [("short", "done"), ("long", "done")]
        assert SweepFolder(Path("suite")).suite.published.scores == {"short": {"other": 0.5}}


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

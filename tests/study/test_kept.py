"""A sweep or search keeps the presets that it began with, and keeps secrets out of its files."""

import shutil
from pathlib import Path

import pytest

import hrl
from hrl.core import yaml_io
from hrl.study import sweep as sweeping
from tests.support.pages import InThisProcess
from tests.support.reports import no_figures, table  # noqa: F401
from tests.support.tools import POINT

PRESET = "agent: {learner: {type: ddpg, hidden: [4], tau: %s}}\neval: {episodes: 1, max_steps: 2}"
BRIEF = {"wandb": "off", "steps": 2, "out": "out", "overrides": {"video.every": 0, "num_envs": 1}}
ENV = """
import gymnasium

def make(api_key):
    return gymnasium.make("Pendulum-v1")
"""


@pytest.fixture(autouse=True)
def _own_preset(monkeypatch):
    Path("presets").mkdir()
    Path("presets/mine.yaml").write_text(PRESET % 0.5)
    monkeypatch.setattr(hrl.presets, "HERE", Path("presets").absolute())
    monkeypatch.setitem(sweeping.EXECUTORS, "local", InThisProcess)


def edit_preset(forget):
    """With `forget`, the folder is like one from before presets were kept."""
    Path("presets/mine.yaml").write_text(PRESET % 0.25)
    for path in Path("out").rglob("presets.json") if forget else ():
        path.unlink()


def taus(runs):
    return [yaml_io.read_file(x.path / "config.yaml")["agent"]["learner"]["tau"] for x in runs]


@pytest.mark.parametrize("forget", [False, True])
def test_new_seeds_and_waiting_variants_get_the_preset_that_the_sweep_began_with(forget):
    grid = {"agent.learner.gamma": [0.8, 0.9]}
    _, second = hrl.sweep("mine", POINT, seeds=0, grid=grid, **BRIEF)
    shutil.rmtree(second.path)
    edit_preset(forget)
    for _ in range(2):
        assert taus(hrl.sweep("mine", POINT, seeds="0-1", grid=grid, **BRIEF)) == [0.5] * 4


@pytest.mark.parametrize("forget", [False, True])
def test_new_trials_get_the_preset_that_the_search_began_with(forget):
    settings = BRIEF | {"search": "agent.learner.gamma=0.8:0.9", "confirm": 1}
    hrl.sweep("mine", POINT, trials=1, **settings)
    edit_preset(forget)
    assert set(taus(hrl.sweep("mine", POINT, trials=2, **settings))) == {0.5}


@pytest.mark.usefixtures("no_figures")
def test_a_secret_among_a_searchs_choices_is_in_no_log_status_or_report(hrl_main, caplog):
    Path("remote.py").write_text(ENV)
    caplog.set_level("INFO", "hrl")
    search = {"env_kwargs.api_key": ["swordfish", "swordfishes"]}
    hrl.sweep("mine", "remote.py:make", search=search, trials=2, confirm=1, **BRIEF)
    hrl.report("out", "report")
    assert "searching env_kwargs.api_key" in caplog.text
    texts = [caplog.text, *(path.read_text() for path in Path("report").iterdir())]
    assert not any("swordfish" in x for x in (*texts, hrl_main("status", "out")[1]))


@pytest.mark.usefixtures("no_figures")
def test_a_secret_on_the_grid_is_in_no_name_status_or_report(hrl_main):
    Path("remote.py").write_text(ENV)
    grid = {"env_kwargs.api_key": ["hunter2-one", "hunter2-two"]}
    for _ in range(2):
        runs = hrl.sweep("mine", "remote.py:make", seeds=0, grid=grid, **BRIEF)
    assert len({run.variant for run in runs}) == len(hrl.status("out")) == 2
    hrl.report("out", "report")
    texts = [path.read_text() for path in (Path("out/sweep.json"), *Path("report").iterdir())]
    assert not any("hunter2" in x for x in (*texts, hrl_main("status", "out", "--json")[1]))

"""The docs and examples of each release run unchanged, and so do subclasses written for it."""

import copy
import re
import shutil
import tarfile
from pathlib import Path

import pytest
import torch

import hrl
from hrl import presets
from hrl.config.resolve import resolve
from hrl.core import registry
from tests.support.pages import blocks, run_page
from tests.support.tools import (
    BITS,
    LINE,
    POINT,
    ROOT,
    collect,
    recorded,
    resumes_exactly,
    saved_state,
    train,
)

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))


def members(suffix):
    for archive in ARCHIVES:
        marks = [pytest.mark.slow] * ("8f1a8cb" not in archive.name)  # the oldest breaks first
        with tarfile.open(archive) as files:
            for name in (name for name in files.getnames() if name.endswith(suffix)):
                yield pytest.param(archive, name, marks=marks, id=f"{archive.name[:-7]}/{name}")


@pytest.mark.parametrize(("archive", "name"), [*members(".md")])
def test_a_released_page_runs(archive, name, hrl_main, monkeypatch):
    shutil.unpack_archive(archive, release := Path("release").resolve(), filter="data")
    same = all(
        (now := ROOT / "examples" / x.name).exists() and now.read_bytes() == x.read_bytes()
        for x in (release / "examples").iterdir()
    )
    if same and (ROOT / name).exists() and blocks(ROOT / name) == blocks(release / name):
        pytest.skip("today's page has the same code, and test_docs runs it")
    run_page(release / name, release / "examples", hrl_main, monkeypatch)


@pytest.mark.parametrize(("archive", "name"), [*members(".yaml")])
def test_a_released_example_trains(archive, name):
    shutil.unpack_archive(archive, ".", filter="data")
    text = Path(name).read_text()
    more = {"dataset": None, "data": {}} if "dataset" in text else {}
    if "flow_policy" in name:
        more = {"dataset": recorded(), "env": POINT}
    if "master_over" in name:
        skills = "metra" if "metra" in name else "diayn"
        more = {"agent__below__load": str(train(skills, steps=4, out="skills").path)}
    overrides = {key.replace("__", "."): value for key, value in more.items()}
    overrides |= {"num_envs": 1, "video.every": 0, "eval.every": 0}
    env = None if "env:" in text else BITS if re.search("iqn|mlsh", name) else POINT
    assert hrl.train(name, env, steps=6, out="run", wandb="off", overrides=overrides).step == 6


def test_old_names_stay():
    assert hrl.Moment is hrl.PolicyInput and hrl.Stint is hrl.PhaseSettings


def test_a_users_module_keeps_a_name_that_a_later_built_in_has_too(monkeypatch):
    built_in = {k: x for k, x in registry.modules().items() if x.__module__.startswith("hrl.")}
    assert len(built_in.keys() - {*registry.NEWER}) == 56, "add the new name to registry.NEWER"
    monkeypatch.setattr(registry, "_modules", dict(built_in))
    for name in registry.NEWER:
        monkeypatch.setattr(built_in[name].Config, "type_name", name)
        hrl.register(name)(type("Mine", (hrl.Stage,), {"process": lambda self, batch: batch}))
        assert registry.lookup(f"hrl.{name}") is built_in[name]
    assert resumes_exactly("her", POINT, 20, 9, agent__stages=list(registry.NEWER))
    for preset in presets.files():
        assert ".Mine" not in str([registry.lookup(x) for x in types_in(resolve(preset).to_data())])


def types_in(data):
    if isinstance(data, dict) and "type" in data:
        yield data["type"]
    for part in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        yield from types_in(part)


@hrl.register("test-released-update")
class OwnUpdate(hrl.modules.DDPG):
    def setup(self):
        super().setup()
        self.first_target = copy.deepcopy(self.target_critics)

    def update(self, batch):
        _, logged = self.update_critics(batch, batch.reward)
        self.updates += 1
        action = self.propose(self.actor, batch.inputs)
        logged |= self.update_actor(action.square().mean(), action, batch)
        self.targets.step()
        return logged


@hrl.register("test-released-hook")
class OwnHook(hrl.modules.SAC):
    calls = 0

    def update_critics(self, batch, target):
        self.calls += 1
        return super().update_critics(batch, target - 1)


@hrl.register("test-released-step")
class OwnStep(hrl.modules.PPO):
    calls = 0

    def step_down(self, loss, outputs, batch, logged):
        self.calls += 1
        return super().step_down(2 * loss, outputs, batch, logged)


def test_a_subclass_with_its_own_update_has_optimizers_targets_and_terms():
    agent = {"type": "test-released-update", "hidden": [4], "start": 4, "batch_size": 4}
    training = collect({"learner": agent, "losses": ["action-penalty"]}, LINE, steps=10)
    learner = training.agent.level.policy
    assert learner.updates == 6 and "train/action-penalty" in training.drain_metrics()
    pairs = zip(learner.first_target.parameters(), learner.target_critics.parameters(), strict=True)
    assert not all(torch.equal(*pair) for pair in pairs)


@pytest.mark.parametrize(("preset", "kind", "calls"), [("sac", "hook", 9), ("ppo", "step", 12)])
def test_an_overridden_step_is_still_called(preset, kind, calls):
    assert resumes_exactly(preset, LINE, 40, 17, agent__learner__type=f"test-released-{kind}")
    assert saved_state("whole")["modules"]["agent.learner"]["calls"] == calls

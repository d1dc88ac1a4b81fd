"""Running the code blocks of a page, on a budget of a few steps in which every learner updates."""

import dataclasses
import importlib.util
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import pytest

import hrl
from hrl.agent import audit
from hrl.config.resolve import resolve
from hrl.run import api
from hrl.study import plan, sweep
from hrl.study.executors import Executor
from hrl.study.search import driver
from hrl.tools.datasets import collect, make
from tests.support.models import DINO, MINI_LM, downloaded
from tests.support.tools import ROOT, lerobot_folder, small

RECORD, MAKE, SEARCH = collect.collect, make.make, driver.run
FEW = {
    "steps": 40, "num_envs": 2, "eval.episodes": 1, "eval.max_steps": 4, "video.every": 0,
    "wandb.mode": "off",
}  # fmt: skip
SHORTENED = (".rollout", ".epochs", ".period", ".warmup", ".joint")


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.M | re.S)


def on_a_small_budget(*arguments, **settings):
    config = resolve(*arguments, **settings)
    adapting = {"agent.phases.trial_episodes": 1} if config.agent.phases else {}
    shorter = {k: x for k, x in small(config).items() if k.endswith(SHORTENED)}
    shorter |= {key: 4 for key in shorter if key.endswith(".rollout")}
    if str(config.env).startswith("Meta-World/"):  # it has an env for each task, and slow goals
        shorter |= {"num_envs": config.num_envs, "env_kwargs.num_goals": 1}
    return resolve(config, FEW | adapting | shorter)


def two_early_updates(request, steps):
    """Replaces the schedule of every learner, also of one whose `Request` is not configurable."""
    return (steps >= 4) + (steps >= 16)


def a_short_recording(policy, *arguments, **settings):
    """The workbench needs two episodes, in which each object is moved a few times."""
    return RECORD(policy, *arguments, **settings | {"steps": 600 if policy == "tinker" else 30})


def two_trials(ready, request, *rest):
    SEARCH(ready, dataclasses.replace(request, trials=2, finalists=1, confirm=1), *rest)


class InThisProcess(Executor):
    def __init__(self, options):
        pass

    def execute(self, jobs, out, check):
        for job in jobs:
            api.train(job.member.config_file, out=job.member.path)
            yield job


def run_line(line, hrl_main):
    """Installing is left to test_install, and the experiments to test_experiments."""
    match shlex.split(line, comments=True):
        case ["hrl", *arguments] | [".venv/bin/hrl", *arguments]:
            status, _, errors = hrl_main(*arguments)
            assert status == 0, f"{line}\n{errors}"
        case ["make", target]:
            plan = subprocess.run(["make", "-nB", target], cwd=ROOT, capture_output=True, text=True)
            assert plan.returncode == 0
            for planned in plan.stdout.splitlines():
                if planned.startswith(".venv/bin/hrl"):
                    run_line(planned, hrl_main)
        case ["python", "-m", module, *_]:
            assert importlib.util.find_spec(module)
        case ["pip", "install", target] if target.partition("[")[0] == ".":
            project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
            assert set(re.findall(r"[\w-]+", target)) <= project["optional-dependencies"].keys()
        case ["pip", "install", "--no-deps", "gym-pusht"]:
            pass
        case ["source", ".venv/bin/activate"]:
            pass
        case _:
            pytest.fail(f"no test runs this line: {line}")


def updates_of(agent):
    """The number of updates of each learner, at every level."""
    trainers = [level.trainer for level in agent.levels()]
    return {str(x): trainer.updates[x.path] for trainer in trainers for x in trainer.loaders}


def run_page(page, examples, hrl_main, monkeypatch):
    if any(re.search(r"(maze|cube)-[a-z-]+-v0", text) for _, text in blocks(page)):
        pytest.importorskip("ogbench", reason="the ogbench extra needs Python 3.12 or earlier")
    if page.name == "robots.md":
        pytest.importorskip("panda_gym", reason="PyBullet has no wheel after Python 3.11")
    if page.name == "inputs.md":
        downloaded(DINO, MINI_LM)
    monkeypatch.setattr(api, "resolve", on_a_small_budget)
    monkeypatch.setattr(plan, "resolve", on_a_small_budget)
    monkeypatch.setattr(plan, "read_seeds", lambda seeds: [0])
    monkeypatch.setattr(driver, "run", two_trials)
    for name in sweep.EXECUTORS:  # each has its own tests
        monkeypatch.setitem(sweep.EXECUTORS, name, InThisProcess)
    monkeypatch.setattr(collect, "collect", a_short_recording)
    monkeypatch.setattr(make, "make", lambda *x, **more: MAKE(*x, **more | {"episodes": 1}))
    monkeypatch.setattr(hrl.Request, "updates_by", two_early_updates)
    runs = []
    monkeypatch.setattr(audit, "never_updated", lambda agent: runs.append(updates_of(agent)) or ())
    Path("examples").symlink_to(examples)
    if "my_robot" in page.read_text():
        lerobot_folder("3.0").rename("my_robot")
    for language, text in blocks(page):
        if named := re.match(r"# (\w+\.(py|yaml))\n", text):
            Path(named[1]).write_text(text)
        elif language == "python":
            exec(text, {"__name__": "__main__"})
        elif language == "sh":
            for line in text.splitlines():
                run_line(line, hrl_main)
        else:
            assert language == "text"
    for updates in runs:
        assert all(updates.values()), f"a learner made no update: {updates}"

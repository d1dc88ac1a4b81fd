"""Compiled acting equals plain acting within rounding, and runs still resume exactly."""

import numpy as np
import optree
import pytest
import torch

import hrl
from hrl import presets
from hrl.agent import trainer
from hrl.capture import acting, compiler
from hrl.config.resolve import resolve
from hrl.envs.task.env_task import EnvTask
from hrl.modules.links.subgoal import Subgoal
from hrl.store import trained_policy
from hrl.training import block
from hrl.training.step import Training
from tests.support.envs import Point
from tests.support.tools import (
    IDLE,
    LINE,
    OFFLINE,
    POINT,
    collect,
    recorded,
    resumes_exactly,
    small,
    stored_rows,
    train,
)
from tests.test_presets import ENVS

IN_PYTHON = {"latent-planner", "legged-planner", "object-planner", "mega", "omega", "skew-fit"}
IN_PYTHON.add("language-her")
"""Presets whose lowest level has images, or a module that needs NumPy."""
QUICK = ("her", "hac", "ppo")


@pytest.fixture(autouse=True)
def _soon(monkeypatch):
    monkeypatch.setattr(acting, "COMPILE_FROM", 3)
    monkeypatch.setattr(block, "LARGEST_SHARE", 0.5)
    monkeypatch.setattr(trainer, "AHEAD", 0.5)


def assert_close(first, second):
    leaves = (optree.tree_leaves(x, namespace="hrl") for x in (first, second))
    for found, wanted in zip(*leaves, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-3, 1e-3, strict=True)


@pytest.mark.parametrize(
    "preset",
    [
        pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK))
        for x in presets.files()
        if x not in IN_PYTHON
    ],
)
def test_a_preset_explores_and_learns_as_it_does_plainly(preset, monkeypatch):
    env, found = ENVS.get(preset, POINT), []
    data = {"dataset": recorded(env), "data.offline_steps": 2} if preset in OFFLINE else {}
    if preset in ("crossq", "xqc"):  # BatchNorm cancels some gradients, whose rounding Adam scales
        data["agent.optimizer"] = {"type": "adam", "eps": 1e-5}
    for start in (3, 10**9):
        monkeypatch.setattr(acting, "COMPILE_FROM", start)
        torch.manual_seed(0)
        training = Training(resolve(preset, small(preset) | {"num_envs": 3} | data, env=env))
        decided = []
        while training.step < 90:
            training.advance()
            decided.append(
                [training.carry.get(x.actor.decided, np.arange(3)) for x in training.agent.levels()]
            )
        found.append(decided)
        assert not training.carry.plain and bool(training.carry.programs) == (start == 3)
    assert_close(*found)


@pytest.mark.parametrize("preset", ["hac", pytest.param("ppo", marks=pytest.mark.slow)])
def test_a_run_that_stops_within_a_block_resumes_exactly(preset):
    assert resumes_exactly(preset, steps=300, pause=231, num_envs=3)


@hrl.register("test-counting")
class Counting(hrl.Network):
    def setup(self):
        self.out, self.calls = torch.nn.Linear(self.sizes.state, self.sizes.outputs), []

    def forward(self, state):
        self.calls.append(len(state))
        return self.out(state)


def test_a_network_that_is_not_marked_as_pure_runs_at_every_step():
    training = collect({"learner": IDLE | {"actor": "test-counting"}}, LINE, 1)
    (network,) = (x for x in training.agent.level.policy.actor.modules() if hasattr(x, "calls"))
    network.calls.clear()
    for _ in range(8):
        training.advance()
    assert len(network.calls) == 8 and "Counting.forward" in training.carry.plain["agent/explore"]


def test_a_network_that_is_replaced_is_the_one_that_acts():
    training = collect({"learner": IDLE}, LINE, 6)
    assert training.carry.programs
    training.agent.level.policy.actor = layer = torch.nn.Linear(2, 2)
    layer.weight.data.zero_()
    while training.step < 10:
        training.advance()
    actions = stored_rows(training.agent.level).action
    assert actions[6:] == pytest.approx(layer.bias.detach().tanh().expand(4, 2).numpy(), abs=1e-6)


def test_with_no_compiler_it_acts_plainly_and_says_so(monkeypatch, caplog):
    def missing(source):
        raise compiler.Unavailable("no compiler")

    monkeypatch.setattr(compiler, "load", missing)
    found = collect({"learner": IDLE, "explore": "ou"}, LINE, 10)
    assert caplog.text.count("acting is not compiled") == 1
    plain = collect({"learner": IDLE, "explore": "ou", "compile": False}, LINE, 10)
    assert_close(stored_rows(found.agent.level), stored_rows(plain.agent.level))


def test_a_loaded_policy_gives_the_same_bits_from_its_first_call(monkeypatch):
    train("sac", LINE, 2)
    monkeypatch.setattr(trained_policy, "COMPILE_FROM", acting.COMPILE_FROM)
    policy, seen = hrl.load_policy("run"), np.array([0.3, -1.0], np.float32)
    actions = [policy(seen) for _ in range(3)]
    assert policy._carry.programs and len({x.tobytes() for x in actions}) == 1
    assert actions[0] == pytest.approx(hrl.load_policy("run")(seen[None])[0], abs=1e-6)


def test_blocks_store_the_rows_that_single_steps_do():
    def level(period, below):
        link = {"type": "subgoal", "period": period, "end_on_arrival": True, "test_rate": 0.3}
        link |= {"radius": 0.1, "bounds": {"low": -0.3, "high": 0.3}}
        return {"learner": IDLE, "explore": "gaussian", "link": link, "below": below}

    agent, found = level(7, level(3, {"learner": IDLE, "explore": "ou"})), []
    for each in (agent, agent["below"], agent["below"]["below"]):
        each["compile"] = False
    for overlap in (True, False):
        training = collect(agent, POINT, 400, num_envs=4, collect={"overlap": overlap})
        found.append([stored_rows(x.level) for x in training.agent.levels()])
    assert len(found[0][2]) == 400 and len(set(found[0][0].extras["below_count"])) > 1
    assert_close(*found)


def test_a_compiled_policy_that_gives_nan_is_named():
    training = collect({"learner": IDLE}, LINE, 6)
    next(training.agent.level.policy.actor.parameters()).data.fill_(torch.nan)
    with pytest.raises(hrl.RunError, match=r"\(ddpg\) gave NaN or infinity in its actions"):
        training.advance()


@hrl.register("test-numpy-arrival")
class NumPyArrival(Subgoal):
    def arrived(self, observation, command):
        return np.linalg.norm(self.position(observation).copy() - command, axis=1) < 0.1


def test_a_numpy_override_of_a_links_helper_gets_no_tensors():
    link = {"type": "test-numpy-arrival", "end_on_arrival": True, "period": 4}
    training = collect({"learner": IDLE, "link": link, "below": {"learner": IDLE}}, POINT, 20)
    assert training.agent.steps >= 5 and len(training.carry.programs) == 1


class Reusing(Point):
    """It overwrites an array in `info`, and from step 65 on its reward reads another key."""

    def __init__(self):
        super().__init__()
        self.count, self.total = np.zeros(1), 0

    def step(self, action):
        self.total += 1
        return super().step(action)

    def extra_info(self):
        self.count[:] = self.total
        return {"count": self.count} | ({"late": 1.0} if self.total >= 65 else {})

    def compute_reward(self, achieved_goal, desired_goal, info):
        costs = 0 * np.sum(info["count"]) + info.get("late", 0.0)
        return super().compute_reward(achieved_goal, desired_goal, info) - costs


@pytest.mark.parametrize("is_deferred", [False, True])
def test_a_block_keeps_each_steps_own_info(is_deferred, monkeypatch):
    monkeypatch.setattr(EnvTask, "scores_in_blocks", is_deferred)
    agent = {"learner": IDLE, "relabel": "her", "compile": False}
    rows = stored_rows(collect(agent, f"{__name__}:Reusing", 80).agent.level)
    assert rows.info["count"].ravel().tolist() == [*range(1, 81)]
    assert rows.info["late"].tolist() == [0] * 64 + [1] * 16

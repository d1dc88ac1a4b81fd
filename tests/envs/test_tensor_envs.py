"""A `VectorEnv` whose arrays are tensors."""

from typing import ClassVar

import numpy as np
import optree
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

import hrl
from hrl.config.resolve import resolve
from hrl.core.batch import Observation
from hrl.core.carry import Carry
from hrl.training.step import Training
from tests.support.gpu import HostReads
from tests.support.tools import IDLE, same, small, stored_rows, train

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
ACTIONS = {
    "box": spaces.Box(-2, 2, (2,)),
    "discrete": spaces.Discrete(3, start=-1),
    "multi": spaces.MultiDiscrete([3, 3], start=[-1, -1]),
}
ENV = f"{__name__}:Points"


class Points(VectorEnv):
    """Lane i's episodes last 3 + i steps. It takes only tensors, and writes to the same ones."""

    hooks: ClassVar = []

    def __init__(self, num_envs, mode="NextStep", actions="box", device="cpu"):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": AutoresetMode(mode)}
        place = spaces.Box(-9, 9, (2,))
        keys = {"observation": spaces.Box(0, 99, (1,)), "achieved_goal": place}
        self.single_observation_space = spaces.Dict(keys | {"desired_goal": place})
        self.single_action_space = ACTIONS[actions]
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.age, self.place, self.goal = (
            torch.zeros(num_envs, n, device=device) for n in (1, 2, 2)
        )
        self.limit = 3 + torch.arange(num_envs, device=device)
        self.seen = {"observation": self.age, "achieved_goal": self.place}
        self.seen["desired_goal"] = self.goal
        self.mode, self.generator = mode, torch.Generator(device)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.generator.manual_seed(seed)
        self.begin((options or {}).get("reset_mask", self.limit > 0))
        self.over = self.limit < 0
        return self.seen, {}

    def begin(self, lanes):
        goal = torch.rand(self.goal.shape, generator=self.generator, device=self.goal.device)
        for own, new in ((self.age, 0), (self.place, 0), (self.goal, goal)):
            own.copy_(torch.where(lanes[:, None], new, own))

    def step(self, actions):
        for hook in self.hooks:
            hook(self)
        self.place += 0.125 * actions.view(self.num_envs, -1)
        self.age += 1
        if self.mode == "NextStep":
            self.begin(self.over)
        reward = self.compute_reward(self.place, self.goal, {})
        self.over, info = self.age[:, 0] >= self.limit, {"success": reward == 0}
        if self.mode == "SameStep":
            final = {key: value.clone() for key, value in self.seen.items()}
            info |= {"final_obs": final, "_final_obs": self.over}
            self.begin(self.over)
        return self.seen, reward, torch.zeros_like(self.over), self.over, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -(torch.linalg.norm(achieved_goal - desired_goal, dim=-1) > 0.25).float()


@pytest.fixture(autouse=True)
def _as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "__array__", None)
    monkeypatch.setattr(Points, "hooks", [])


def start(source, changes=(), env=ENV, **kwargs):
    settings = {"num_envs": 3, "env_kwargs": kwargs, "device": kwargs.get("device", "cpu")}
    return Training(resolve(source, settings | dict(changes), env=env))


def advanced(training, steps):
    while training.step < steps:
        training.advance()
    return training


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_every_row_holds_what_the_env_did(mode, device):
    agent = {"learner": IDLE, "explore": ["ou", "epsilon"], "relabel": "her"}
    training = advanced(start({"agent": agent}, mode=mode, device=device), 90)
    assert (training._collector is None) == (mode == "Disabled")
    replay = training.agent.level.replay
    rows = replay.gather(replay.between(0 * replay.head, replay.head))
    before, after = rows.observation, rows.next_observation
    assert len(rows) == training.step and (after.state == before.state + 1).all()
    assert (rows.cut == (after.state[:, 0] == 3 + replay.lane(rows.rows))).all()
    moves = after.achieved_goal - before.achieved_goal
    np.testing.assert_allclose(moves, 0.25 * rows.action, atol=1e-6)
    assert (rows.reward == -1 * (np.hypot(*(after.achieved_goal - rows.goal).T) > 0.25)).all()
    assert (rows.goal == rows.next_goal).all() and not rows.goal_free_reward.any()


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_noise_on_the_device_begins_anew_with_each_episode(mode):
    agent = {"learner": IDLE, "explore": {"type": "ou", "std": 1, "theta": 1e-9}}
    training = start({"agent": agent}, mode=mode)
    explorer = training.agent.level.get("explore.0")
    explorer.rng = type("Steady", (), {"normal": lambda *given: np.full(given[-1], 0.1)})()
    for weight in training.agent.level.policy.actor.parameters():
        weight.data.zero_()
    rows = stored_rows(advanced(training, 90).agent.level)
    np.testing.assert_allclose(rows.action[:, :1], 0.1 * rows.next_observation.state, atol=1e-6)


CASES = [("her", "box"), ("sac-her", "box"), ("dqn-her", "discrete")]
CASES += [("ppo", actions) for actions in ACTIONS]
CASES += [("hac", "box"), ("hiro", "box"), ("option-critic", "discrete"), ("ppo-recurrent", "box")]


@pytest.mark.parametrize(("preset", "actions"), CASES)
def test_the_host_reads_nothing_within_a_block_of_steps(preset, actions):
    rollout = {"option-critic": "agent.below.learner.rollout"}.get(preset, "agent.learner.rollout")
    changes = small(preset) | ({rollout: 48} if preset.startswith(("ppo", "option")) else {})
    training, totals = start(preset, changes, mode="SameStep", actions=actions), []
    Points.hooks.append(lambda env: totals.append(reads.calls.total()))
    with HostReads() as reads:
        advanced(training, 96)
    assert len(totals) == 32 and np.flatnonzero(np.diff(totals)).tolist() == [15]
    *_, lowest = training.agent.levels()
    assert lowest.trainer.updates[lowest.level.policy.path] == (
        2 if rollout in changes and changes[rollout] == 48 else 23
    )


@pytest.mark.parametrize(("preset", "actions"), CASES[:-1])  # the meta device has no GRU
def test_acting_on_a_device_mixes_in_no_tensor_of_the_host(preset, actions):
    """The meta device, like a GPU, refuses to work with those. It has no values to read."""
    training, meta = start(preset, small(preset), actions=actions), torch.device("meta")
    agent, carry = training.agent, Carry(3, meta)
    for level in (x.level for x in agent.levels()):
        level.policy.device = level.inputs._device = meta
        for network in vars(level.policy).values():
            if isinstance(network, torch.nn.Module):
                network.to(meta)
    seen = Observation(*(torch.empty(3, size, device=meta) for size in (1, 0, 2, 0)))
    for agent.clock in (0, 100):
        action = agent.act(seen, seen.achieved_goal, carry, True, explore=True)
        agent.advance(seen, seen.achieved_goal, carry, True, seen.state[:, 0] > 0)
        given = training.task.contract.units.convert(action)
        assert given.is_meta and given.shape == (3, *ACTIONS[actions].shape)
        assert all(x.is_meta for group in carry.groups.values() for x in group.values())


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_hierarchy_stores_the_same_rows_as_through_the_host(mode):
    link = {"type": "subgoal", "period": 3, "end_on_arrival": True, "radius": 0.2}
    link["bounds"] = {"low": -0.5, "high": 0.5}
    agent, found = {"learner": IDLE, "link": link, "below": {"learner": IDLE}}, []
    for is_ahead in (True, False):
        training = start({"agent": agent}, mode=mode)
        assert training._collector is not None
        training._collector = training._collector if is_ahead else None
        found.append([stored_rows(x.level) for x in advanced(training, 96).agent.levels()])
    assert set(found[0][0].extras["duration"]) == {1, 2, 3}
    for ahead, plain in zip(*(optree.tree_leaves(x, namespace="hrl") for x in found), strict=True):
        np.testing.assert_allclose(ahead, plain, atol=1e-6)


@pytest.mark.parametrize("actions", ["discrete", "multi"])
def test_ppo_learns_the_same_as_through_the_host(actions):
    changes, found = small("ppo") | {"agent.learner.rollout": 12, "agent.normalizer": None}, []
    for is_ahead in (True, False):
        training = start("ppo", changes, mode="SameStep", actions=actions)
        training._collector = training._collector if is_ahead else None
        found.append(advanced(training, 48).snapshot()["modules"])
    assert same(*found)


@pytest.mark.parametrize("preset", ["her", "hac"])
@pytest.mark.parametrize("device", DEVICES)
def test_a_run_keeps_to_its_budget_is_evaluated_and_resumes(device, preset):
    counted = []
    Points.hooks.append(lambda env: counted.append(env.num_envs))
    more = {"num_envs": 3, "env_kwargs": {"mode": "SameStep", "device": device}, "device": device}
    assert train(preset, ENV, 57, **more).evaluations[-1]["eval/length"] == (3 + 4 + 5) / 3
    assert train(preset, ENV, 63, **more).step == 63
    assert counted.count(3) == 63 / 3 + 2 * 5  # each evaluation takes five steps
    observations, _ = Points(4, device=device).reset(seed=0)
    assert hrl.load_policy("run", device)(observations).shape == (4, 2)


def test_steps_ahead_sets_the_block_and_is_refused_where_it_would_do_nothing():
    short = {"collect.steps_ahead": 4}
    assert len(advanced(start("ddpg", short), 1)._collector.waiting) == 3
    assert advanced(start("planner", small("planner")), 30).step >= 30
    with pytest.raises(hrl.InputError, match=r"\(planner\) is not marked with takes_tensors"):
        start("planner", short)
    with pytest.raises(hrl.InputError, match=r"\(go-explore\) is not marked with takes_tensors"):
        start("her", short | {"agent.explore": "go-explore"})
    with pytest.raises(hrl.InputError, match="not a VectorEnv of tensors"):
        Training(resolve("ppo", short, env="CartPole-v1"))


def test_an_env_that_fails_within_a_block_is_named():
    training = start("ddpg")
    Points.hooks.append(lambda env: 1 / 0)
    with pytest.raises(hrl.RunError, match="Points: the env's step raised ZeroDivisionError"):
        training.advance()


class TakesNumPy(Points):
    def step(self, actions):
        return super().step(torch.from_numpy(actions))


def test_an_env_may_give_tensors_and_take_numpy():
    training = advanced(start("her", small("her"), f"{__name__}:TakesNumPy"), 30)
    assert stored_rows(training.agent.level).next_observation.achieved_goal.any()

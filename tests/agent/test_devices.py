"""Captured updates, and replay on a device."""

import pytest
import torch

import hrl
from hrl.capture.tape import Tape
from hrl.run.loop.training import Training
from hrl.run.resolve import resolve
from tests.support.tools import BITS, OFFLINE, POINT, recorded, same, saved_state, train

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize(
    "preset", ["her", "td3-her", "sac-her", "dqn-her", "iqn", "mega", *OFFLINE]
)
def test_updates_never_wait_for_the_host_and_a_tape_of_them_gives_the_same_bits(preset):
    env, states = BITS if preset in ("dqn-her", "iqn", "discrete-bcq") else POINT, []
    key = "agent.below.graphs" if preset == "hiql" else "agent.graphs"
    for graphs in (False, None):
        training = Training(resolve(preset, {key: graphs}, env=env, dataset=recorded(env)))
        agent = list(training.agent.levels())[-1]
        for step in range(22):
            if step == 12 and preset == "her":
                agent.level.policy.critic_optimizer.lr = 0.1
            training.advance()
        states.append([training.snapshot()["modules"], training.drain_metrics()])
    captured = agent.trainer._update[agent.level.policy].__self__.graphs
    assert captured and all(captured.values()) and same(*states)


@pytest.mark.parametrize("preset", ["ppo", "a2c"])
def test_a_captured_step_follows_schedules(preset):
    falling = {"start": 0.01, "end": 0.001, "steps": 90}
    for graphs in (False, True):
        settings = {"agent__learner__lr": falling, "agent__learner__entropy": falling}
        train(preset, out=str(graphs), agent__graphs=graphs, **settings)
    assert same(saved_state("True")["modules"], saved_state("False")["modules"])


def test_a_tape_knows_when_python_has_read_a_tensor():
    for work, repeatable in ((torch.sum, True), (bool, False), (torch.nonzero, False)):
        with Tape() as tape:
            work(torch.ones(1))
        assert tape.repeatable == repeatable


def test_a_users_loss_term_runs_on_every_update():
    @hrl.register("counted")
    class Counted(hrl.LossTerm):
        calls = 0

        def loss(self, action, batch):
            self.calls += 1
            return action.sum() * 0

    train("ddpg", steps=84, agent__losses="counted")
    assert saved_state("run")["modules"]["agent.losses.0"]["calls"] == 20


@pytest.mark.parametrize(
    ("preset", "env", "more"),
    [
        ("her", POINT, {"agent__learner__n_step": 3}),
        ("planner", POINT, {"agent__below__device_replay": True}),
        ("drqn", "hrl/Catch-v0", {"task__frames": 2}),
    ],
)
def test_replay_on_the_device_learns_the_same_and_resumes(preset, env, more):
    train(preset, env, 80, "host", **{k: x for k, x in more.items() if "device" not in k})
    for steps in (30, 80):
        train(preset, env, steps, "device", agent__device_replay=True, **more)
    assert same(saved_state("host")["modules"], saved_state("device")["modules"])


@needs_cuda
@pytest.mark.parametrize("preset", ["her", "sac-her"])
def test_graphs_and_device_replay_on_cuda_learn_as_plain_updates_do(preset):
    plain = train(preset, steps=150, out="plain", device="cuda")
    fast = train(preset, steps=150, device="cuda", agent__graphs=True, agent__device_replay=True)
    losses = [run.metrics[0]["train/critic_loss"] for run in (plain, fast)]
    assert losses[0] == pytest.approx(losses[1], rel=0.05)

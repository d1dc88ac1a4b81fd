"""Replay and updates on a device."""

import pytest
import torch

from tests.support.tools import POINT, same, saved_state, train

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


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

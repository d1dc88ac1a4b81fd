"""Replay and updates on a device."""

import numpy as np
import pytest
import torch

import hrl
from hrl.config.resolve import resolve
from hrl.core import state
from hrl.learn import precision
from hrl.nets.mlp import MLP
from hrl.training.step import Training
from tests.support.envs import Point
from tests.support.tools import BITS, POINT, same, saved_state, small, train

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
    host, device = (state.tensors_in(saved_state(x)["modules"]) for x in ("host", "device"))
    for ours, theirs in zip(host, device, strict=True):  # square roots may differ in the last bit
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


@needs_cuda
@pytest.mark.parametrize("preset", ["her", "sac-her"])
def test_graphs_and_device_replay_on_cuda_learn_as_plain_updates_do(preset):
    off = {"agent.graphs": False, "agent.device_replay": False}
    plain = train(preset, steps=150, out="plain", device="cuda", **off)
    fast = train(preset, steps=150, device="cuda")
    losses = [run.metrics[0]["train/critic_loss"] for run in (plain, fast)]
    assert losses[0] == pytest.approx(losses[1], rel=0.05)


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)


def test_a_run_made_for_a_gpu_is_played_and_resumed_without_one(no_gpu, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(Training, "_on_cuda", True)
        patch.setattr(torch.cuda, "get_rng_state", lambda: torch.zeros(16, dtype=torch.uint8))
        train(steps=20, device="auto", precision="tf32")
    assert "so on this CPU the run uses float32" in caplog.text
    assert hrl.evaluate("run") == hrl.evaluate("run", overrides={"device": "auto"})
    seen = Point().reset(seed=0)[0]
    assert (hrl.load_policy("run", "auto")(seen) == hrl.load_policy("run")(seen)).all()
    for key, value in (("device", "cuda"), ("device", "gpu"), ("precision", "bf16")):
        with pytest.raises(hrl.InputError, match=key):
            hrl.evaluate("run", overrides={key: value})
        with pytest.raises(hrl.InputError, match="device"):
            hrl.load_policy("run", value)
    assert train(steps=30).step == 30 and "this run moves to the CPU" in caplog.text


def test_less_precision_is_refused_on_a_cpu():
    with pytest.raises(hrl.InputError, match="device=cuda or device=auto"):
        train(precision="bf16")


@pytest.fixture
def served(no_gpu, monkeypatch):
    monkeypatch.setattr(precision, "is_supported", lambda device: True)


def test_tf32_holds_within_updates_and_nowhere_else(served, monkeypatch):
    flags, forward, seen = torch.backends.cuda.matmul, MLP.forward, set()
    before = flags.fp32_precision

    def spy(self, x):
        seen.add((torch.is_grad_enabled(), flags.fp32_precision))
        return forward(self, x)

    monkeypatch.setattr(MLP, "forward", spy)
    train("ddpg", steps=20, device="auto", precision="tf32")
    assert seen == {(False, before), (False, "tf32"), (True, "tf32")}  # acting, targets, losses
    with pytest.raises(KeyError), precision.tf32():
        raise KeyError
    assert flags.fp32_precision == before != "tf32"


@pytest.mark.parametrize(("preset", "env"), [("sac-her", POINT), ("dqn", BITS), ("ppo", POINT)])
def test_bf16_changes_losses_only_by_rounding(preset, env, served):
    def logged(digits):
        changes = small(preset) | {"device": "auto", "precision": digits, "num_envs": 1}
        training = Training(resolve(preset, changes, env=env))
        while training.step < 24:
            training.advance()
        return training.drain_metrics()

    full, brief = logged("float32"), logged("bf16")
    assert brief != full and brief == pytest.approx(full, rel=0.05, abs=0.01)
    assert not torch.is_autocast_enabled("cpu")


def test_under_bf16_an_mlp_still_tells_close_values_apart():
    network, inputs = MLP(2, [8], 1), torch.randn(50, 2, generator=torch.Generator().manual_seed(0))
    network.layers[-1].bias.data.fill_(-100)
    with precision.bf16(torch.device("cpu")):
        values = network(inputs)
    np.testing.assert_allclose(values.detach(), network(inputs).detach(), atol=0.03)


def test_bf16_says_which_learner_it_cannot_reach(served, caplog):
    @hrl.register("test-plain-update")
    class OwnUpdate(hrl.Learner):
        request = hrl.Request(4, start=4)

        def update(self, batch):
            return {}

    train("ddpg", steps=8, device="auto", precision="bf16", agent__modules="test-plain-update")
    assert "no effect on agent.modules.0 (test-plain-update)" in caplog.text


@needs_cuda
@pytest.mark.parametrize("digits", ["tf32", "bf16"])
def test_less_precision_on_cuda_resumes_exactly(digits):
    for steps, out in ((150, "whole"), (70, "parts"), (150, "parts")):
        train("sac-her", steps=steps, out=out, device="cuda", precision=digits)
    assert same(saved_state("whole")["modules"], saved_state("parts")["modules"])
    assert hrl.evaluate("whole", overrides={"device": "cuda"})["episodes"] == 2

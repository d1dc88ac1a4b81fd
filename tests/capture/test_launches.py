"""Several updates for each launch give what one at a time would."""

import pytest
import torch

import hrl
from hrl.agent import prefetch
from hrl.capture import launches
from hrl.config.resolve import resolve
from hrl.training.step import Training
from tests.support import gpu
from tests.support.tools import BITS, OFFLINE, POINT, recorded, same, saved_state, small, train

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def settings(preset, **more):
    """Three updates for each step of all envs, so that TD3's delay falls now here, now there."""
    level = "agent.below" if preset == "hiql" else "agent"
    own = {"learner.batch_size": 64, "learner.updates_per_step": 1, "compile": False}
    own |= {"learner.lr": 0.001} | more  # a scheduled rate is set between updates
    data = {"dataset": recorded()} if preset in OFFLINE else {"num_envs": 3}
    return data | {f"{level}.{key}": value for key, value in own.items()}


def start(preset, device="cpu", **more):
    changes = small(preset) | settings(preset, **more) | {"device": device}
    return Training(resolve(preset, changes, env=BITS if preset == "dqn-her" else POINT))


def trained(training, steps):
    while training.step < steps:
        training.advance(steps)
    return [training.snapshot()["modules"], training.drain_metrics()]


@pytest.fixture
def short_samples(monkeypatch):
    monkeypatch.setattr(prefetch, "MAX_ROWS", 4 * 64)


@pytest.mark.parametrize("preset", ["her", "sac-her", "td3-her", "dqn-her", "hiql", "crl", "bcq"])
def test_a_launch_of_several_updates_gives_the_same_bits(preset, monkeypatch, short_samples):
    plain = trained(start(preset), 42)
    launched = gpu.pretend(monkeypatch)
    assert same(plain, trained(start(preset), 42))
    assert len(launched) > len(set(launched)) > 0


@needs_cuda
@pytest.mark.parametrize("preset", ["her", "sac-her", "td3-her", "hiql"])
def test_on_cuda_too(preset, monkeypatch):
    training = start(preset, "cuda")
    together = trained(training, 150)
    *_, lowest = training.agent.levels()
    assert all(x.launches.launches for x in lowest.trainer.updaters.values())
    monkeypatch.setattr(launches, "MAX_GRAPHS", 0)
    assert same(together, trained(start(preset, "cuda"), 150))


def test_chores_fall_on_their_steps_and_a_resume_within_a_sample_is_exact(
    monkeypatch, short_samples
):
    more = settings("gciql") | {"log.every": 27}
    plain = train("gciql", steps=60, out="plain", **more)
    launched = gpu.pretend(monkeypatch)
    train("gciql", steps=22, **more)
    rows = train("gciql", steps=60, **more).metrics
    assert launched and [row["step"] for row in rows] == [22, 22, 27, 54, 60, 60]
    assert rows[3]["train/value"] == plain.metrics[1]["train/value"]
    assert same(saved_state("plain")["modules"], saved_state("run")["modules"])


def test_offline_steps_end_where_the_run_goes_online(monkeypatch):
    gpu.pretend(monkeypatch)
    changes = small("gciql") | {"data.offline_steps": 5}
    training = Training(resolve("gciql", changes, env=POINT, dataset=recorded()))
    training.advance(100)
    assert training.step == training.agent.trainer.offline == 5


@pytest.mark.parametrize("batch_size", [64, 10])
def test_the_host_waits_for_no_single_update(batch_size, monkeypatch):
    launched = gpu.pretend(monkeypatch)
    trained(training := start("bc", **{"learner.batch_size": batch_size}), 64)
    launched.clear()
    with gpu.HostReads() as reads:
        training.advance(1000)
    assert training.step == 128 and reads.calls == {"tolist": 1}
    assert len(launched) == (4 if batch_size == 64 else 0)


def test_a_network_that_is_replaced_is_the_one_that_learns(monkeypatch, short_samples):
    def run():
        trained(training := start("bc"), 20)
        learner = training.agent.level.policy
        learner.actor = start("bc").agent.level.policy.actor
        return trained(training, 40)

    plain, launched = run(), gpu.pretend(monkeypatch)
    assert same(plain, run()) and len(set(launched)) == 2


@hrl.register("test-own-term")
class OwnTerm(hrl.LossTerm):
    def loss(self, action, batch):
        return action.square().mean()


@hrl.register("test-one-row-less")
class OneRowLess(hrl.Stage):
    def process(self, batch):
        return batch[1:]


@pytest.mark.parametrize(
    "more",
    [{"losses": "test-own-term"}, {"priorities": "prioritized"}, {"stages": "test-one-row-less"}],
)
def test_users_code_priorities_and_uneven_samples_get_one_update_at_a_time(more, monkeypatch):
    plain, launched = trained(start("ddpg", **more), 24), gpu.pretend(monkeypatch)
    assert same(plain, trained(start("ddpg", **more), 24)) and not launched


def test_a_loss_that_is_not_finite_is_named(monkeypatch, short_samples):
    launched = gpu.pretend(monkeypatch)
    trained(training := start("bc"), 20)
    next(training.agent.level.policy.actor.parameters()).data.fill_(torch.nan)
    with pytest.raises(hrl.RunError, match=r"\(bc\) gave NaN or infinity as \w*loss"):
        training.advance(40)
    assert launched

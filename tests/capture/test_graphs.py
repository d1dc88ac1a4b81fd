"""When a recording is replayed, and when it is refused."""

import numpy as np
import pytest
import torch

import hrl
from hrl.capture import compiler, graphs
from hrl.capture.graphs import Graphs
from hrl.capture.tape import Tape
from hrl.core.train_batch import GoalSet, TrainBatch
from hrl.learn.modes import Modes
from tests.support.tools import saved_state, train


def batch(value=1.0, rows=4, **more):
    return TrainBatch(*(torch.full((rows,), float(value)) for _ in range(5)), **more)


class StandIn(hrl.Module):
    """A learner and its driver in one, whose update is any function."""

    pure = True
    terms, hooks, due, device = (), (), (), torch.device("cpu")
    modes = Modes([])

    def __init__(self, work, count):
        self.learner, self.work, self.gradient_steps = self, work, count or 0

    def update(self, batch):
        return self.work(batch)


def captured(work, count=None):
    return Graphs(StandIn(work, count), compile=True)


def total(batch):
    return {"x": batch.reward.sum()}


@pytest.mark.parametrize("count", [None, 1000])
def test_a_replay_reads_nested_tensors_and_floats_and_writes_back(count):
    calls = []

    def work(batch):
        calls.append(1)
        low, _ = batch.bounds
        low -= 1
        batch.errors.copy_(batch.sets["a"].inputs + low)
        return {"x": batch.raw.extras["y"].sum()}

    update = captured(work, count).update
    for i in (0.0, 1.0, 2.0, 3.0, 3.0, 4.0):
        goals, raw = GoalSet(torch.full((4,), i), None), batch(extras={"y": torch.tensor([i, 1])})
        given = batch(sets={"a": goals}, raw=raw, errors=torch.zeros(4), bounds=(2 * i, 0.0))
        assert update(given)["x"] == i + 1
        assert given.errors.tolist() == [3 * i - 1] * 4
    assert len(calls) == (1 if count else 2)


@pytest.mark.parametrize(
    ("read", "reason"),
    [
        (lambda x: x * x.sum().item(), "reads a tensor's value"),
        (lambda x: x if x.sum() > 0 else -x, "reads a tensor's value"),
        (lambda x: x * x.tolist()[0], "tolist"),
        (lambda x: x * float(x.numpy()[0]), "numpy"),
        (lambda x: x * float(np.asarray(x)[0]), "__array__"),
        (lambda x: x[x > 2], "mask"),
        (lambda x: x.nonzero(), "nonzero"),
        (lambda x: x * torch.from_numpy(np.ones(4)), "NumPy"),
    ],
)
def test_an_update_that_reads_a_tensor_runs_plainly_and_says_why(read, reason):
    made = captured(lambda batch: {"x": read(batch.reward).sum()}, 1000)
    for i in range(6):
        assert made.update(batch(i))["x"] == read(batch(i).reward).sum()
    assert made.status.startswith("not compiled") and reason in made.status


@pytest.mark.parametrize(
    ("work", "reason"),
    [
        (lambda x: x.sum(0) * 2, None),
        (lambda x: x[torch.arange(3), 0], "on the host"),
        (lambda x: torch.ones(3).to(x.device), "on the host"),
        (lambda x: x.clone().index_put_((x > 0,), x.sum()), "mask"),
        (lambda x: torch.normal(x, x), "normal"),
        (torch.linalg.inv, "linalg"),
    ],
)
def test_what_would_crash_a_cuda_graph_is_an_obstacle_on_a_device(work, reason):
    x = torch.ones(3, 3, device="meta")
    with Tape(x.device) as tape:
        work(x)
    assert tape.obstacle is None if reason is None else reason in tape.obstacle


@pytest.mark.parametrize("tiny", [lambda x: 0 * x + 1e-40, lambda x: (x - 96).exp()])
def test_compiled_code_keeps_denormal_numbers(tiny):
    made = captured(lambda batch: {"x": tiny(batch.reward).log().sum()}, 1000)
    assert torch.isclose(made.update(batch())["x"], tiny(torch.ones(4)).log().sum())
    assert made.status == "compiled"


def test_the_saved_kinds_decide_which_shapes_are_compiled(monkeypatch):
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 2)
    driver = StandIn(total, 1000)
    for sizes in ([2, 3, 4], [4, 3]):
        made = Graphs(driver, compile=True)
        assert [made.update(batch(rows=n))["x"] for n in sizes] == sizes
    assert len(driver._compiled) == 2 and [x._own[0].numel() for x in made.graphs.values()] == [3]
    assert made.status == "compiled, except for batches of rare shapes"


def test_without_a_compiler_the_recording_is_replayed_and_says_why(monkeypatch):
    monkeypatch.setattr(compiler, "_FLAGS", "-no-such-flag")
    made = captured(lambda batch: {"x": (batch.reward * 17).sum()}, 1000)
    assert [made.update(batch(i))["x"] for i in range(6)] == [68 * i for i in range(6)]
    assert "cannot be compiled" in made.status and "no-such-flag" in made.status


def test_a_library_is_built_once_and_also_where_nothing_can_be_cached(monkeypatch, tmp_path):
    source = 'extern "C" int answer() { return %d; }'
    assert compiler.load(source % 1).answer() == 1
    compiler.load.cache_clear()
    with monkeypatch.context() as patch:
        patch.delattr(compiler, "_build")
        assert compiler.load(source % 1).answer() == 1
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert compiler.load(source % 2).answer() == 2


def test_a_users_loss_term_that_counts_runs_on_every_update():
    @hrl.register("counted")
    class Counted(hrl.LossTerm):
        calls = 0

        def loss(self, action, batch):
            self.calls += 1
            return action.sum() * 0

    train("ddpg", steps=84, agent__losses="counted")
    assert saved_state("run")["modules"]["agent.losses.0"]["calls"] == 20

"""When a recording is replayed, and when it is refused."""

import numpy as np
import pytest
import torch

import hrl
from hrl.capture import compiler, graphs
from hrl.capture.graphs import Graphs
from hrl.core.train_batch import GoalSet, TrainBatch
from tests.support.tools import saved_state, train


def batch(value=1.0, rows=4, **more):
    return TrainBatch(*(torch.full((rows,), float(value)) for _ in range(5)), **more)


def captured(work, count=None, **more):
    return Graphs(work, torch.Generator(), name="mine", count=count and (lambda: count), **more)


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

    update = captured(work, count, audited=False).update
    for i in (0.0, 1.0, 2.0, 3.0, 3.0, 4.0):
        goals, raw = GoalSet(torch.full((4,), i), None), batch(extras={"y": torch.tensor([i, 1])})
        given = batch(sets={"a": goals}, raw=raw, errors=torch.zeros(4), bounds=(2 * i, 0.0))
        assert update(given)["x"] == i + 1
        assert given.errors.tolist() == [3 * i - 1] * 4
    assert len(calls) == 2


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
def test_an_update_that_reads_a_tensor_runs_plainly_and_says_why_once(read, reason, caplog):
    update = captured(lambda batch: {"x": read(batch.reward).sum()}, 1000).update
    for i in range(6):
        assert update(batch(i))["x"] == read(batch(i).reward).sum()
    (message,) = caplog.messages
    assert "mine" in message and reason in message


@pytest.mark.parametrize("change", ["number", "tensor", "branch"])
@pytest.mark.parametrize("since", [2, 100])
def test_an_audit_finds_python_values_that_have_changed(change, since):
    reasons, tensors = [], [torch.zeros(()), torch.ones(())]

    def work(batch):
        x, late = batch.reward.sum(), int(step >= since)
        if change == "branch":
            return {"x": x + 1 if late else x * 1}
        return {"x": x + (late if change == "number" else tensors[late])}

    update, results = captured(work, on_fallback=reasons.append).update, []
    for step in range(130):  # noqa: B007
        results.append(update(batch())["x"].item())
    assert len(reasons) == 1 and results[:since] == [4] * since
    assert results.index(5) == (2 if since == 2 else 127) and results[-1] == 5


def test_the_saved_kinds_decide_which_shapes_are_compiled(monkeypatch):
    monkeypatch.setattr(graphs, "MOST", 2)
    kinds = []
    for sizes in ([2, 3, 4], [4, 3]):
        made = captured(total, 1000, compiled=lambda: kinds)
        assert [made.update(batch(rows=n))["x"] for n in sizes] == sizes
    assert len(kinds) == 2 and [x._own[0].numel() for x in made.graphs.values()] == [3]


def test_without_a_compiler_the_tape_runs_and_says_why_once(monkeypatch, caplog):
    monkeypatch.setattr(compiler, "_FLAGS", "-no-such-flag")
    update = captured(lambda batch: {"x": (batch.reward * 17).sum()}, 1000).update
    assert [update(batch(i))["x"] for i in range(6)] == [68 * i for i in range(6)]
    (message,) = caplog.messages
    assert "cannot be compiled" in message and "no-such-flag" in message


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

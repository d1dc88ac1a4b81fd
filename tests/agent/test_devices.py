"""What a GPU needs of updates and of replay, as far as a CPU can show it."""

import pytest
import torch
from torch.utils import _pytree as trees
from torch.utils._python_dispatch import TorchDispatchMode

import hrl
from hrl.agent import graphs
from hrl.run.resolve import resolve
from hrl.run.training import Training
from tests.support.tools import BITS, OFFLINE, POINT, recorded, same, saved_state, small, train

SYNCING = ("_local_scalar_dense", "nonzero", "masked_select", "equal", "lift_fresh")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


class Tape(TorchDispatchMode):
    """Stands in for a graph: it notes operations, and runs them again on the same tensors."""

    def __init__(self):
        super().__init__()
        self.operations, self.fresh = [], True

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        assert operation.overloadpacket.__name__ not in SYNCING
        result = operation(*arguments, **keywords or {})
        self.operations.append((operation, arguments, keywords or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        operations, self.fresh = [] if self.fresh else self.operations, False
        for operation, arguments, keywords, result in operations:
            if operation.is_view or torch.Tag.inplace_view in operation.tags:
                continue
            anew = operation(*arguments, **keywords)
            for old, new in zip(trees.tree_leaves(result), trees.tree_leaves(anew), strict=True):
                if old is not None:
                    old.data.copy_(new)


def taped(work, generator):
    with Tape() as tape:
        scalars = work()
    return tape.replay, scalars


@pytest.mark.parametrize(
    "preset", ["her", "td3-her", "sac-her", "dqn-her", "iqn", "mega", *OFFLINE]
)
def test_updates_never_wait_for_the_host_and_can_be_replayed(preset, monkeypatch):
    monkeypatch.setattr(graphs, "capture", taped)
    monkeypatch.setattr(graphs, "aside", lambda work: work())
    env, states = BITS if preset in ("dqn-her", "iqn", "discrete-bcq") else POINT, []
    for graphed in (False, True):
        training = Training(resolve(preset, small(preset), env=env, dataset=recorded(env)))
        agent = list(training.agent.levels())[-1]
        captured = graphs.Graphs(learner := agent.level.get("learner"))
        if graphed:
            agent.trainer._update[learner] = captured.update
        for _ in range(14):
            training.advance()
        states.append([training.snapshot()["modules"], training.drain_metrics()])
    assert captured._graphs and same(*states)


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


def test_a_module_that_needs_the_host_is_named():
    with pytest.raises(hrl.InputError, match=r"stages.0 \(rnd\) reads observations"):
        train(agent__device_replay=True, agent__stages="rnd")


@needs_cuda
@pytest.mark.parametrize("preset", ["her", "sac-her"])
def test_graphs_and_device_replay_on_cuda_learn_as_plain_updates_do(preset):
    plain = train(preset, steps=150, out="plain", device="cuda")
    fast = train(
        preset, steps=150, device="cuda", agent__cuda_graphs=True, agent__device_replay=True
    )
    losses = [run.metrics[0]["train/critic_loss"] for run in (plain, fast)]
    assert losses[0] == pytest.approx(losses[1], rel=0.05)

"""What a learner gets, wherever replay lives."""

import dataclasses

import numpy as np
import optree
import pytest
import torch

import hrl
from hrl.agent.placement import replay_device
from hrl.agent.prefetch import Prefetch
from hrl.config.resolve import resolve
from hrl.core import state, state_file
from hrl.core.arrays import move_all
from hrl.training.step import Training
from tests.support.tools import BITS, IDLE, POINT, collect, recorded, same, sample, small

HINDSIGHT = {"learner": IDLE, "relabel": "her", "normalizer": "running", "explore": "warmup"}


@hrl.register("test-numpy-stage")
class NumPyStage(hrl.modules.RewardScale):
    def usable(self, rows):
        return rows.astype(np.int32) % 2 == 0

    def process(self, batch):
        batch.reward = batch.reward + batch.observation.state.astype(np.float32)[:, 0]
        return batch


@hrl.register("test-numpy-goals")
class NumPyGoals(hrl.modules.Hindsight):
    def goals(self, rows):
        return super().goals(rows).astype(np.float32) + 1


@hrl.register("test-numpy-normalizer")
class NumPyNormalizer(hrl.modules.RunningNormalizer):
    def normalize(self, features):
        return np.tanh(features.astype(np.float32))


@hrl.register("test-chunks")
class Chunks(hrl.modules.DDPG):
    reads_raw = True

    @property
    def request(self):
        return dataclasses.replace(super().request, windows=hrl.Windows(3, chunked=True))


NUMPY = {
    "stages": ["value-range", "test-numpy-stage", "reward-scale"],
    "relabel": "test-numpy-goals",
    "normalizer": "test-numpy-normalizer",
}


def leaves(batch):
    return optree.tree_leaves(move_all(batch, None), namespace="hrl")


def lowest(training):
    agent = list(training.agent.levels())[-1]
    return agent.level, agent.trainer.loaders[agent.level.policy]


@pytest.mark.parametrize(
    ("preset", "env", "more"),
    [
        ("her", POINT, {f"agent.{slot}": value for slot, value in NUMPY.items()}),
        ("dqn-her", BITS, {"agent.priorities": "prioritized", "agent.learner.n_step": 3}),
        ("hiql", POINT, {}),
        ("hac", POINT, {"agent.below.learner.n_step": 2}),
        ("gciql", POINT, {"data.share": 0.5, "data.offline_steps": 2}),
        ("hiro", POINT, {"agent.below.relabel": "nearby"}),
        ("diayn", POINT, {"agent.below.relabel": "any-skill"}),
        ("dyna-sac", POINT, {"agent.sources.0.every": 1}),
    ],
)
def test_learners_get_the_same_batches_from_tensors_as_from_numpy(preset, env, more, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "__array__", None)  # NumPy cannot read a GPU's tensors
    batches, levels = [], ["agent", "agent.below"][: 1 + bool(resolve(preset).agent.below)]
    dataset = recorded() if preset in ("hiql", "gciql") else None
    for there in (False, True):
        changes = small(preset) | more | {f"{x}.device_replay": there for x in levels}
        training = Training(resolve(preset, changes | {"num_envs": 2}, env=env, dataset=dataset))
        for _ in range(10):
            training.advance()
        loaders = [x for agent in training.agent.levels() for x in agent.trainer.loaders.values()]
        batches.append(leaves([loader.rows(50) for loader in loaders]))
    assert isinstance(lowest(training)[0].replay.columns["goal"], torch.Tensor)
    for host, device in zip(*batches, strict=True):
        np.testing.assert_allclose(device, host, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    ("changes", "free", "expected"),
    [
        ({"stages": "value-range"}, 1e9, True),
        ({}, 2e8, False),
        ({"device_replay": True}, 2e8, True),
        ({"device_replay": False}, 1e9, False),
        *(({slot: module}, 1e9, False) for slot, module in NUMPY.items()),
    ],
)
def test_replay_goes_to_a_gpu_if_it_fits_and_its_modules_take_tensors(
    changes, free, expected, monkeypatch
):
    level = collect(HINDSIGHT | changes).agent.level
    level.device = torch.device("cuda")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free, free))
    assert (replay_device(level, level.replay) == level.device) == expected
    if changes.get("device_replay"):
        free = 1e6
        with pytest.raises(hrl.InputError, match="device_replay=false"):
            replay_device(level, level.replay)


@pytest.mark.parametrize("there", [False, True])
def test_a_chunk_holds_the_actions_that_led_to_its_next_inputs(there):
    learner = IDLE | {"type": "test-chunks", "gamma": 0.5}
    agent = {"learner": learner, "explore": "warmup", "device_replay": there}
    training = collect(agent, "tests.support.envs:Line", 80)
    batch, replay = sample(training), training.agent.level.replay
    steps = replay.steps_left(batch.rows).clip(max=3)
    assert set(steps) == {1, 2, 3} and batch.chunk_mask.sum(1).tolist() == steps.tolist()
    for k in range(3):
        taken = replay.read("action", batch.rows + np.minimum(k, steps - 1))
        assert (batch.chunk[:, k].numpy() == taken).all()
    assert (batch.next_inputs.numpy() == replay.read("state", batch.rows + steps)).all()
    assert (batch[:5].raw.reward == batch.reward[:5].numpy()).all()


def test_splitting_a_batch_equals_slicing_it():
    batch = sample(collect(HINDSIGHT | {"stages": "value-range"}, steps=20), 12)
    parts = batch.split(4)
    assert same(leaves(parts), leaves([batch[i : i + 4] for i in (0, 4, 8)]))
    assert parts[0].outputs is not parts[1].outputs


def test_batches_that_were_drawn_ahead_are_saved(tmp_path):
    level, loader = lowest(Training(resolve("hiql", small("hiql"), env=POINT, dataset=recorded())))
    first, second = (Prefetch(loader, level.inputs.size, level.device) for _ in range(2))
    first.next(1, 8, 16)
    state_file.write(state.save(first), tmp_path / "file")
    state.load(second, state_file.read(tmp_path / "file"))
    left = [sample.part(8, at) for sample, at in (x.next(99, 8, 0) for x in (first, second))]
    assert len(left[1].reward) == 15 * 8 and same(*map(leaves, left))

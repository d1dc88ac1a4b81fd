from collections import Counter
from unittest import mock

import numpy as np
import optree
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import hrl
from hrl import Replay
from hrl.core import state_file
from hrl.core.arrays import move_all
from hrl.data.sampler import RowSampler, WindowSampler
from hrl.data.transitions import Transitions
from tests.support.rings import Match, episode, hindsight, row, rows_at
from tests.support.tools import same

histories = st.lists(
    st.tuples(st.integers(0, 2), st.integers(0, 5).map(lambda n: n == 0)), min_size=1, max_size=90
)


def counting_ring(capacity, history, device=None):
    """Observations are (lane, episode, t). Also returns the last t of every episode."""
    replay, now, last = Replay(capacity, 3), dict.fromkeys(range(3), (0, 0)), {}
    replay.device = device
    for lane, cut in history:
        number, t = now[lane]
        step = row((lane, number, t), (lane, number, t + 1), reward=t, cut=cut)
        replay.add(step, np.array([lane]))
        last[lane, number] = t + 1
        now[lane] = (number + 1, 0) if cut else (number, t + 1)
    return replay, last


def equal(a, b):
    """Whether two samples hold the same bits, be they arrays or tensors."""
    return same(*(optree.tree_leaves(move_all(x, None), namespace="hrl") for x in (a, b)))


def last_of(seen, last):
    return np.array([last[int(lane), int(number)] for lane, number, _ in seen])


@given(st.integers(1, 60), histories)
def test_no_row_crosses_an_episode_a_lane_or_the_write_head(capacity, history):
    replay, last = counting_ring(capacity, history)
    rows = replay.draw(200, np.random.default_rng(0))
    batch = replay.gather(rows)
    seen = batch.observation.state
    assert (batch.next_observation.state - seen == [0, 0, 1]).all()
    assert (replay.steps_left(rows) == last_of(seen, last) - seen[:, 2]).all()
    first = replay.read("state", replay.shift(rows, -replay.steps_before(rows)))
    assert (first[:, :2] == seen[:, :2]).all()
    assert (first[:, 2] == seen[:, 2] - replay.steps_before(rows)).all()


@given(st.integers(1, 60), histories, st.sampled_from(["future", "final", "episode"]))
def test_no_hindsight_goal_leaves_its_episode(capacity, history, source):
    replay, last = counting_ring(capacity, history)
    rows = replay.draw(200, np.random.default_rng(0))
    goals = hindsight(replay, **{"future": 0, source: 1}).goals(rows)
    seen = replay.read("state", rows)
    assert (goals[:, :2] == seen[:, :2]).all()
    least = {"future": seen[:, 2] + 1, "final": last_of(seen, last), "episode": 1}[source]
    assert (goals[:, 2] >= least).all()


@given(st.integers(1, 60), histories, st.integers(1, 6))
def test_an_n_step_return_sums_only_its_own_episode(capacity, history, n):
    replay, last = counting_ring(capacity, history)
    request = hrl.Request(gamma=0.5, n_step=n)
    sampler = RowSampler(Transitions(replay, Match(-1, 0, False)))
    batch = sampler.sample(60, request, np.random.default_rng(0))
    seen = batch.observation.state
    steps = np.minimum(n, last_of(seen, last) - seen[:, 2]).astype(int)
    sums = [sum(0.5**k * (t + k) for k in range(m)) for t, m in zip(seen[:, 2], steps, strict=True)]
    assert batch.reward == pytest.approx(sums)
    assert batch.discount == pytest.approx(0.5**steps)
    assert (batch.next_observation.state[:, 2] == seen[:, 2] + steps).all()


@given(st.integers(1, 60), histories)
def test_a_restored_ring_is_the_same_ring(capacity, history):
    replay, _ = counting_ring(capacity, history)
    copy = Replay(capacity, 3)
    copy.load_state_dict(replay.state_dict())
    assert same(vars(copy), vars(replay))


@settings(max_examples=25)
@given(st.integers(1, 60), histories, st.integers(1, 5), st.booleans(), st.integers(0, 99))
def test_every_sampler_gives_the_same_bits_in_tensors(capacity, history, n, relabel, seed):
    shares = dict.fromkeys(hrl.modules.goals.relabel.SOURCES, 0.125)
    request = hrl.Request(gamma=0.9, n_step=n, replacement=seed > 20, windows=hrl.Windows(n, 2))
    samples = []
    for device in (None, torch.device("cpu")):
        replay, rng = counting_ring(capacity, history, device)[0], np.random.default_rng(seed)
        goals = hindsight(replay, **shares, still_share=(1, 0.5)[seed % 2]) if relabel else None
        reader = Transitions(replay, Match(-1, 0, ends=True), hold_goal=relabel)
        rows = RowSampler(reader, goals)
        windows, every = WindowSampler(rows), replay.between(0 * replay.head, replay.head)
        with mock.patch.object(torch.Tensor, "__array__", None):  # as on a GPU
            samples.append([
                rows.sample(30, request, rng), windows.chunks(9, request, rng),
                vars(windows.sample(9, request, rng)),
                vars(windows.sample(4, hrl.Request(windows=hrl.Windows()), rng)),
                reader.rollout(every, request.gamma),
            ])  # fmt: skip
    assert isinstance(samples[1][0].goal, torch.Tensor) and equal(*samples)


@settings(max_examples=25)
@given(st.integers(1, 60), histories, st.integers(1, 6))
def test_a_chunk_ends_with_its_episode_or_at_its_goal(capacity, history, n):
    replay, last = counting_ring(capacity, history)
    reader = Transitions(replay, Match(-1, 0, ends=True), hold_goal=True)
    sampler = WindowSampler(RowSampler(reader, hindsight(replay, future=0.7)))
    request = hrl.Request(gamma=0.5, windows=hrl.Windows(n, chunked=True))
    batch, slots, counted = sampler.chunks(40, request, np.random.default_rng(0))
    seen, arrives = batch.observation.state, batch.goal[:, 2] > 0
    end = np.where(arrives, batch.goal[:, 2], last_of(seen, last))
    steps = np.minimum(n, end - seen[:, 2])
    hit = arrives & (seen[:, 2] + steps == end)
    assert (counted == (np.arange(n) < steps[:, None])).all()
    times = seen[:, 2:] + np.minimum(np.arange(n), steps[:, None] - 1)
    assert (replay.read("state", slots)[..., 2] == times).all()
    assert batch.reward == pytest.approx(-2 * (1 - 0.5 ** (steps - hit)))
    assert batch.discount == pytest.approx(0.5**steps * ~hit)


@settings(max_examples=25)
@given(st.integers(1, 90), st.integers(0, 2**32))
def test_storing_a_block_of_steps_equals_storing_each_alone(capacity, seed):
    together, alone, rng = Replay(capacity, 5), Replay(capacity, 5), np.random.default_rng(seed)
    for _ in range(25):
        times = rng.integers(min((together.length - 1) // 2, 4) + 1, size=5)  # as in a `Block`
        lanes = np.arange(5).repeat(times + (np.arange(5) == 0) * (times[0] == 0))
        steps = rows_at(rng.random((len(lanes), 2)), rng.random(len(lanes)) < 0.2)
        together.add(steps, lanes)
        for i in range(len(lanes)):
            alone.add(steps[[i]], lanes[[i]])
    in_order = together.between(0 * together.head, together.head)
    for replay in (together, alone):
        replay.columns["end"][~replay.columns["is_row"]] = 0  # only a row's is read
        replay.columns["start"][~replay.columns["is_row"]] = 0
    assert same(vars(together), vars(alone))
    assert sorted(in_order) == np.flatnonzero(together.columns["is_row"]).tolist()
    order = together.lane(in_order) * 99 + together.read("position", in_order)
    assert (np.diff(order) > 0).all()


def test_long_returns_are_read_in_parts_with_the_same_result(monkeypatch):
    reader = Transitions(episode(Replay(20, 1), range(9)), Match(-1, 0, ends=True), True)
    arguments = np.arange(8), np.full((8, 1), 5, np.float32), 0.9, 4
    whole = reader.n_step(*arguments)
    monkeypatch.setattr("hrl.data.transitions.MAX_STEPS", 24)
    assert equal(reader.n_step(*arguments), whole)


@pytest.mark.parametrize("devices", [(None, None), (None, "cpu"), ("cpu", None)])
@pytest.mark.parametrize("piece", [16, 200])
def test_a_ring_goes_through_a_file_piece_by_piece(devices, piece, monkeypatch, tmp_path):
    monkeypatch.setattr(state_file, "PIECE", piece)
    first, second = (x and torch.device(x) for x in devices)
    replay, _ = counting_ring(90, [(t % 5 % 3, t % 7 == 0) for t in range(30)], first)
    state_file.write(replay.state_dict(), tmp_path / "ring")
    copy = Replay(90, 3)
    copy.device = second
    copy.load_state_dict(state_file.read(tmp_path / "ring"))
    assert equal(copy.columns, replay.columns) and (copy.head == replay.head).all()


def test_rows_are_drawn_equally_often_from_unequal_lanes():
    replay = episode(episode(Replay(100, 2), [0, 1, 2, 3, 4, 5]), [10, 11], lane=1)
    drawn = Counter(replay.read("state", replay.draw(12_000, np.random.default_rng(0)))[:, 0])
    assert sorted(drawn) == [0, 1, 2, 3, 4, 10]
    assert list(drawn.values()) == pytest.approx([2000] * 6, rel=0.08)


def test_only_filled_rows_are_saved(tmp_path):
    state_file.write(episode(Replay(1_000_000, 1), [0, 1, 2]).state_dict(), tmp_path / "ring")
    assert (tmp_path / "ring").stat().st_size < 5_000

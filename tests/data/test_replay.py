from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hrl
from hrl import Replay
from hrl.core import state_file
from hrl.data.sampler import Sampler
from tests.support.rings import Match, episode, hindsight, row
from tests.support.tools import same

histories = st.lists(
    st.tuples(st.integers(0, 2), st.integers(0, 5).map(lambda n: n == 0)), min_size=1, max_size=90
)


def counting_ring(capacity, history):
    """Observations are (lane, episode, t). Also returns the last t of every episode."""
    replay, now, last = Replay(capacity, 3), dict.fromkeys(range(3), (0, 0)), {}
    for lane, cut in history:
        number, t = now[lane]
        step = row((lane, number, t), (lane, number, t + 1), reward=t, cut=cut)
        replay.add(step, np.array([lane]))
        last[lane, number] = t + 1
        now[lane] = (number + 1, 0) if cut else (number, t + 1)
    return replay, last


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
    batch = Sampler(replay, Match(-1, 0, False), None).sample(60, request, np.random.default_rng(0))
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


def test_rows_are_drawn_equally_often_from_unequal_lanes():
    replay = episode(episode(Replay(100, 2), [0, 1, 2, 3, 4, 5]), [10, 11], lane=1)
    drawn = Counter(replay.read("state", replay.draw(12_000, np.random.default_rng(0)))[:, 0])
    assert sorted(drawn) == [0, 1, 2, 3, 4, 10]
    assert list(drawn.values()) == pytest.approx([2000] * 6, rel=0.08)


def test_only_filled_rows_are_saved(tmp_path):
    state_file.write(episode(Replay(1_000_000, 1), [0, 1, 2]).state_dict(), tmp_path / "ring")
    assert (tmp_path / "ring").stat().st_size < 5_000

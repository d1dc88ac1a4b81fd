import numpy as np
import pytest
import torch

import hrl
from hrl.agent.level import Level
from hrl.agent.loader import Loader
from hrl.config.resolve import resolve
from hrl.core.spaces import Actions, Layout, Leaf, Spec
from hrl.ops.moments import Moments
from tests.support.rings import Match, rows_at, seen_at
from tests.support.tools import IDLE, LINE, POINT, collect, sample, stored_rows

HINDSIGHT = {"learner": {**IDLE, "gamma": 0.98}, "relabel": "her", "explore": ["warmup"]}


def test_running_moments_equal_those_of_all_rows():
    rows, moments = np.random.default_rng(0).normal(1e4, 3, (100, 2)), Moments(2)
    for part in np.split(rows, [1, 8, 60]):
        moments.add(part)
    assert [*moments.mean, *moments.std] == pytest.approx([*rows.mean(0), *rows.std(0)])


def test_inputs_are_standardised_and_clipped():
    agent = {"learner": IDLE, "normalizer": {"type": "running", "clip": 2}, "explore": ["warmup"]}
    level = collect(agent, LINE, steps=200).agent.level
    rows = stored_rows(level)
    seen = np.concatenate([rows.observation.state, rows.next_observation.state])
    expected = ((rows.observation.state - seen.mean(0)) / seen.std(0)).clip(-2, 2)
    assert level.inputs(rows.observation, rows.goal).numpy() == pytest.approx(expected, abs=1e-4)


def test_a_goal_that_never_varies_leaves_relabelled_goals_distinct():
    training = collect(
        {**HINDSIGHT, "normalizer": "running"}, steps=200, reset_options={"goal": [1, 1]}
    )
    goals = sample(training).inputs[:, -2:]
    assert goals.abs().max() < 5
    assert goals.std() > 0.5


def test_raw_values_are_scored_and_normalising_comes_last():
    plain, normalised = (
        sample(collect({**HINDSIGHT, "normalizer": kind}, steps=100, env_kwargs={"unit": 50}))
        for kind in (None, "running")
    )
    assert torch.equal(plain.reward, normalised.reward)
    assert normalised.inputs.abs().max() <= 5 < plain.inputs.abs().max()


@pytest.mark.parametrize(
    ("env", "kwargs", "expected"),
    [
        ("FetchReach-v4", {}, (-50, 0)),
        ("PointMaze_UMaze-v3", {}, (0, 50)),
        ("PointMaze_UMaze-v3", {"continuing_task": False}, (0, 1)),
    ],
)
def test_value_bounds_come_from_the_task(env, kwargs, expected):
    agent = {**HINDSIGHT, "stages": [{"type": "value-range", "rescale": False}]}
    assert sample(collect(agent, env, 20, env_kwargs=kwargs)).bounds == pytest.approx(
        expected, 1e-4
    )


def test_a_dense_task_gets_no_sparse_bounds():
    agent = {**HINDSIGHT, "stages": [{"type": "value-range", "rescale": False}]}
    batch = sample(collect(agent, "FetchReachDense-v4", 20))
    assert batch.bounds[0] == pytest.approx(50 * batch.reward.min().item(), 1e-4)
    assert batch.bounds[0] > -25


@pytest.mark.parametrize("ends", [False, True])
@pytest.mark.parametrize(("miss", "hit"), [(-1, 0), (0, 1), (0, 0.001), (-300, 0)])
def test_every_sparse_convention_comes_out_as_minus_one_or_zero(miss, hit, ends):
    kwargs = {"miss": miss, "hit": hit, "ends": ends}
    batch = sample(collect({**HINDSIGHT, "stages": ["value-range"]}, POINT, 400, env_kwargs=kwargs))
    assert set(batch.reward.numpy().round(3)) == {-1, 0}
    assert (batch.discount[batch.reward > -0.5] == 0).all() == ends
    assert batch.bounds == pytest.approx((-50, 0))


def test_reward_scaling():
    def rewards(stages):
        return sample(collect({"learner": IDLE, "stages": stages}, LINE, 50)).reward

    raw = rewards([])
    assert torch.allclose(rewards([{"type": "reward-scale", "scale": 0.1}]), 0.1 * raw)
    running = rewards([{"type": "reward-scale", "running": True}])
    assert torch.allclose(running, raw / raw.square().mean().sqrt())


def test_moments_keep_a_small_spread_around_a_large_mean():
    rows, moments = np.random.default_rng(0).normal(5.4e6, 0.01, (100, 2)), Moments(2)
    moments.add(rows)
    assert moments.std == pytest.approx(rows.std(0))


def scattered(goal_layout, offset=0.0, **agent):
    """A level and its loader, with 40 episodes that each creep along, far from the others."""
    spec = Spec(state=goal_layout, goal=goal_layout, actions=Actions(size=2))
    agent = {"learner": IDLE, "normalizer": "running", "capacity": 999, **agent}
    config = resolve({"agent": agent | {"goal_inputs": ["goal", "difference"]}}, env=POINT).agent
    level = Level(config, spec, Match(-1, 0, False), 40, 0, torch.device("cpu"))
    loader = Loader(level, level.replay, level.policy)
    places = (offset + np.random.default_rng(0).normal(size=(40, 2))).astype(goal_layout.dtype)
    for _ in range(10):
        steps = rows_at(places, np.zeros(40, bool))
        places = places + 0.001
        steps = steps.replace(next_observation=seen_at(places), goal=places, next_goal=places)
        level.replay.add(steps, np.arange(40))
        level.get("normalizer").observe(steps)
    return level, loader


def test_random_goals_are_standardised_though_every_pursued_goal_was_near():
    relabel = {"type": "her", "future": 0.5, "random_achieved": 0.5}
    _, loader = scattered(Layout(leaves=(Leaf(shape=(2,)),)), relabel=relabel)
    differences = loader.rows(512).inputs[:, -2:]
    assert differences.abs().max() < 5
    assert differences.std(0).tolist() == pytest.approx([1, 1], abs=0.05)


def test_sets_of_goals_are_measured_too(monkeypatch):
    request = hrl.Request(goals={"far": 1})
    monkeypatch.setattr(hrl.modules.DDPG, "request", request)
    relabel = {"type": "her", "sets": {"far": {"future": 0, "random_achieved": 1}}}
    _, loader = scattered(Layout(leaves=(Leaf(shape=(2,)),)), relabel=relabel)
    assert (loader.rows(512).sets["far"].inputs.abs() == 5).any(1).float().mean() < 0.01


def test_pursued_goals_stay_unclipped_where_relabelled_goals_are_all_near():
    near = {"type": "her", "future": 0, "current": 1}
    agent = {**HINDSIGHT, "relabel": near, "normalizer": "running", "goal_inputs": ["difference"]}
    training = collect(agent, steps=200)
    sample(training)
    level = training.agent.level
    rows = stored_rows(level)
    assert level.inputs(rows.observation, rows.goal).abs().max() < 5


@pytest.mark.parametrize("there", [False, True])
def test_map_coordinates_give_the_inputs_that_small_ones_do(there):
    layout = Layout(leaves=(Leaf(shape=(2,), dtype="float64", precise=True),))
    relabel = {"type": "her", "still_share": 0.5}
    near, far = (
        scattered(layout, offset, relabel=relabel, device_replay=there)[1].rows(200)
        for offset in (0, 5.4e6)
    )
    assert far.inputs.dtype == torch.float32 and torch.equal(near.reward, far.reward)
    assert torch.allclose(near.inputs, far.inputs, atol=1e-4)
    assert torch.allclose(near.next_inputs, far.next_inputs, atol=1e-4)

import contextlib
import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import hrl
from hrl.envs.checks import encoding
from tests.support.envs import Line, Point
from tests.support.odd_envs import Board, Labelled, Rescaled, Thrust, Walk
from tests.support.tools import IDLE, collect, sample, shown, stored_rows, train

DQN = {"learner": {**IDLE, "type": "dqn"}, "explore": ["warmup"], "normalizer": "running"}


@pytest.mark.parametrize(
    ("origin", "move", "dtype"),
    [(6e6, 0.01, "float64"), (52.5, 1e-6, "float64"), (2**31, 1, "int64"), (6e6, 0.01, "float32")],
)
def test_a_small_move_of_a_large_number_reaches_the_networks(origin, move, dtype):
    training = collect(DQN, lambda: Walk(origin, move, dtype), 60)
    rows, batch = stored_rows(training.agent.level), sample(training)
    moves = np.abs(rows.next_observation.state - rows.observation.state)
    assert moves == pytest.approx(move, rel=1e-4)
    assert (batch.next_inputs - batch.inputs).abs().min() > 0.1
    assert ["declared as float32" in x for x in training.notices] == [True] * (dtype == "float32")


def test_ordinary_float64_is_stored_as_float32():
    rows = stored_rows(collect(DQN, lambda: Walk(3.0, 0.1), 5).agent.level)
    assert rows.observation.state.dtype == np.float32


def test_goals_on_a_map_keep_their_moves_and_their_rewards():
    agent = {"learner": IDLE, "relabel": "her", "explore": ["warmup"]}
    training = collect(agent, lambda: Rescaled(Point(), lambda goal: goal + 6e6), 100)
    rows = stored_rows(training.agent.level)
    assert rows.next_observation.achieved_goal - 6e6 == pytest.approx(rows.next_observation.state)
    assert (training.task.reward(rows) == rows.reward).all()


def test_digits_that_float64_storage_cannot_save_get_a_notice():
    assert "2**53" in collect(DQN, lambda: Walk(2**60, 1, "int64")).notices[0]
    assert "normalizer" in collect(DQN | {"normalizer": None}, lambda: Walk(6e6, 0.01)).notices[0]


def test_a_number_that_outgrows_float32_stops_the_run(caplog):
    with pytest.raises(hrl.RunError, match=r"task\.precise=true"):
        collect(DQN, lambda: Walk(6e6, 0.01, late=100), 200)
    collect(DQN, lambda: Walk(6e6, 0.01, late=100), 200, task={"strict": False})
    assert caplog.text.count("task.precise=true") == 1


@pytest.mark.parametrize(
    ("board", "task", "inputs"),
    [
        ({"high": 5}, {}, np.eye(6)),
        ({"high": 255}, {}, np.arange(6) / 5),
        ({"high": 255}, {"symbols": 6}, np.eye(6)),
        ({"high": 255}, {"symbols": 0}, np.arange(6) / 255),
        ({"high": 255, "shade": 51}, {}, np.arange(6) / 5),
    ],
)
def test_a_grid_of_ids_is_not_divided_as_pixels_are(board, task, inputs):
    training = collect(DQN | {"normalizer": None}, Board, 3, env_kwargs=board, task=task)
    assert shown(training)[1][0][0].flatten().numpy() == pytest.approx(inputs.ravel())


def test_minigrid_has_categories_and_needs_no_settings():
    pytest.importorskip("minigrid")
    training = collect(DQN, "MiniGrid-Empty-5x5-v0", 3)
    (grid,) = training.task.contract.spec.pixels.leaves
    assert (grid.shape, grid.classes) == ((7, 7, 3), 11)


def test_a_resumed_run_keeps_the_encoding_that_it_began_with(monkeypatch):
    settings = {"env": Board, "env_kwargs": {"high": 5}}
    with monkeypatch.context() as patch:
        patch.setattr(encoding, "fit", lambda contract, *_: contract)
        train("dqn", steps=10, **settings)
    assert train("dqn", steps=20, **settings).step == 20
    spec = json.loads(Path("run/policy/policy.json").read_text())["contract"]["spec"]
    assert spec["pixels"]["leaves"][0]["classes"] == 0


def test_unbounded_actions_take_the_bounds_that_are_clipped_to_or_named():
    def bounds(env, **task):
        units = collect({"learner": IDLE}, env, task=task).task.contract.units
        return units.low, units.high

    clipped = bounds(lambda: gymnasium.wrappers.TimeLimit(gymnasium.wrappers.ClipAction(Line()), 9))
    assert clipped == ((0, -1), (10, 3))
    assert bounds(Thrust, action_bounds=[-3, 3]) == ((0, 0), (3, 3))
    with pytest.raises(hrl.InputError, match=r"task\.action_bounds"):
        bounds(Thrust)


@pytest.mark.parametrize("backend", ["local", "process"])
def test_text_that_the_networks_leave_out_is_no_obstacle(backend):
    settings = {"task": {"inputs": ["observation"]}, "collect": {"backend": backend}}
    with contextlib.closing(collect({"learner": IDLE}, Labelled, 5, **settings)) as training:
        assert stored_rows(training.agent.level).observation.state.shape == (5, 2)

import numpy as np
import pytest
import torch

from hrl import Replay
from hrl.data.transitions import Transitions
from hrl.ops.returns import td_target
from tests.support.rings import Match, episode, row
from tests.support.tools import IDLE, POINT, collect, sample, stored_rows


def first_row(replay, task, goal, n_step=1):
    goals = None if goal is None else np.array([[goal]], np.float32)
    reader, rows = Transitions(replay, task, hold_goal=goal is not None), np.array([0])
    return (
        reader.n_step(rows, goals, 0.9, n_step)[0]
        if n_step > 1
        else reader.single(rows, goals, 0.9)
    )


def target(batch, next_value):
    reward, discount = torch.tensor(batch.reward), torch.tensor(batch.discount)
    return td_target(reward, discount, torch.tensor([next_value])).item()


def test_a_new_goal_changes_termination_as_well_as_reward():
    replay = episode(Replay(10, 1), [0, 1, 2])
    assert target(first_row(replay, Match(0, 1, ends=True), 1), 5.0) == pytest.approx(1)
    assert target(first_row(replay, Match(0, 1, ends=False), 1), 5.0) == pytest.approx(5.5)


def test_a_real_success_bootstraps_under_a_goal_that_it_missed():
    start = {"start": [0, 0], "goal": [0, 0]}
    training = collect(
        {"learner": IDLE, "explore": []}, steps=1, reset_options=start,
        env_kwargs={"miss": 0, "hit": 1, "ends": True},
    )  # fmt: skip
    rows = stored_rows(training.agent.level)
    assert (rows.terminated[0], rows.failed[0]) == (True, False)
    reader = Transitions(training.agent.level.replay, training.task)
    far = reader.single(rows.rows, np.array([[1, 1]], np.float32), 0.9)
    assert target(far, 5.0) == pytest.approx(4.5)
    assert target(reader.single(rows.rows, rows.goal, 0.9), 5.0) == pytest.approx(1)


def test_a_crash_is_terminal_under_every_goal():
    replay = episode(Replay(10, 1), [0, 1], failed=True)
    assert [first_row(replay, Match(-1, 0, False), goal).discount[0] for goal in (1, 7)] == [0, 0]


@pytest.mark.parametrize(("failed", "expected"), [(False, -5.5), (True, -1)])
def test_a_time_limit_is_not_an_end(failed, expected):
    replay = episode(episode(Replay(10, 1), [0, 1], rewards=[-1], failed=failed), [50, 51])
    batch = first_row(replay, Match(-1, 0, False), None)
    assert target(batch, -5.0) == pytest.approx(expected)
    assert batch.next_observation.state[0, 0] == 1


def test_an_n_step_return_is_recomputed_for_the_new_goal():
    replay = episode(Replay(10, 1), [0, 1, 2, 3, 4])
    batch = first_row(replay, Match(-1, 0, ends=False), 3, n_step=3)
    assert (batch.reward[0], batch.discount[0]) == pytest.approx((-1.9, 0.729))
    batch = first_row(replay, Match(-1, 0, ends=True), 2, n_step=3)
    assert (batch.reward[0], batch.discount[0]) == pytest.approx((-1, 0))


def test_a_held_goal_stops_a_return_where_the_goal_changed():
    replay = Replay(10, 1)
    for t, goal in enumerate([7, 7, 8]):
        replay.add(row(t, t + 1, goal, reward=1), np.array([0]))
    held = Transitions(replay, Match(-1, 0, False), hold_goal=True)
    batch, _ = held.n_step(np.array([0]), None, 0.9, 3)
    assert (batch.reward[0], batch.next_goal[0, 0]) == pytest.approx((1.9, 7))
    batch = first_row(replay, Match(-1, 0, False), None, n_step=3)
    assert (batch.reward[0], batch.next_goal[0, 0]) == pytest.approx((2.71, 8))


def test_learning_may_start_before_the_first_episode_has_ended():
    agent = {"learner": {"type": "ddpg", "start": 10, "hidden": [4]}, "relabel": "her"}
    training = collect(agent, POINT, steps=15, env_kwargs={"length": 1000})
    assert training.agent.trainer.updates == {"agent.learner": 5}
    assert (sample(training).reward == 0).any()

from collections import Counter

import numpy as np
import pytest

from hrl import InputError, Replay
from tests.support.rings import episode, hindsight
from tests.support.tools import IDLE, collect, sample, stored_rows


def shares(module, row):
    goals = module.goals(np.full(9000, row))[:, 0]
    return {goal: count / len(goals) for goal, count in Counter(goals.tolist()).items()}


def approx(expected):
    return pytest.approx(expected, abs=0.02)


def test_future_draws_from_the_next_state_to_the_last():
    module = hindsight(episode(Replay(20, 1), [0, 1, 2, 3]), future=1)
    assert shares(module, 0) == approx({1: 1 / 3, 2: 1 / 3, 3: 1 / 3})
    assert shares(module, 2) == {3: 1}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {50: 1}),
        ({"final": 1}, {3: 1}),
        ({"episode": 1}, {1: 1 / 3, 2: 1 / 3, 3: 1 / 3}),
        ({"future": 1, "horizon": 1}, {2: 1}),
        ({"random_task": 1}, {50: 0.75, 60: 0.25}),
        ({"random_pursued": 1}, {50: 0.75, 60: 0.25}),
        ({"random_achieved": 1}, {1: 0.25, 2: 0.25, 3: 0.25, 11: 0.25}),
        ({"future": 0.4, "final": 0.3}, {2: 0.2, 3: 0.5, 50: 0.3}),
    ],
)
def test_each_kind_of_goal_gets_its_share(settings, expected):
    replay = episode(episode(Replay(20, 1), [0, 1, 2, 3], goal=50), [10, 11], goal=60)
    assert shares(hindsight(replay, **{"future": 0, **settings}), 1) == approx(expected)


@pytest.mark.parametrize(
    ("still_rows", "share", "expected"), [(3, 0.2, 0.2), (1, 0.9, 0.5), (50, 0.2, 0.5)]
)
def test_still_transitions_are_thinned_to_their_share_but_at_most_fifty_fold(
    still_rows, share, expected
):
    replay = episode(episode(Replay(99, 1), [5, 6]), [0] * (still_rows + 1))
    module, rng = hindsight(replay, future=1, still_share=share), np.random.default_rng(0)
    rows, goals = module.pairs(lambda count: replay.draw(count, rng), 8000)
    assert (rows != 0).mean() == approx(expected)
    assert (goals[rows == 0] == 6).all()


def test_shares_above_one_are_refused():
    with pytest.raises(InputError, match="more than 1"):
        collect({"learner": IDLE, "relabel": {"type": "her", "final": 0.5}})


def test_nearby_goals_fill_the_reach_of_the_link():
    link = {"type": "subgoal", "bounds": {"low": [-0.5, -2], "high": [0.5, 2]}}
    agent = {"learner": IDLE, "link": link, "below": {"learner": IDLE, "relabel": "nearby"}}
    below = collect(agent, steps=5).agent.below.level
    rows = stored_rows(below)[[0] * 2000]
    offsets = below.get("relabel").goals(rows.rows) - rows.observation.achieved_goal
    assert [*offsets.min(0), *offsets.max(0)] == approx([-0.5, -2, 0.5, 2])


def test_any_skill_changes_its_share_of_rows_and_keeps_their_rewards():
    below = {"learner": IDLE, "relabel": {"type": "any-skill", "share": 0.4}}
    agent = {"policy": "random", "link": {"type": "latent", "skills": 4}, "below": below}
    training = collect(agent, steps=5, env_kwargs={"miss": -3, "hit": -3})
    batch, pursued = sample(training, 8000, depth=1), stored_rows(training.agent.below.level).goal
    assert batch.inputs[:, -4:].mean(0).tolist() == approx(
        0.1 + 0.6 * np.eye(4)[int(pursued[0, 0])]
    )
    assert (batch.reward == -3).all()

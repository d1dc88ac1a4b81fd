"""Splitting replay's capacity among many envs never cuts hindsight short."""

import pytest

import hrl
from tests.support.envs import Point
from tests.support.tools import IDLE, collect

AGENT = {"learner": IDLE, "relabel": "her", "capacity": 16}


def test_each_lane_holds_a_whole_episode():
    settings = {"num_envs": 4, "env_kwargs": {"max_episode_steps": 10}}
    replay = collect(AGENT, "hrl/WallMaze-v0", 40, **settings).agent.level.replay
    rows = replay.between(0 * replay.head, replay.head)
    assert len(rows) == 40 and replay.steps_left(rows).max() == 10


def test_an_episode_of_unknown_length_that_outgrows_its_lane_stops_the_run():
    with pytest.raises(hrl.InputError, match="Raise the agent's `capacity`, or lower num_envs"):
        collect(AGENT, Point, 40, num_envs=4)

"""A `VectorEnv`'s way of resetting is checked against what it does."""

import contextlib

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

import hrl
from tests.support.envs import Counting
from tests.support.tools import IDLE, collect, stored_rows, train

AGENT = {"learner": {**IDLE, "type": "dqn"}}


class Counters(VectorEnv):
    """Env i counts to 4 + i. It `resets` in the last step, in the next, on request, or never."""

    def __init__(self, num_envs, resets, declares=None, key=None):
        self.num_envs, self.resets, self.key = num_envs, resets, key
        self.metadata = {"autoreset_mode": AutoresetMode(declares)} if declares else {}
        self.single_observation_space = spaces.Box(0, 999, (1,))
        self.single_action_space = spaces.Discrete(2)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.count = np.zeros((num_envs, 1), np.float32)

    def reset(self, *, seed=None, options=None):
        mask = (options or {}).get("reset_mask") if self.resets != "never" else None
        self.count[slice(None) if mask is None else mask] = 0
        self.over = np.zeros(self.num_envs, bool)
        return self.count.copy(), {}

    def step(self, actions):
        fresh = self.over & (self.resets == "next")
        self.count = np.where(fresh[:, None], 0, self.count + 1)
        self.over = self.count[:, 0] >= 4 + np.arange(self.num_envs)
        info = {"success": self.over}
        if self.key and self.over.any():
            info = {self.key: self.count.copy(), "final_info": info}
        if self.resets == "last":
            self.count[self.over] = 0
        return self.count.copy(), 1.0 - fresh, self.over, np.zeros_like(fresh), info


def counters(*settings):
    return lambda num_envs: Counters(num_envs, *settings)


@pytest.mark.parametrize(
    "settings",
    [
        ("last", None, "final_observation"),
        ("last", "NextStep", "final_obs"),
        ("last", "SameStep", "final_observation"),
        ("next", None, None),
        ("next", "NextStep", "final_observation"),
        ("request", "Disabled", None),
    ],
)
def test_stored_steps_and_scores_are_true_whatever_the_env_declares(settings):
    row = train("dqn", counters(*settings), 120, num_envs=2).evaluations[-1]
    assert (row["eval/return"], row["eval/success"]) == (4.5, 1)
    rows = hrl.load_agent("run", overrides={"env": counters(*settings)}).transitions()
    assert (rows.next_observation.state == rows.observation.state + 1).all()
    assert (rows.reward == 1).all()


@pytest.mark.parametrize(
    "settings",
    [
        ("last", None, None),
        ("last", "NextStep", None),
        ("last", "SameStep", None),
        ("last", "Disabled", None),
        ("next", "SameStep", None),
        ("never", None, None),
        ("never", "Disabled", None),
    ],
)
def test_an_env_whose_steps_cannot_be_recovered_is_refused(settings):
    with pytest.raises(hrl.InputError, match="autoreset mode"):
        collect(AGENT, counters(*settings), 60, num_envs=2)


@pytest.mark.parametrize(
    "make",
    [
        lambda num_envs: AsyncVectorEnv([Counting] * num_envs, shared_memory=False),
        lambda num_envs: SyncVectorEnv([Counting] * num_envs, autoreset_mode="SameStep"),
    ],
    ids=["no shared memory", "observations are overwritten"],
)
def test_no_step_of_gymnasiums_vector_envs_spans_a_reset(make):
    with contextlib.closing(collect(AGENT, make, 60, num_envs=2)) as training:
        rows = stored_rows(training.agent.level)
    assert (rows.next_observation.state - rows.observation.state == [0, 1]).all()


def test_the_vector_back_end_adapts_and_wraps_an_id_like_the_others():
    pytest.importorskip("minigrid")
    settings = {"wrappers": [{"type": "TimeLimit", "max_episode_steps": 3}], "num_envs": 2}
    training = collect(
        AGENT, "MiniGrid-Empty-5x5-v0", 12, collect={"backend": "vector"}, **settings
    )
    metrics = training.drain_metrics()
    assert (metrics["train/length"], metrics["train/success"]) == (3, 0)

import numpy as np
import pytest

import hrl
from hrl.envs.checks.probe import probe
from hrl.envs.config import TaskConfig
from hrl.envs.make import make_env
from tests.support.envs import Point
from tests.support.tools import IDLE, LINE, POINT, collect, sample, stored_rows

NEXT = {
    "learner": IDLE,
    "relabel": {"type": "her", "future": 1, "horizon": 1},
    "explore": ["warmup"],
}
"""Every sample is relabelled to the state that it reached."""


class CostInInfo(Point):
    def extra_info(self):
        return {"cost": 0.3, "unread": np.zeros(100), "text": "hello"}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, desired_goal, info) - info["cost"]


class CostInStep(Point):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward - 0.3, *rest


class OneNumberForABatch(Point):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -float(np.linalg.norm(achieved_goal - desired_goal) > 0.2)


class WrongValuesForABatch(Point):
    def compute_reward(self, achieved_goal, desired_goal, info):
        gap = achieved_goal - desired_goal
        return -1.0 * (np.linalg.norm(gap, axis=-1) + np.abs(gap[0]).sum() * (gap.ndim - 1) > 0.2)


class Asymmetric(Point):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal[..., 0] >= desired_goal[..., 0]) - 1.0


class RewardChangesTheEnv(Point):
    calls = 0

    def compute_reward(self, achieved_goal, desired_goal, info):
        self.calls += 1
        return super().compute_reward(achieved_goal, desired_goal, info)


@pytest.mark.parametrize("env", [CostInInfo, CostInStep])
def test_terms_that_do_not_depend_on_the_goal_survive_relabelling(env):
    training = collect(NEXT, env, 30)
    assert sample(training).reward.numpy() == pytest.approx(-0.3)
    assert list(stored_rows(training.agent.level).info) == ["cost"] * (env is CostInInfo)


def test_a_reward_wrapper_applies_to_relabelled_rewards():
    wrappers = [{"type": "ClipReward", "min_reward": -0.5, "max_reward": -0.25}]
    assert (sample(collect(NEXT, POINT, 30, wrappers=wrappers)).reward == -0.25).all()


@pytest.mark.parametrize("env", [OneNumberForABatch, WrongValuesForABatch])
def test_a_reward_that_fails_on_batches_is_called_row_by_row(env):
    training = collect({**NEXT, "relabel": {"type": "her", "future": 0}}, env, 100)
    rows = stored_rows(training.agent.level)
    assert (training.task.reward(rows) == rows.reward).all()
    assert set(rows.reward) == {-1, 0}
    assert "row by row" in training.notices[0]


def test_achieved_and_desired_goals_keep_their_places():
    training = collect(NEXT, Asymmetric, 60)
    rows = stored_rows(training.agent.level)
    ahead = rows.next_observation.achieved_goal[:, 0] >= rows.goal[:, 0]
    assert (training.task.reward(rows) == ahead - 1).all()
    assert not rows.goal_free_reward.any()


def test_rewards_are_never_computed_on_an_env_that_collects():
    training = collect(NEXT, RewardChangesTheEnv, 30)
    sample(training)
    assert training.pool.backend.envs[0].calls == 30  # its own, one for each step


def test_a_step_is_scored_against_the_goal_that_was_shown_before_it():
    cells = {"reset_cell": [1, 1], "goal_cell": [1, 1]}
    training = collect(
        NEXT,
        "PointMaze_UMaze-v3",
        600,
        reset_options=cells,
        num_envs=4,
        env_kwargs={"reset_target": True},
    )
    rows = stored_rows(training.agent.level)
    assert (rows.goal != rows.next_goal).any()
    shown = np.linalg.norm(rows.next_observation.achieved_goal - rows.goal, axis=1) <= 0.45
    assert (training.task.reward(rows) + rows.goal_free_reward == shown).all()


@pytest.mark.parametrize(
    ("env", "kwargs", "radius", "ends"),
    [
        ("FetchPush-v4", {}, 0.05, False),
        ("PointMaze_UMaze-v3", {}, 0.45, False),
        ("PointMaze_UMaze-v3", {"continuing_task": False}, 0.45, True),
        ("PointMaze_UMazeDense-v3", {"continuing_task": False}, 0.45, True),
        ("PointMaze_UMazeDense-v3", {}, None, False),
        ("hrl/BitFlip-v0", {}, None, True),
    ],
)
def test_the_probe_finds_the_radius_and_the_ending(env, kwargs, radius, ends):
    task = probe(make_env(env, kwargs), TaskConfig()).task
    assert (task.radius, task.ends_at_goal) == (radius, ends)


@pytest.mark.parametrize("dense", [False, True])
def test_an_env_with_no_compute_terminated_is_seen_to_end_at_its_goal(dense):
    training = collect(NEXT, POINT, 1500, env_kwargs={"ends": True, "dense": dense})
    assert (sample(training).discount == 0).all()
    assert not stored_rows(training.agent.level).failed.any()
    assert training.task.radius == pytest.approx(0.2, abs=0.01)


class Weighted(Point):
    """A dense reward in which y counts for little. The task ends where that reward is high."""

    def step(self, action):
        seen, reward, _, cut, _ = super().step(action)
        return seen, reward, reward > -0.1, cut, {"is_success": reward > -0.1}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -abs(achieved_goal - desired_goal) @ [1, 0.02]


def test_a_dense_reward_that_weighs_a_goals_entries_decides_what_is_reached():
    training = collect(NEXT | {"relabel": "her"}, Weighted, 2000)
    batch = sample(training, 2000)
    ended = batch.discount == 0
    assert batch.reward[ended].min() > -0.1 and batch.reward[~ended].max() < -0.095
    assert 0.1 <= training.task.radius < 0.15


@pytest.mark.parametrize("axis", [-1, None])
def test_a_users_reward_reads_state_action_and_next_state_under_relabelling(axis):
    def reward(step):
        moved = step.next_observation["observation"] - step.observation["observation"]
        miss = np.abs(step.achieved_goal - step.goal).sum(axis)
        return moved.sum(axis) - 10 * step.action.sum(axis) - miss

    agent = {**NEXT, "goal_inputs": ["achieved", "goal"]}
    batch = sample(collect(agent, POINT, 40, task={"reward": reward, "inputs": []}), 64)
    moved = (batch.next_inputs - batch.inputs)[:, :2].sum(1)
    assert batch.reward.numpy() == pytest.approx(
        (moved - 10 * batch.action.sum(1)).numpy(), abs=1e-4
    )


def test_a_users_failure_ends_the_episode_under_every_goal():
    task = {"failure": lambda step: step.next_observation["observation"][0] > 0.5}
    rows = stored_rows(collect(NEXT, POINT, 200, task=task).agent.level)
    fallen = rows.next_observation.state[:, 0] > 0.5
    assert fallen.any()
    assert (rows.failed == fallen).all()
    assert rows.cut[fallen].all()


def test_hindsight_is_refused_where_there_are_no_goals():
    with pytest.raises(hrl.InputError, match=r"agent.relabel \(her\).*no achieved_goal"):
        collect(NEXT, LINE)

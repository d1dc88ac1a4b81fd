"""Below a subgoal link, or if the task says so, a failure is absorbing: falling over never pays."""

import numpy as np
import pytest

from tests.agent.test_hierarchy import two_levels
from tests.support.envs import Point
from tests.support.tools import IDLE, collect, sample

WORST = -1 / (1 - 0.9)


class Falls(Point):
    """Falls over on every fifth step."""

    def step(self, action):
        seen, reward, _, cut, info = super().step(action)
        return seen, reward, self.t == 5, cut, info

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed, options={"goal": [9, 9]})


def lower_sample(reward, n_step=1, **lower):
    lower |= {"learner": {**IDLE, "gamma": 0.9, "n_step": n_step}, "explore": ["warmup"]}
    agent = two_levels(lower=lower, reward=reward, radius=1e-6, period=5)
    batch = sample(collect(agent, Falls, steps=40), depth=1)
    return batch.reward.numpy(), batch.discount.numpy(), batch.bounds


@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize("relabel", [None, "nearby"])
def test_a_sparse_failure_is_worth_missing_for_ever(n_step, relabel):
    reward, discount, _ = lower_sample("sparse", n_step, relabel=relabel)
    assert 0 < (discount == 0).mean() < 1
    assert reward + discount * WORST == pytest.approx(WORST, rel=1e-5)


@pytest.mark.parametrize("relabel", [None, "her"])
def test_a_failure_under_distance_rewards_is_followed_by_the_worst_reward(relabel):
    reward, discount, _ = lower_sample("distance", relabel=relabel)
    failed = discount == 0
    assert reward[failed].max() <= 0.9 * reward[~failed].min() / (1 - 0.9) < 0


def test_value_range_puts_a_failure_at_its_lower_bound():
    reward, discount, bounds = lower_sample("sparse", relabel="her", stages=["value-range"])
    assert bounds == pytest.approx((WORST, 0))
    arrived_and_fell, missed_and_fell = np.unique(reward[discount == 0].round(4))[::-1]
    assert (arrived_and_fell, missed_and_fell) == pytest.approx((0.9 * WORST, WORST))


def test_a_failure_under_progress_rewards_only_ends_the_progress():
    reward, discount, _ = lower_sample("progress")
    assert np.abs(reward[discount == 0]).max() < 0.3


@pytest.mark.parametrize(
    ("absorbing", "miss", "paid"), [(True, -2, 2 * WORST), (False, -2, -2), (True, 0.5, 0.5)]
)
def test_an_absorbing_failure_goes_on_paying_its_cost(absorbing, miss, paid):
    settings = {"task": {"absorbing_failures": absorbing}, "env_kwargs": {"miss": miss, "hit": 1}}
    batch = sample(collect({"learner": {**IDLE, "gamma": 0.9}}, Falls, 40, **settings))
    failed = (batch.discount == 0).numpy()
    assert 0 < failed.mean() < 1
    assert batch.reward.numpy() == pytest.approx(np.where(failed, paid, miss), rel=1e-5)


class Crashes(Falls):
    def step(self, action):
        seen, reward, failed, *rest = super().step(action)
        return seen, reward - 30 * failed, failed, *rest


@pytest.mark.parametrize(
    ("env", "dense", "steps"), [(Falls, True, 10), (Crashes, False, 10), (Crashes, True, 1)]
)
def test_an_envs_own_charge_stands_under_a_dense_reward(env, dense, steps):
    settings = {"task": {"absorbing_failures": True}, "env_kwargs": {"dense": dense}}
    training = collect({"learner": {**IDLE, "gamma": 0.9}}, env, 40, **settings)
    batch = sample(training)
    stored = training.agent.level.replay.gather(batch.rows)
    cost, charge = stored.reward - stored.goal_free_reward, stored.goal_free_reward
    expected = np.where(stored.failed, steps * cost + charge, cost)
    assert stored.failed.any() and batch.reward.numpy() == pytest.approx(expected, rel=1e-4)

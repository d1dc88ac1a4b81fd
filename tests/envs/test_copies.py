import contextlib

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

import hrl
from hrl.config.resolve import resolve
from hrl.envs.builtin.bit_flip import BitFlip
from hrl.training.env_factory import EnvFactory
from tests.support.envs import Counting, Line, Point, Unrepeatable
from tests.support.odd_envs import Centred, OneArm, OneConnection
from tests.support.tools import IDLE, LINE, POINT, collect, stored_rows, train

ODD = "tests.support.odd_envs"


def probed(env):
    return EnvFactory.for_training(resolve("her", env=env)).probe()


class UnrepeatableArm(OneArm):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=next(SEEDS))


SEEDS = iter(range(10**6))


class LastOneConnects(Point):
    def __init__(self):
        super().__init__()
        LastOneConnects.owner = self

    def step(self, action):
        assert self.owner is self
        return super().step(action)


class GlobalNoise(Point):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return super().reset(seed=seed)

    def step(self, action):
        return super().step(action + np.random.normal(0, 0.2, 2))


@pytest.mark.parametrize("env", [OneArm, UnrepeatableArm, LastOneConnects, OneConnection])
def test_a_shared_simulator_is_noticed(env):
    assert probed(env).task.facts.shares_simulator


@pytest.mark.parametrize("env", [Point, Line, Counting, Unrepeatable, GlobalNoise, "CartPole-v1"])
def test_independent_copies_are_left_alone(env):
    assert not probed(env).task.facts.shares_simulator


class UnseededBits(BitFlip):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=next(SEEDS))


def test_chance_in_an_unseeded_env_is_no_sign_of_a_shared_simulator():
    assert not any(probed(lambda: UnseededBits(30)).task.facts.shares_simulator for _ in range(5))


def test_a_function_that_always_gives_the_same_env_is_refused():
    env = gymnasium.make("Pendulum-v1")
    with pytest.raises(hrl.InputError, match=r"same simulator.*num_envs=1"):
        collect({"learner": IDLE}, lambda: env, num_envs=2)


def test_copies_of_one_simulator_train_in_a_process_each():
    agent = {"learner": IDLE, "explore": ["warmup"]}
    with contextlib.closing(collect(agent, f"{ODD}:OneArm", 60, num_envs=2)) as training:
        rows = stored_rows(training.agent.level)
    moved = np.clip(rows.observation.state + 0.2 * rows.action, -1, 1)
    assert rows.next_observation.state == pytest.approx(moved, abs=1e-6)
    assert "a worker for each" in training.notices[0]


def test_an_env_that_allows_no_second_copy_trains_and_is_evaluated():
    assert train(env=f"{ODD}:OneConnection", steps=10).evaluations[-1]["eval/length"] == 20


class ByLargest(gymnasium.ObservationWrapper):
    largest = 1e-3

    def observation(self, seen):
        self.largest = np.maximum(self.largest, np.abs(seen))
        return seen / self.largest


class Noisy(gymnasium.ObservationWrapper):
    rng = np.random.default_rng(0)

    def observation(self, seen):
        return seen + self.rng.normal(0, 0.05, 2)


class Fading(gymnasium.ObservationWrapper):
    steps = 0

    def observation(self, seen):
        self.steps += 1
        return seen * 0.99**self.steps


class ByMeanReward(gymnasium.RewardWrapper):
    total = count = 0

    def reward(self, reward):
        self.total, self.count = self.total + abs(reward), self.count + 1
        return reward * self.count / self.total


@pytest.mark.parametrize(
    ("env", "name"),
    [
        (lambda: wrappers.NormalizeObservation(Line()), "NormalizeObservation"),
        (lambda: Centred(Line()), "Centred"),
        (lambda: Centred(Noisy(Line())), "Centred"),
        (lambda: wrappers.TimeLimit(ByLargest(Line()), 9), "ByLargest"),
        (
            lambda: wrappers.vector.NormalizeObservation(gymnasium.make_vec("Pendulum-v1")),
            "NormalizeObservation",
        ),
    ],
)
def test_a_wrapper_with_statistics_of_observations_is_refused(env, name):
    with pytest.raises(hrl.InputError, match=f"{name} keeps statistics.*agent.normalizer=running"):
        collect({"learner": IDLE}, env)


@pytest.mark.parametrize("wrapper", [Noisy, Fading, wrappers.RecordEpisodeStatistics])
def test_noise_and_schedules_are_no_statistics(wrapper):
    assert not probed(lambda: wrapper(Line())).statistics


@pytest.mark.parametrize("wrapper", [wrappers.NormalizeReward, ByMeanReward])
def test_a_wrapper_with_statistics_of_rewards_gets_a_notice(wrapper):
    (notice,) = collect({"learner": IDLE}, LINE, wrappers=[wrapper]).notices
    assert f"{wrapper.__name__} keeps statistics of rewards" in notice


def test_normalised_rewards_are_neither_relabelled_nor_reported():
    with pytest.raises(hrl.InputError, match="NormalizeReward"):
        train(env=POINT, wrappers=["NormalizeReward"], out="her")
    result = train("dqn", "CartPole-v1", 10, wrappers=["NormalizeReward"]).evaluations[-1]
    assert result["eval/return"] == pytest.approx(result["eval/length"])

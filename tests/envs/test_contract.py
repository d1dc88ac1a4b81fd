import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import hrl
from hrl.envs.builtin.bit_flip import BitFlip
from hrl.envs.contract.actions import ActionUnits
from hrl.envs.make import make_env
from tests.support.envs import Counting, Point, box
from tests.support.tools import COUNTING, IDLE, LINE, POINT, collect, sample, stored_rows, train

DQN = {**IDLE, "type": "dqn"}


class Nested(gymnasium.Env):
    """Goals that are nested, hold an image, and list their keys in another order each."""

    action_space = spaces.Discrete(2, start=5)

    def __init__(self):
        image = spaces.Box(0, 255, (2, 2, 3), np.uint8)
        self.observation_space = spaces.Dict(
            observation=spaces.Dict(camera=image, cell=spaces.Discrete(3, start=1), secret=box(1)),
            achieved_goal=spaces.Dict([("place", box(1)), ("view", image)]),
            desired_goal=spaces.Dict([("view", image), ("place", box(1))]),
        )

    def observe(self):
        def image(shade):
            return np.full((2, 2, 3), shade, np.uint8)

        return {
            "desired_goal": {"view": image(9), "place": np.array([9.0])},
            "achieved_goal": {"place": np.array([self.t], float), "view": image(self.t)},
            "observation": {"secret": np.array([7.0]), "cell": 2, "camera": image(255)},
        }

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        assert action in (5, 6)
        self.t += 1
        return self.observe(), -1.0, False, self.t >= 4, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        assert desired_goal["view"].dtype == np.uint8
        views = (achieved_goal["view"] == desired_goal["view"]).all((-1, -2, -3))
        return (views & (achieved_goal["place"] == desired_goal["place"]).all(-1)) - 1.0


class ResetsInTheSameStep(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        if terminated or truncated:
            info = {"final_obs": observation.copy(), "final_info": info}
            observation, _ = self.env.reset()
        return observation, reward, terminated, truncated, info


class GoalInInfo(Point):
    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict(position=box(2))

    def reset(self, *, seed=None, options=None):
        return {"position": super().reset(seed=seed)[0]["observation"]}, {"goal": self.goal}

    def step(self, action):
        observation, *rest = super().step(action)
        return {"position": observation["observation"]}, *rest


def test_nested_observations_and_goals_may_hold_images_in_any_order():
    inputs = ["observation.camera", "observation.cell"]
    agent = {"learner": DQN, "relabel": {"type": "her", "future": 1, "horizon": 1}}
    training = collect(agent | {"network": {"shared": False}}, Nested, 8, task={"inputs": inputs})
    rows, batch = stored_rows(training.agent.level), sample(training)
    assert rows.observation.pixels.dtype == np.uint8
    assert (rows.goal == 9).all()
    assert (batch.reward == 0).all()
    assert batch.inputs.shape[1] == 3 + 12 + 2 * 13
    assert batch.inputs[0, :12].tolist() == [1] * 12 and batch.inputs[0, -5:-2].tolist() == [
        0,
        1,
        0,
    ]


def test_a_policy_takes_nested_observations_alone_or_in_a_batch():
    policy = hrl.load_policy(train("dqn-her", Nested, 20).path)
    space, observation = Nested().observation_space, Nested().reset()[0]
    batch = gymnasium.vector.utils.create_empty_array(space, 3)
    batch = gymnasium.vector.utils.concatenate(space, [observation] * 3, batch)
    assert policy(observation) in (5, 6)
    assert policy(batch).tolist() == [policy(observation)] * 3


@pytest.mark.parametrize("env", ["FrozenLake-v1", "Blackjack-v1"])
def test_a_policy_acts_on_discrete_observations(env):
    policy = hrl.load_policy(train("dqn", env, 30).path)
    made = gymnasium.make(env)
    assert made.action_space.contains(policy(made.reset(seed=0)[0]))


@pytest.mark.parametrize("wrapper", [None, gymnasium.wrappers.Autoreset, ResetsInTheSameStep])
def test_no_row_joins_two_episodes_or_shares_the_envs_array(wrapper):
    training = collect(
        {"learner": DQN}, COUNTING, 120, num_envs=3, wrappers=[wrapper] if wrapper else []
    )
    rows = stored_rows(training.agent.level)
    assert len(rows) == 120
    assert (rows.next_observation.state - rows.observation.state == [0, 1]).all()
    assert rows.cut.sum() > 10


def test_action_bounds_are_per_dimension():
    units = collect({"learner": IDLE}, LINE).task.contract.units
    assert units.convert(np.array([[0, 0], [-1, 1]], np.float32)).tolist() == [[5, 1], [0, 3]]
    assert ActionUnits(low=(2,)).convert(np.array([0, 1])).tolist() == [2, 3]


def test_an_env_with_no_goals_can_be_given_some():
    task = {"achieved_goal": lambda x: x[:1], "desired_goal": [0.5], "radius": 0.1}
    training = collect(
        {"learner": IDLE, "relabel": "her", "explore": ["warmup"]}, LINE, 200, task=task
    )
    rows = stored_rows(training.agent.level)
    assert (rows.reward == (np.abs(rows.next_observation.state[:, 0] - 0.5) <= 0.1) - 1).all()
    assert set(sample(training).reward.tolist()) == {-1, 0}
    assert "eval/success" in train("her", LINE, 20, task=task).evaluations[-1]


def test_a_goal_given_in_info_at_reset_holds_for_the_episode():
    task = {"achieved_goal": "position", "desired_goal": "info.goal"}
    rows = stored_rows(collect({"learner": IDLE}, GoalInInfo, 40, task=task).agent.level)
    assert len(np.unique(rows.goal, axis=0)) == 2
    policy = hrl.load_policy(train("her", GoalInInfo, 20, task=task).path)
    observation, info = GoalInInfo().reset(seed=0)
    assert (policy(observation, info) == policy(observation)).all()
    policy.reset()
    with pytest.raises(hrl.InputError, match=r"info\.goal"):
        policy(observation)


def test_wrappers_are_named_in_the_config():
    wrappers = [{"type": "TimeLimit", "max_episode_steps": 3}]
    assert train(wrappers=wrappers, steps=10).evaluations[-1]["eval/length"] == 3


def test_runs_with_neighbouring_seeds_share_no_env_stream():
    def episodes(seed):
        training = collect({"learner": DQN}, COUNTING, 200, num_envs=4, seed=seed)
        return set(stored_rows(training.agent.level).observation.state[:, 0])

    assert len(episodes(0)) > 20
    assert not episodes(0) & episodes(1)


def test_bit_flipping_keeps_the_gymnasium_interface():
    from gymnasium.utils.env_checker import check_env

    check_env(make_env("hrl/BitFlip-v0").unwrapped)
    env = BitFlip(4)
    seen, _ = env.reset(seed=0)
    steps = [env.step(i) for i in np.flatnonzero(seen["achieved_goal"] != seen["desired_goal"])]
    assert [step[1:3] for step in steps] == [(-1, False)] * (len(steps) - 1) + [(0, True)]


def with_actions(space):
    return type("Odd", (Counting,), {"action_space": space})


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("FetchRaech-v4", {}, "Did you mean 'FetchReach-v4'"),
        ("FetchReach-v1", {}, "Use FetchReach-v4"),
        ("nowhere:Env-v0", {}, "cannot import nowhere"),
        (POINT, {"env_kwargs": {"size": 3}}, "size.*Check env_kwargs"),
        (POINT, {"task": {"inputs": ["observaton"]}}, "Did you mean 'observation'"),
        (POINT, {"task": {"desired_goal": [1, 2, 3]}}, "same keys and sizes"),
        (POINT, {"wrappers": ["TimeLimt"]}, "Did you mean 'TimeLimit'"),
        (POINT, {"wrappers": ["os:getcwd"]}, "subclass of gymnasium.Wrapper"),
        (LINE, {"task": {"achieved_goal": len}}, "Set task.desired_goal"),
        ("PointMaze_UMaze-v3", {"reset_options": {"goal_cell": [0, 0]}}, "wall cell"),
        (with_actions(box(1)), {}, "infinite bounds"),
        (with_actions(spaces.Text(3)), {}, "must be Box, Discrete"),
    ],
)
def test_a_bad_env_is_refused_with_the_fix(env, settings, message):
    with pytest.raises(hrl.InputError, match=message):
        collect({"learner": IDLE}, env, **settings)

"""Learning from a dataset with no env, and scoring that policy in one later."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import hrl
from hrl.config.resolve import resolve
from hrl.envs.offline.no_env import Playback
from hrl.training.step import Training
from tests.support.envs import Line, Point, box
from tests.support.mixed_envs import expert
from tests.support.tools import (
    BITS,
    LINE,
    POINT,
    as_arguments,
    recorded,
    resumes_exactly,
    same,
    small,
    stored_rows,
    train,
    weights,
)

TOOLS = "tests.support.mixed_envs:Tools"


def saved(actions, observations=None, out="mine.h5", **more):
    """One episode of these actions, with no rewards."""
    steps = len(next(iter(actions.values())) if isinstance(actions, dict) else actions)
    if observations is None:
        observations = np.random.default_rng(0).normal(size=(steps + 1, 2))
    data = hrl.Dataset(observations, actions, np.array([steps]), np.array([False]), **more)
    return str(hrl.save_dataset(data, out))


def started(preset, dataset, **overrides):
    return Training(resolve(preset, small(preset) | overrides, dataset=dataset))


class Spy(gymnasium.Env):
    """Pays the first entry of its action."""

    observation_space = box(2)

    def __init__(self, space):
        self.action_space = space

    def reset(self, *, seed=None, options=None):
        return np.zeros(2), {}

    def step(self, action):
        assert action in self.action_space
        return np.zeros(2), float(np.ravel(action)[0]), False, True, {}


@pytest.mark.parametrize("preset", ["bcq", "gciql", "hiql"])
def test_given_what_the_env_would_say_a_run_learns_the_same_weights(preset):
    more = {"dataset": recorded(), "task.radius": 0.2, "task.action_bounds": [-1, 1]}
    train(preset, POINT, 8, "with", eval__every=0, **more)
    result = train(preset, None, 8, "without", video__every=4, **more)
    assert same(weights("with")["modules"], weights("without")["modules"])
    assert not result.evaluations and result.video is None


def test_a_run_resumes_exactly_and_notices_other_data():
    assert resumes_exactly("gcbc", None, 12, 5, dataset=recorded())
    hrl.collect("random", POINT, out="other.h5", episodes=4, seed=1).replace("data.h5")
    with pytest.raises(hrl.InputError, match="has changed since this run began"):
        train("gcbc", None, 20, "whole", dataset="data.h5")


def test_the_commands_train_sweep_and_score_later(hrl_main):
    keys = [*as_arguments(small("gcbc")), f"dataset={recorded()}", "--steps=4", "--wandb=off"]
    status, _, said = hrl_main("train", "gcbc", *keys)
    assert status == 0 and "hrl eval RUN --env ID" in said
    status, _, said = hrl_main("eval", "runs/gcbc-data-s0")
    assert status == 2 and "Name one, with --env ID" in said
    status, out, _ = hrl_main("eval", "runs/gcbc-data-s0", "--env", POINT, "--episodes=2", "--json")
    assert status == 0 and json.loads(out)["success"] is not None
    assert hrl.load_policy("runs/gcbc-data-s0")(Point().reset()[0]).shape == (2,)


@pytest.mark.slow
def test_a_sweep_needs_no_env(hrl_main):
    keys = [*as_arguments(small("gcbc")), f"dataset={recorded()}", "--steps=4", "--wandb=off"]
    assert hrl_main("sweep", "gcbc", *keys, "--seeds=0-1", "--out=sweep")[0] == 0
    assert hrl_main("status", "sweep")[0] == 0
    assert len(list(Path("sweep").rglob("policy.json"))) == 2


def test_in_an_env_with_wider_bounds_the_policy_keeps_the_range_of_its_data():
    train("bc", None, 2, dataset=saved(np.linspace(2, 3, 9)[:, None]))
    action = hrl.load_policy("run")(np.zeros(2))
    scores = hrl.evaluate("run", env=lambda: Spy(spaces.Box(-100, 100, (1,))), episodes=1)
    assert 2 <= action[0] <= 3 and scores["return"] == pytest.approx(action[0], 1e-6)
    for space, message in [
        (spaces.Box(-1, 1, (1,)), "goes from -1 to 1, and the policy's from 2 to 3"),
        (spaces.Discrete(9), r"is Discrete\(9\), and the data's was 1 continuous"),
        (spaces.Tuple([spaces.Discrete(9)]), "the data's were one array"),
    ]:
        with pytest.raises(hrl.InputError, match=message):
            hrl.evaluate("run", env=lambda space=space: Spy(space))
    with pytest.raises(hrl.InputError, match="does not fit the dataset"):
        hrl.evaluate("run", env="MountainCarContinuous-v0")


def test_a_policy_plays_in_an_env_with_options_that_its_data_never_took():
    data = saved(np.array([[4], [5], [4]]), rewards=np.zeros(3))
    train("discrete-bcq", None, 2, dataset=data)
    action = hrl.load_policy("run")(np.zeros(2))
    scores = hrl.evaluate("run", env=lambda: Spy(spaces.Discrete(9)), episodes=1)
    assert action in (4, 5) and scores["return"] == action


@pytest.mark.parametrize(
    ("actions", "more", "wanted"),
    [
        (np.array([[0, 1], [2, 0]]), {}, "2 x 2 multi-discrete"),
        (np.array([True, False]), {}, "2 discrete"),
        (np.array([1, 2]), {"infos": {"action_mask": np.ones((3, 6), bool)}}, "6 discrete"),
        ({"0": np.array([0, 2]), "1": np.array([0.5, 1])}, {}, "2 discrete and 1 continuous"),
    ],
)
def test_integer_actions_are_choices(actions, more, wanted):
    assert str(started("bc", saved(actions, **more)).task.contract.spec.actions) == wanted


@pytest.mark.parametrize("out", ["ids.h5", "ids-v0"])
def test_a_policy_takes_only_the_action_ids_in_its_data(out):
    ids = np.array([0, 2, 9000, 2, 0, 9000])
    data = saved(ids, out=out, rewards=-1.0 - (ids != 2))
    level = started("dqn", data).agent.level
    assert level.spec.actions.size == 3 and stored_rows(level).action.tolist() == [0, 1, 2, 1, 0, 2]
    for steps in (2, 4):
        train("dqn", None, steps, dataset=data)
    policy = hrl.load_policy("run")
    assert np.isin(policy(np.random.default_rng(0).normal(0, 9, (50, 2))), ids).all()
    scores = hrl.evaluate("run", env=lambda: Spy(spaces.Discrete(9001)), episodes=1)
    assert scores["return"] == policy(np.zeros(2))


def test_a_run_that_began_with_the_gaps_in_its_actions_resumes(monkeypatch):
    data = saved(np.array([0, 2, 3]), rewards=np.zeros(3))
    with monkeypatch.context() as earlier:
        earlier.setattr(Playback, "_without_gaps", lambda _, leaf: leaf)
        train("dqn", None, 2, dataset=data)
    assert train("dqn", None, 4, dataset=data).step == 4


def test_whole_numbers_in_floats_must_be_declared_continuous():
    data = saved(np.array([0.0, 1, 2]))
    with pytest.raises(hrl.InputError, match=r"make them integers.*action_bounds=\[0, 2\]"):
        started("bc", data)
    assert started("bc", data, **{"task.action_bounds": [0, 2]}).task.contract.units.high == (2,)


def test_a_single_integer_is_a_category_and_a_grid_of_bytes_an_image():
    image = np.random.default_rng(0).integers(256, size=(3, 8, 8, 3), dtype=np.uint8)
    data = saved(np.array([0, 1]), {"room": np.array([3, 7, 5]), "view": image})
    spec = started("bc", data).task.contract.spec
    assert [(x.start, x.classes) for x in spec.state.leaves] == [(3, 5)]
    assert [x.shape for x in spec.pixels.leaves] == [(8, 8, 3)]


def test_a_minari_dataset_declares_its_actions():
    data = str(hrl.collect("random", Line, out="line-v0", episodes=1))
    assert started("bc", data).task.contract.units.high == (10, 3)


def test_the_env_that_a_minari_dataset_names_can_be_done_without():
    data = str(hrl.collect("random", "Pendulum-v1", out="swing-v0", steps=5))
    assert resolve("bc", dataset=data).env == "Pendulum-v1"
    alone = resolve("bc", ["data.use_env=false"], dataset=data)
    assert alone.env is None and resolve(alone).env is None


@pytest.mark.parametrize("goal", ["info.goal", "target"])
def test_goals_can_be_named_in_data_that_has_none(goal):
    place = np.arange(10.0).reshape(5, 2)
    data = saved(np.linspace(0, 1, 4), {"place": place})
    keys = {"task.achieved_goal": "place", "task.desired_goal": goal, "task.radius": 0.1}
    rows = stored_rows(started("gciql", data, **keys).agent.level)
    assert rows.goal.tolist() == [[8, 9]] * 4 and rows.reward.tolist() == [-1, -1, -1, 0]


def test_a_run_with_no_env_of_its_own_evaluates_in_one_that_is_named():
    assert train("gcbc", None, 2, dataset=recorded(BITS), eval__env=BITS).evaluations


@pytest.mark.parametrize(
    ("preset", "env", "overrides", "message"),
    [
        ("gciql", POINT, {}, "nothing says when a goal is reached. Set task.radius"),
        ("gcbc", LINE, {}, "task.achieved_goal=. task.desired_goal=info.goal"),
        ("gcbc", LINE, {"task.achieved_goal": "."}, "task.desired_goal=info.goal"),
        ("hiql", LINE, {}, "task.achieved_goal=. task.desired_goal=info.goal"),
        ("bcq", None, {}, "has no rewards, and no env computes them. Set task.reward"),
        ("bc", LINE, {"data.offline_steps": 5}, "goes online, and that needs an env"),
        ("bc", LINE, {"collect.backend": "process"}, "where envs run, and this run has none"),
        ("bc", POINT, {"task.inputs": "observaton"}, "dataset: .* Did you mean 'observation'"),
    ],
)
def test_what_only_an_env_could_supply_is_asked_for_by_its_key(preset, env, overrides, message):
    data = recorded(env, episodes=1) if env else saved(np.linspace(0, 1, 4))
    with pytest.raises(hrl.InputError, match=message):
        started(preset, data, **overrides)


def towards_the_goal(observation, info):
    return (5 * (observation["desired_goal"] - observation["achieved_goal"])).clip(-1, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "env", "policy", "overrides"),
    [
        ("bc", TOOLS, expert, {}),
        ("gcbc", POINT, towards_the_goal, {}),
        ("gciql", POINT, "random", {"task.radius": 0.2}),
    ],
)
def test_a_preset_learns_with_no_env(preset, env, policy, overrides):
    data = hrl.collect(policy, env, out="data.h5", episodes=100, noise=0.05)
    overrides = overrides | {"dataset": str(data)}
    hrl.train(preset, steps=1000, out="run", wandb="off", overrides=overrides)
    scores = hrl.evaluate("run", env=env)
    print(scores)
    assert scores["success"] >= 0.9

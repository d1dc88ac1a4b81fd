"""Meta-World, panda-gym and PushT. docs/robots.md runs their examples."""

import gymnasium
import numpy as np
import pytest

import hrl
from hrl.envs.make import make_env
from tests.support.tools import train

ONE_GOAL = {"env_kwargs.num_goals": 1}


@pytest.mark.filterwarnings("ignore:Constant")
def test_a_meta_world_episode_follows_its_seed_and_stays_solved():
    policies = pytest.importorskip("metaworld.policies")
    env, other = (make_env("Meta-World/MT1", {"env_name": "reach-v3"}) for _ in range(2))
    starts = [x.reset(seed=seed)[0] for x, seed in ((other, 1), (other, 0), (env, 0))]
    assert (starts[1] == starts[2]).all() and (starts[0] != starts[1]).any()
    seen, flags = starts[2], []
    for step in range(100):  # to the goal, and then away from it
        action = policies.SawyerReachV3Policy().get_action(seen) if step < 70 else -np.ones(4)
        seen, _, ended, _, info = env.step(action.clip(-1, 1))
        flags.append((info["success"], info["is_success"]))
    assert flags[0] == (0, False) and flags[69] == (1, True) and flags[-1] == (0, True)
    assert not ended


@pytest.mark.slow
def test_mt10_is_scored_by_task_as_meta_world_scores_it():
    theirs = pytest.importorskip("metaworld.evaluation")
    settings = {"env_kwargs.use_one_hot": True, "num_envs": 10, "eval.episodes": 10}
    row = train("sac", "Meta-World/MT10", 20, **settings, **ONE_GOAL).evaluations[-1]
    policy = hrl.load_policy("run")

    class Agent:
        eval_action, reset = staticmethod(policy), staticmethod(lambda mask: None)

    envs = gymnasium.make_vec("Meta-World/MT10", use_one_hot=True, seed=42, num_goals=1)
    success, _, by_task, returns = theirs.evaluation(Agent, envs, num_episodes=1)
    assert row["eval/success"] == pytest.approx(success) and len(by_task) == 10
    for name, solved in by_task.items():
        assert row[f"eval/{name}/success"] == solved
        assert solved or row[f"eval/{name}/return"] == pytest.approx(returns[name][0], rel=0.01)


@pytest.mark.parametrize(
    ("env", "message"),
    [("Meta-World/MT1", "env_kwargs.env_name=reach-v3"), ("Meta-World/ML10-train", "MT10")],
)
def test_a_meta_world_id_that_cannot_work_says_why(env, message):
    pytest.importorskip("metaworld")
    with pytest.raises(hrl.InputError, match=message):
        make_env(env)


def test_a_panda_env_prints_nothing(capfd):
    pytest.importorskip("panda_gym")
    make_env("PandaReach-v3").close()
    assert not capfd.readouterr().out


@pytest.mark.slow
def test_her_solves_panda_reach():
    pytest.importorskip("panda_gym")
    settings = {"video.every": 0, "eval.episodes": 50}
    run = hrl.train("her", "PandaReach-v3", steps=8000, wandb="off", overrides=settings)
    assert run.evaluations[-1]["eval/success"] >= 0.9

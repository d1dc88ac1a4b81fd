"""Several agents in one env, by one policy."""

import sys

import imageio.v3 as iio
import numpy as np
import pytest

import hrl
from tests.support.tools import collect, resumes_exactly, sample, stored_rows, train

RELAY, SPREAD = "tests.support.more_envs:Relay", "mpe2.simple_spread_v4:parallel_env"
LAST = {0: 2, 1: 5, 2: 6}


def test_n_step_returns_follow_each_agents_own_life():
    learner = {"type": "dqn", "start": 10**9, "n_step": 3, "gamma": 0.5, "hidden": [4]}
    training = collect({"learner": learner}, RELAY, 36, num_envs=2)
    assert len(stored_rows(training.agent.level)) == 6 * (2 + 5 + 3)
    batch = sample(training, 200)
    assert len(batch.inputs.unique(dim=0)) == 10
    for row, (agent, time) in enumerate(batch.inputs.int().tolist()):
        n = min(3, LAST[agent] - time)
        assert batch.next_inputs[row].tolist() == [agent, time + n]
        assert batch.reward[row] == (agent + 1) * (2 - 0.5 ** (n - 1))
        assert batch.discount[row] == (0.5**n if agent else 0)


def test_advantages_follow_each_agents_own_life():
    learner = {"type": "ppo", "rollout": 20, "gamma": 0.5, "gae_lambda": 1.0}
    training = collect({"learner": learner | {"standardize_advantages": False}}, RELAY)
    ppo, seen = training.agent.level.policy, []
    ppo.optimize, ppo.feature_value = lambda x: seen.append(x) or {}, lambda x: 0 * x[:, 0]
    while not seen:
        training.advance()
    expected = [(k + 1) * (2 - 0.5 ** (LAST[k] - t - 1)) for k, t in seen[0].inputs.int().tolist()]
    assert len(expected) == 20 and seen[0].extras["advantage"].tolist() == expected


@pytest.mark.parametrize(("preset", "pause"), [("dqn", 20), ("ppo", 22), ("drqn", 28), ("ppo", 34)])
def test_a_team_resumes_exactly_whoever_is_left(preset, pause, caplog):
    assert resumes_exactly(preset, RELAY, 60, pause, num_envs=2)
    assert "not exact" not in caplog.text


def test_scores_are_means_over_agents_and_steps_are_the_envs():
    run = train("ppo", RELAY, 12, eval__episodes=3, eval__num_envs=2)
    scores = run.evaluations[-1]
    assert (scores["step"], scores["eval/return"]) == (12, (2 * 1 + 5 * 2 + 3 * 3) / 3)
    assert scores["eval/length"] == pytest.approx(10 / 3)
    assert hrl.evaluate("run", overrides={"eval.max_steps": 2})["return"] == (2 + 4) / 2


def test_a_real_pettingzoo_env_trains_resumes_is_filmed_and_passes_the_doctor(hrl_main):
    assert resumes_exactly("dqn", SPREAD, 40, 17)
    assert hrl.load_policy("whole")(np.zeros((3, 18))).shape == (3,)
    hrl.record("whole", "clip.mp4", overrides={"video.episodes": 1})
    assert len(iio.imread("clip.mp4", plugin="FFMPEG")) == 25
    status, said, _ = hrl_main("doctor", "--env", SPREAD)
    assert status == 0 and "3 agents share one policy" in said and "as a resume needs" in said


@pytest.mark.parametrize(
    ("env", "changes", "reason"),
    [
        ("mpe2.simple_spread_v4:env", {}, "take turns"),
        (RELAY, {"env_kwargs.odd": True}, "one action_space"),
        (RELAY, {"collect.backend": "process"}, "backend=local"),
        (RELAY, {"wrappers": ["Autoreset"]}, "single agents"),
        (RELAY, {"task.failure": "os:getpid"}, "only the env can"),
    ],
)
def test_what_a_team_cannot_do_is_refused(env, changes, reason):
    with pytest.raises(hrl.InputError, match=reason):
        train("dqn", env, **changes)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpe2", None)
    with pytest.raises(hrl.InputError, match="`pettingzoo` extra"):
        train("dqn", SPREAD)

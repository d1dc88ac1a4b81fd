"""A loaded policy's probabilities and values."""

import numpy as np
import pytest
import torch

import hrl
from hrl.envs.make import make_env
from tests.support.tools import BITS, recorded, train


def loaded(source, env, **settings):
    train(source, env, 12, eval__every=0, **settings)
    return hrl.load_policy("run"), make_env(env)


@pytest.mark.parametrize(
    ("source", "env", "method"),
    [
        ("ppo-recurrent", "CartPole-v1", "probabilities"),
        ("drqn", "CartPole-v1", "action_values"),
        ("option-critic", "hrl/FourRooms-v0", "probabilities"),
        ("dqn", "Taxi-v4", "action_values"),
        ("ppo", "Taxi-v4", "probabilities"),
    ],
)
def test_the_best_score_is_the_next_action_and_asking_changes_nothing(source, env, method):
    policy, env = loaded(source, env)
    untouched, (seen, info) = hrl.load_policy("run"), env.reset(seed=0)
    for _ in range(8):
        scores, value = getattr(policy, method)(seen, info), policy.value(seen, info)
        assert (scores == getattr(policy, method)(seen, info)).all()
        action = policy(seen, info)
        assert action == scores.argmax() == untouched(seen, info)
        forbidden = scores[np.flatnonzero(info.get("action_mask", np.ones(1)) == 0)]
        if method == "probabilities":
            assert scores.sum() == pytest.approx(1) and not forbidden.any()
        else:
            assert value == scores.max() and np.isneginf(forbidden).all()
        seen, *_, info = env.step(action)


def test_a_memory_shapes_the_answer():
    policy, _ = loaded("ppo-recurrent", "CartPole-v1")
    first = policy.value(seen := np.ones(4))
    assert first == pytest.approx(hrl.load_agent("run").value(seen)[0], rel=1e-5)
    policy(seen)
    assert policy.value(seen) != first
    policy.reset()
    assert policy.value(seen) == first


def test_a_batch_gets_a_row_for_each_observation():
    policy, env = loaded("gcbc", BITS, dataset=recorded(BITS))
    rows = [env.reset(seed=seed)[0] for seed in range(3)]
    batch = {key: np.stack([x[key] for x in rows]) for key in rows[0]}
    each = np.array([policy.probabilities(x) for x in rows])
    assert policy.probabilities(batch) == pytest.approx(each, abs=1e-6)
    chosen = policy.log_prob(batch, [2, 0, 99])
    assert np.exp(chosen) == pytest.approx([each[0, 2], each[1, 0], 0], abs=1e-6)


def test_a_density_is_in_the_envs_units_and_is_the_one_that_sac_samples_from():
    policy, _ = loaded("sac", "Pendulum-v1")
    seen, torques = np.array([1.0, 0, 0]), np.linspace(-2, 2, 2001)[1:-1, None]
    density = np.exp(policy.log_prob(np.tile(seen, (len(torques), 1)), torques))
    assert density.sum() * 0.002 == pytest.approx(1, abs=0.01)
    learner = (agent := hrl.load_agent("run")).modules["learner"]
    action, log_prob = learner.sample(learner.actor(agent.inputs(seen)), torch.full((1, 1), 0.7))
    own = policy.log_prob(seen, 2 * action.detach()[0])
    assert own == pytest.approx(log_prob.item() - np.log(2), abs=1e-4)
    with pytest.raises(hrl.InputError, match=r"no value\. It gives log_prob\..*load_agent"):
        policy.value(seen)


@pytest.mark.parametrize("source", ["sac", "ppo"])
def test_a_mixed_action_has_probabilities_and_a_density(source):
    policy, env = loaded(source, "tests.support.mixed_envs:Tools")
    seen, info = env.reset(seed=0)
    assert np.isfinite(policy.log_prob(seen, policy(seen, info), info))
    assert policy.probabilities(seen, info).sum().round(4) % 1 == 0

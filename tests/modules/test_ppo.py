"""PPO and the option-critic against their equations, worked out again in plain NumPy."""

import numpy as np
import pytest
import torch
from scipy import special

from hrl.learn.optim import Adam
from hrl.ops.returns import discounted_sums
from tests.support.maths import (
    DISCOUNT,
    RUNS,
    arrays,
    assert_adam_step,
    forward,
    policy_of,
    rollout_for,
    standard,
)
from tests.support.tools import COUNTING, LINE, POINT, collect, moment

SETTINGS = {"hidden": [5], "lr": 0.01, "epochs": 1, "gae_lambda": 0.5, "max_grad_norm": None}


def summed_errors(errors):
    """Each row's own error, and those after it in its run, by powers of 0.9 * 0.5."""
    return np.array([sum(0.45**k * errors[i] for k, i in enumerate(run)) for run in RUNS])


def test_advantages_stop_where_nothing_is_carried():
    assert discounted_sums(np.array([1.0, 2, 4, 8]), np.array([0.5, 0, 0.25, 0])).tolist() == [
        2,
        2,
        6,
        8,
    ]


@pytest.mark.parametrize("env", [LINE, COUNTING])
@pytest.mark.parametrize("shared", [False, True])
def test_ppo_descends_the_clipped_surrogate_with_gae(env, shared):
    config = {"type": "ppo", **SETTINGS, "entropy": 0.1, "shared_torso": shared}
    learner = collect({"learner": config}, env).agent.level.policy
    x, x2 = np.random.default_rng(1).normal(size=(2, 6, 2))
    batch = rollout_for(learner, x, x2, learner.network)
    sample, old = batch.extras["sample"].numpy(), batch.extras["log_prob"].numpy()

    def heads(weights, inputs):
        out = forward(weights[:4], inputs)
        return (out[:, :-1], out[:, -1]) if shared else (out, forward(weights[4:], inputs)[:, 0])

    before = arrays(learner.network)
    value = heads(before, x)[1]
    advantage = summed_errors(batch.reward.numpy() + DISCOUNT * heads(before, x2)[1] - value)

    def parts(weights):
        out, predicted = heads(weights, x)
        log_prob, entropy = policy_of(out, sample)
        ratio, a = np.exp(log_prob - old), standard(advantage)
        assert (abs(ratio - 1) > 0.2).sum() > 0
        actor = -np.minimum(ratio * a, ratio.clip(0.8, 1.2) * a).mean()
        return actor, ((predicted - standard(advantage + value)) ** 2).mean(), entropy.mean()

    logged = learner.update(batch)
    names = ("actor_loss", "critic_loss", "entropy")
    assert [logged[name].item() for name in names] == pytest.approx(parts(before), abs=1e-4)
    assert_adam_step(before, arrays(learner.network), lambda w: np.dot(parts(w), [1, 0.5, -0.1]))


@pytest.mark.parametrize("env", [LINE, COUNTING])
def test_actions_are_drawn_as_often_as_their_stored_probability_says(env):
    learner = collect({"learner": {"type": "ppo", "hidden": []}}, env).agent.level.policy
    learner.network.actor.layers[0].bias.data[:2] = torch.tensor([1.0, 0.0])
    now = moment(inputs=torch.zeros(8000, 2), rng=np.random.default_rng(0))
    with torch.no_grad():
        decision = learner.act(now, {})
    if env == LINE:
        assert decision.action.mean(0) == pytest.approx([1, 0], abs=0.03)
        assert -decision.extras["log_prob"].mean() == pytest.approx(1.838, abs=0.05)  # its entropy
    else:
        assert (decision.action == 0).mean() == pytest.approx(0.731, abs=0.02)
        assert np.exp(decision.extras["log_prob"].max()) == pytest.approx(0.731, abs=1e-3)


@pytest.mark.parametrize(("level_start", "level"), [(False, 0), (True, -4)])
def test_values_can_start_at_the_level_of_the_first_rewards(level_start, level):
    """A reward of -1 under a mean discount of 0.75 is worth -4."""
    config = {"type": "ppo", **SETTINGS, "level_start": level_start}
    learner = collect({"learner": config}, LINE).agent.level.policy
    x = np.random.default_rng(1).normal(size=(6, 2))
    batch = rollout_for(learner, x, x, learner.network).replace(reward=-torch.ones(6))
    own = forward(arrays(learner.network.critic), x).mean()
    assert learner.update(batch)["value"] == pytest.approx(level + own, abs=1e-4)


def test_the_learning_rate_follows_its_schedule():
    lr = {"start": 0.4, "end": 0.0, "steps": 40}
    training = collect({"learner": {"type": "ppo", "rollout": 10, "lr": lr}}, COUNTING, 40)
    assert training.agent.level.policy.optimizer.lr == pytest.approx(0.1)


def test_a_long_gradient_is_shortened():
    weight = torch.zeros(2, requires_grad=True)
    optimizer = Adam([weight], 0.1)
    optimizer.minimize((weight * torch.tensor([3.0, 4.0])).sum(), max_norm=0.5)
    assert optimizer.means[0].tolist() == pytest.approx([0.03, 0.04], 1e-4)


@pytest.mark.parametrize("switches", [False, True])
def test_the_option_critic_bootstraps_from_the_value_upon_arrival(switches):
    """With `switches`, the episode of rows 3 and 4 goes on in row 5, under another option."""
    agent = {
        "policy": "best-option",
        "link": {"type": "option", "options": 3, "learned_end": True},
        "below": {"learner": {"type": "option-critic", **SETTINGS, "deliberation_cost": 0.1}},
    }
    learner = collect(agent, POINT).agent.below.level.policy
    x, x2 = np.random.default_rng(1).normal(size=(2, 6, 6))
    x[5] = x2[4] if switches else x[5]
    option, rows = np.array([0, 0, 0, 1, 1, 2]), np.arange(6)
    seen = [np.hstack([part, np.eye(3)[option]]) for part in (x, x2)]
    batch = rollout_for(learner, *seen, learner.network)

    def each(weights, inputs):
        return np.array([forward(weights[i : i + 4], inputs)[:, 0] for i in (0, 4, 8)])

    critics, endings = arrays(learner.network.critic), arrays(learner.ending)
    level = batch.reward.numpy().mean() / (1 - DISCOUNT.mean())
    q, next_q = level + each(critics, x)[option, rows], level + each(critics, x2)
    beta = special.expit(each(endings, x2)[option, rows])
    arrival = (1 - beta) * next_q[option, rows] + beta * (next_q.max(0) - 0.1)
    errors = batch.reward.numpy() + DISCOUNT * arrival - q
    returns = (
        q + summed_errors(errors) + switches * errors[5] * np.array([0, 0, 0, 0.45**2, 0.45, 0])
    )
    measured = np.append(level, returns)

    def ending_loss(weights):
        advantage = next_q[option, rows] - next_q.max(0) + 0.1
        chance = special.expit(each(weights, x2)[option, rows])
        return (chance * advantage * (DISCOUNT > 0)).mean() / measured.std()

    logged = learner.update(batch)
    misfit = q - level - standard(measured)[1:]
    assert logged["critic_loss"] == pytest.approx((misfit**2).mean(), 1e-4)
    assert logged["termination_loss"] == pytest.approx(ending_loss(endings), 1e-4)
    assert_adam_step(endings, arrays(learner.ending), ending_loss)

"""Each offline update against its paper's equations, worked out again in plain NumPy."""

import copy

import numpy as np
import pytest
import torch
from scipy import special

import hrl
from tests.modules.test_learners import ROWS, learner_for, peek_noise, values
from tests.support.maths import arrays, assert_adam_step, forward
from tests.support.tools import BITS, LINE, POINT, collect, moment, recorded

GOAL_FREE = np.array([1, 1, 1, 1, 0, 0])
"""A point's inputs are its observation, its achieved goal and the goal."""


def offline(kind, env=POINT, losses=(), above=None, **settings):
    kwargs = {"bits": 3} if env == BITS else {}
    data = recorded(env, overrides={"env_kwargs": kwargs})
    slots = {} if env == LINE else {"relabel": "her"}
    learner, batch = learner_for(kind, env, losses, slots, above, data, **settings)
    noise = torch.randn((5, *batch.inputs.shape), generator=torch.Generator().manual_seed(0))
    batch.sets = {
        "actor": hrl.GoalSet(*noise[:2]),
        "subgoal": hrl.GoalSet(*noise[2:], noise[0, :, :2]),
    }
    batch.from_dataset = torch.ones(ROWS, dtype=torch.bool)
    return learner, batch


def test_cloning_of_continuous_and_of_discrete_actions(tmp_path):
    learner, b = offline("bc", LINE)
    old = arrays(learner.actor)
    learner.update(b)
    assert_adam_step(
        old,
        arrays(learner.actor),
        lambda w: np.mean((forward(w, b.inputs) - b.action.numpy()) ** 2),
    )
    (tmp_path / "data.h5").unlink()
    learner, b = offline("bc", BITS)
    chances = special.softmax(forward(arrays(learner.actor), b.inputs), 1)[range(ROWS), b.action]
    assert learner.update(b)["actor_loss"] == pytest.approx(-np.log(chances).mean(), 1e-4)


def test_bcq():
    learner, b = offline("bcq", LINE, proposals=3, perturbation=0.3)
    old, noise = copy.deepcopy(learner.vae), peek_noise(learner, (ROWS, 4), (3, ROWS, 4), (ROWS, 4))
    actor, critics = arrays(learner.actor), copy.deepcopy(learner.critics)
    target_actor, target_critics = (
        arrays(learner.target_actor),
        copy.deepcopy(learner.target_critics),
    )

    def vae_loss(weights):
        mean, log_std = np.split(forward(weights[:4], b.inputs, b.action), 2, axis=1)
        rebuilt = np.tanh(forward(weights[4:], b.inputs, mean + np.exp(log_std) * noise[0]))
        divergence = -0.5 * (1 + 2 * log_std - mean**2 - np.exp(log_std) ** 2).mean()
        return np.mean((rebuilt - b.action.numpy()) ** 2) + 0.5 * divergence

    def candidate(weights, inputs, z):
        plain = np.tanh(forward(arrays(learner.vae.decoder), inputs, z.clip(-0.5, 0.5)))
        return (plain + 0.3 * np.tanh(forward(weights, inputs, plain))).clip(-1, 1)

    def actor_loss(weights):
        return -values(learner.critics, b.inputs, candidate(weights, b.inputs, noise[2]))[0].mean()

    logged = learner.update(b)
    each = [
        values(target_critics, b.next_inputs, candidate(target_actor, b.next_inputs, z))
        for z in noise[1]
    ]
    best = np.max([0.75 * q.min(0) + 0.25 * q.max(0) for q in each], 0)
    errors = values(critics, b.inputs, b.action) - (b.reward.numpy() + b.discount.numpy() * best)
    assert logged["critic_loss"] == pytest.approx(np.mean(errors**2), 1e-4)
    assert logged["actor_loss"] == pytest.approx(actor_loss(actor), 1e-4)
    assert_adam_step(arrays(old), arrays(learner.vae), vae_loss)

    latents = learner.fixed_latents.expand(-1, ROWS, -1).numpy()
    options = np.array([candidate(arrays(learner.actor), b.inputs, z) for z in latents])
    picked = np.argmax([values(learner.critics, b.inputs, x).min(0) for x in options], 0)
    with torch.no_grad():
        action = learner.act(moment(inputs=b.inputs), {}).action
    assert action == pytest.approx(options[picked, range(ROWS)], abs=1e-5)


def test_discrete_bcq():
    learner, b = offline("discrete-bcq", BITS, dueling=False, threshold=0.8)
    q, target_q, imitation = map(arrays, (learner.q, learner.target_q, learner.imitation))
    chances = special.softmax(forward(imitation, b.next_inputs), 1)
    next_values = forward(q, b.next_inputs)
    best = np.where(chances / chances.max(1, keepdims=True) >= 0.8, next_values, -np.inf).argmax(1)
    assert (best != next_values.argmax(1)).any()
    with torch.no_grad():
        assert (learner.act(moment(inputs=b.next_inputs), {}).action == best).all()
    target = (
        b.reward.numpy() + b.discount.numpy() * forward(target_q, b.next_inputs)[range(ROWS), best]
    )

    def imitation_loss(weights):
        logits = forward(weights, b.inputs)
        return (
            -special.log_softmax(logits, 1)[range(ROWS), b.action].mean()
            + 0.01 * (logits**2).mean()
        )

    errors = forward(q, b.inputs)[range(ROWS), b.action] - target
    assert learner.update(b)["critic_loss"] == pytest.approx(special.huber(1, errors).mean(), 1e-4)
    assert_adam_step(imitation, arrays(learner.imitation), imitation_loss)


def test_gciql():
    learner, b = offline("gciql", losses=[{"type": "cloning", "weight": 0.3}])
    state_value, actor = arrays(learner.state_value), arrays(learner.actor)
    taken = values(learner.target_critics, b.inputs, b.action).min(0)
    target = b.reward.numpy() + b.discount.numpy() * forward(state_value, b.next_inputs)[:, 0]
    critic_loss = np.mean((values(learner.critics, b.inputs, b.action) - target) ** 2)

    def value_loss(weights):
        error = taken - forward(weights, b.inputs)[:, 0]
        return np.mean(np.abs(0.9 - (error < 0)) * error**2)

    def judged(weights):
        action = np.tanh(forward(weights, b.sets["actor"].inputs))
        return values(learner.critics, b.sets["actor"].inputs, action).min(0), action

    def actor_loss(weights):
        q, action = judged(weights)
        return -q.mean() / size + 0.3 * np.mean((action - b.action.numpy()) ** 2)

    logged = learner.update(b)
    size = np.abs(judged(actor)[0]).mean()
    assert logged["critic_loss"] == pytest.approx(critic_loss, 1e-4)
    assert logged["value_loss"] == pytest.approx(value_loss(state_value), 1e-4)
    assert_adam_step(state_value, arrays(learner.state_value), value_loss)
    assert_adam_step(actor, arrays(learner.actor), actor_loss)


@pytest.mark.parametrize("has_dataset", [True, False])
def test_crl(has_dataset):
    learner, b = offline("crl", size=4)
    b.from_dataset = b.from_dataset if has_dataset else None
    encoders, actor = arrays(learner.encoders), arrays(learner.actor)

    def scores(weights, inputs, action):
        doing = forward(weights[:4], inputs.numpy() * GOAL_FREE, action)
        return doing @ forward(weights[4:], inputs[:, 4:]).T / 2

    def critic_loss(weights):
        f = scores(weights, b.inputs, b.action)
        if has_dataset:
            return -np.log(np.where(np.eye(ROWS), special.expit(f), 1 - special.expit(f))).mean()
        return (
            -np.diag(special.log_softmax(f, 1)).mean() + 0.1 * (special.logsumexp(f, 1) ** 2).mean()
        )

    def gains(weights):
        inputs = b.sets["actor"].inputs
        return np.diag(scores(arrays(learner.encoders), inputs, np.tanh(forward(weights, inputs))))

    assert learner.update(b)["critic_loss"] == pytest.approx(critic_loss(encoders), 1e-4)
    assert_adam_step(encoders, arrays(learner.encoders), critic_loss)
    size = np.abs(gains(actor)).mean()
    assert_adam_step(actor, arrays(learner.actor), lambda weights: -gains(weights).mean() / size)


@pytest.mark.parametrize("space", [None, 3])
def test_hiql(space):
    above = {"policy": "hiql-subgoal", "link": {"type": "subgoal"}}
    learner, b = offline("hiql", above=above, subgoal_space=space, upper_sharpness=20, max_weight=2)
    judges, targets, actor, upper = map(
        arrays, (learner.judges, learner.target_judges, learner.actor, learner.upper)
    )
    low, high = b.sets["actor"], b.sets["subgoal"]

    def code(weights, inputs):
        z = forward(weights[8:], inputs) if space else np.empty((ROWS, 0))
        return z * np.sqrt(3) / np.linalg.norm(z, axis=1, keepdims=True) if space else z

    def seen(weights, inputs):
        return np.hstack([inputs.numpy() * (GOAL_FREE if space else 1), code(weights, inputs)])

    def v(weights, inputs):
        return np.array([forward(weights[i : i + 4], seen(weights, inputs))[:, 0] for i in (0, 4)])

    q = b.reward.numpy() + b.discount.numpy() * v(targets, b.next_inputs)
    side = np.where(q.min(0) >= v(targets, b.inputs).mean(0), 0.7, 0.3)
    low_gain, high_gain = (
        (v(judges, x.next_inputs) - v(judges, x.inputs)).mean(0) for x in (low, high)
    )
    low_seen = seen(judges, low.inputs)
    wanted = np.hstack([high.waypoint, code(judges, high.waypoint_inputs)])

    def value_loss(weights):
        return np.mean(side * (q - v(weights, b.inputs)) ** 2)

    def lower_loss(weights):
        gaps = ((forward(weights, low_seen) - b.action.numpy()) ** 2).sum(1)
        return np.mean(np.minimum(np.exp(3 * low_gain), 2) * gaps) / 2

    def upper_loss(weights):
        gaps = ((forward(weights, high.inputs) - wanted) ** 2).sum(1)
        return np.mean(np.minimum(np.exp(20 * high_gain), 2) * gaps) / 2

    logged = learner.update(b)
    for name, loss, old, new in (
        ("critic_loss", value_loss, judges, learner.judges),
        ("lower_loss", lower_loss, actor, learner.actor),
        ("upper_loss", upper_loss, upper, learner.upper),
    ):
        assert logged[name] == pytest.approx(loss(old), 1e-4)
        assert_adam_step(old, arrays(new), loss)


def test_the_lower_actor_of_hiql_follows_the_code_from_above():
    below = {"learner": {"type": "hiql", "hidden": [5], "subgoal_space": 3}, "relabel": "her"}
    agent = {"policy": "hiql-subgoal", "link": "subgoal", "below": below}
    training = collect(agent, dataset=recorded())
    (seen, goal), learner = (
        training.pool.current(lanes := np.arange(1)),
        training.agent.below.level.policy,
    )
    inputs = np.hstack([seen.state, seen.achieved_goal, goal])
    code = forward(arrays(learner.upper), inputs)[:, 2:]
    expected = forward(
        arrays(learner.actor), inputs * GOAL_FREE, code * 3**0.5 / np.linalg.norm(code)
    )
    action = training.agent.act(seen, goal, training.carry, lanes, np.zeros(1, bool))
    assert action == pytest.approx(expected.clip(-1, 1), abs=1e-5)


def test_cloning_can_keep_to_better_actions_of_the_dataset():
    term = {"type": "cloning", "weight": 2, "only_better": True}
    learner, b = learner_for("ddpg", losses=[term])
    b.from_dataset = torch.arange(ROWS) > 1
    action = np.tanh(forward(arrays(learner.actor), b.inputs))
    taken = values(learner.critics, b.inputs, b.action)[0]
    logged = learner.update(b)
    counted = (taken > values(learner.critics, b.inputs, action)[0]) & b.from_dataset.numpy()
    assert 0 < counted.sum() < 4
    expected = 2 * (counted * ((action - b.action.numpy()) ** 2).mean(1)).mean()
    assert logged["cloning"] == pytest.approx(expected, 1e-4)

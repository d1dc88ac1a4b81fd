"""Each offline update against its paper's equations, worked out again in plain NumPy."""

import copy

import numpy as np
import pytest
import torch
from scipy import special, stats

import hrl
from hrl.ops.distances import interval_distance
from tests.modules.test_learners import ROWS, learner_for, peek_noise, values
from tests.support.maths import arrays, assert_adam_step, forward
from tests.support.tools import BITS, LINE, POINT, collect, moment, recorded, stored_rows, train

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


def test_bcq_maximises_q_over_perturbed_samples_of_its_vae():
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


def test_discrete_bcq_maximises_q_over_likely_actions():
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


@pytest.mark.parametrize("squash", ["tanh", "clip"])
def test_gciql_fits_an_expectile_of_q_and_maximises_normalised_q(squash):
    term = {"type": "cloning", "weight": 0.3}
    learner, b = offline("gciql", losses=[term], squash=squash)
    b.sets["actor"].inputs *= 6  # so that some outputs are out of bounds
    state_value, actor = arrays(learner.state_value), arrays(learner.actor)
    taken = values(learner.target_critics, b.inputs, b.action).min(0)
    target = b.reward.numpy() + b.discount.numpy() * forward(state_value, b.next_inputs)[:, 0]
    critic_loss = np.mean((values(learner.critics, b.inputs, b.action) - target) ** 2)

    def value_loss(weights):
        error = taken - forward(weights, b.inputs)[:, 0]
        return np.mean(np.abs(0.9 - (error < 0)) * error**2)

    def q_and_action(weights):
        outputs = forward(weights, b.sets["actor"].inputs)
        assert 0 < (np.abs(outputs) > 1).mean() < 1
        action = np.tanh(outputs) if squash == "tanh" else outputs
        return values(learner.critics, b.sets["actor"].inputs, action.clip(-1, 1)).min(0), action

    def actor_loss(weights):
        q, action = q_and_action(weights)
        return -q.mean() / size + 0.3 * np.mean((action - b.action.numpy()) ** 2)

    logged = learner.update(b)
    size = np.abs(q_and_action(actor)[0]).mean()
    assert logged["critic_loss"] == pytest.approx(critic_loss, 1e-4)
    assert logged["value_loss"] == pytest.approx(value_loss(state_value), 1e-4)
    assert_adam_step(state_value, arrays(learner.state_value), value_loss)
    assert_adam_step(actor, arrays(learner.actor), actor_loss)


def test_gciql_needs_no_goals_where_the_env_has_none():
    assert train("gciql", LINE, 3, dataset=recorded(LINE), agent__relabel=None).step == 3
    with pytest.raises(hrl.InputError, match=r"agent\.relabel=null"):
        train("gciql", LINE, 3, "other", dataset=recorded(LINE))


def test_gaussian_cloning_is_minus_the_log_likelihood_but_for_a_constant():
    learner, b = offline("crl", losses=[{"type": "cloning", "gaussian": True}], squash="clip")
    b.action = b.action.repeat(1, 2)
    mean, (term,) = torch.full((1, ROWS, 4), 1.5), learner._driver.terms
    likelihood = (stats.norm(1.5).logpdf(b.action) - stats.norm.logpdf(0)).sum(1).mean()
    assert term.loss(mean, b) == pytest.approx(-likelihood, 1e-5)


@pytest.mark.parametrize("env", [POINT, BITS])
def test_gcivl_fits_an_expectile_of_td_targets_and_clones_by_advantage(env):
    learner, b = offline("gcivl", env, max_weight=1.5)
    value_nets, targets, actor = map(
        arrays, (learner.value_nets, learner.target_value_nets, learner.actor)
    )
    goals = b.sets["actor"]

    def v(weights, inputs):
        return np.array([forward(weights[i : i + 4], inputs)[:, 0] for i in (0, 4)])

    q = b.reward.numpy() + b.discount.numpy() * v(targets, b.next_inputs)
    side = np.where(q.min(0) >= v(targets, b.inputs).mean(0), 0.9, 0.1)

    def value_loss(weights):
        return np.mean(side * (q - v(weights, b.inputs)) ** 2)

    logged = learner.update(b)
    now = arrays(learner.value_nets)
    factors = np.exp(10 * (v(now, goals.next_inputs) - v(now, goals.inputs)).mean(0))
    assert factors.min() < 1.5 < factors.max() and len(set(side)) == 2

    def actor_loss(weights):
        outputs = forward(weights, goals.inputs)
        if env == BITS:
            likelihood = special.log_softmax(outputs, 1)[range(ROWS), b.action]
        else:
            likelihood = (stats.norm(outputs).logpdf(b.action) - stats.norm.logpdf(0)).sum(1)
        return -np.mean(np.minimum(factors, 1.5) * likelihood)

    assert logged["critic_loss"] == pytest.approx(value_loss(value_nets), 1e-4)
    assert logged["actor_loss"] == pytest.approx(actor_loss(actor), 1e-4)
    assert_adam_step(value_nets, now, value_loss)
    assert_adam_step(actor, arrays(learner.actor), actor_loss)


def test_gcivl_can_clone_the_median_and_act_with_a_slow_average():
    settings = {"fit": "median", "sharpness": 0, "actor_tau": 0.25, "act_with_target": True}
    learner, b = offline("gcivl", POINT, **settings)
    goals, actor, average = b.sets["actor"], arrays(learner.actor), arrays(learner.target_actor)
    slow_value_nets = arrays(learner.target_value_nets)

    def actor_loss(weights):
        likelihood = stats.laplace(forward(weights, goals.inputs)).logpdf(b.action) + np.log(2)
        return -likelihood.sum(1).mean()

    assert learner.update(b)["actor_loss"] == pytest.approx(actor_loss(actor), 1e-4)
    assert_adam_step(actor, arrays(learner.actor), actor_loss)
    followers = (average, "actor", 0.25), (slow_value_nets, "value_nets", learner.config.tau)
    for old, name, tau in followers:
        now, followed = (arrays(getattr(learner, x)) for x in (f"target_{name}", name))
        assert now[0] == pytest.approx(old[0] + tau * (followed[0] - old[0]), abs=1e-6)


def intervals(start, end, mix):
    """The interval quasimetric, by testing which gaps between all end points are covered."""
    low, high = (x.reshape(len(x), -1, 1, 8) for x in (start, end))
    points = np.sort(np.concatenate([low, high], -1))[:, :, 0]
    middles = ((points[..., 1:] + points[..., :-1]) / 2)[..., None]
    lengths = (np.diff(points) * ((low < middles) & (middles < high)).any(-1)).sum(-1)
    return mix * lengths.mean(1) + (1 - mix) * lengths.max(1)


def test_the_interval_distance_is_the_length_of_a_union():
    start = torch.tensor([0.0, 1, 5, 9, 2, 0, 0, 0] + 8 * [0])
    end = torch.tensor([3.0, 2, 7, 1, 4, 0, 0, 0] + 8 * [1])
    assert interval_distance(start, end, torch.tensor(0.25)) == 0.25 * (6 + 1) / 2 + 0.75 * 6
    assert interval_distance(end, start, torch.tensor(0.0)) == 8


@pytest.mark.parametrize("has_state", [False, True])
def test_qrl_maximises_distances_under_the_step_constraint(has_state):
    agent = {"learner": {"type": "qrl", "hidden": [5], "lr": 0.01, "size": 16, "far": 10}}
    agent |= {"relabel": "her", "losses": {"type": "cloning", "weight": 0.3}}
    task = {} if has_state else {"inputs": []}
    learner = collect(agent, dataset=recorded(), task=task).agent.level.policy
    b = offline("crl")[1]
    for part in (b, b.sets["actor"]):
        part.inputs, part.next_inputs = (
            3 * x[:, 0 if has_state else 2 :] for x in (part.inputs, part.next_inputs)
        )
    learner.log_multiplier.data += 1
    model, actor = (
        [*arrays(learner.encoders), *arrays(learner.dynamics), np.zeros(1)],
        arrays(learner.actor),
    )

    def state(w, x):
        return forward(w[4:8], x.numpy() * GOAL_FREE) if has_state else forward(w[:4], x[:, :2])

    def moved(w, x, action):
        return state(w, x) + forward(w[-5:-1], state(w, x), action)

    def d(w, start, end):
        return intervals(start, end, special.expit(w[-1]))

    def excess(w):
        ends = [state(w, b.next_inputs), forward(w[:4], b.next_inputs[:, -4:-2])]
        return np.mean([np.maximum(d(w, state(w, b.inputs), x) - 1, 0) ** 2 for x in ends])

    def critic_loss(w):
        apart = d(w, state(w, b.inputs), forward(w[:4], b.inputs[:, -2:]))
        guess, there = moved(w, b.inputs, b.action), state(w, b.next_inputs)
        error = (d(w, guess, there) + d(w, there, guess)) / 2
        return np.mean(2 * np.logaddexp(0, 5 - apart / 2) + error) + np.e * excess(w)

    logged = learner.update(b)
    now = [*arrays(learner.encoders), *arrays(learner.dynamics), learner.mix.detach().numpy()]

    def left(weights):
        inputs = b.sets["actor"].inputs
        action = forward(weights, inputs)
        way = d(now, moved(now, inputs, action.clip(-1, 1)), forward(now[:4], inputs[:, -2:]))
        return way.mean(), 0.3 * np.mean((action - b.action.numpy()) ** 2)

    assert logged["critic_loss"] == pytest.approx(critic_loss(model), 1e-4)
    assert logged["excess"] == pytest.approx(excess(model), 1e-4) and excess(model) > 0.05
    assert learner.log_multiplier.item() == pytest.approx(1.01)
    assert_adam_step(model, now, critic_loss)
    size = left(actor)[0]
    assert_adam_step(actor, arrays(learner.actor), lambda w: left(w)[0] / size + left(w)[1])


def test_under_a_normalizer_qrl_sees_no_distance_from_a_state_to_itself():
    agent = {"learner": {"type": "qrl", "hidden": [5]}, "relabel": "her", "normalizer": "running"}
    level = collect(agent, steps=2, dataset=recorded(), task={"inputs": []}).agent.level
    seen, learner = stored_rows(level).observation, level.policy
    inputs = level.inputs(seen, seen.achieved_goal)
    assert (inputs[:, :2] - inputs[:, 2:]).abs().max() > 0.01
    assert learner.distance(learner.embed_state(inputs), learner.embed_goal(inputs)).max() < 1e-5


@pytest.mark.parametrize("has_dataset", [True, False])
def test_crl_uses_binary_nce_on_a_dataset_and_infonce_online(has_dataset):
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
def test_hiql_trains_both_actors_by_the_advantage_of_one_value(space):
    above = {"policy": "hiql-subgoal", "link": {"type": "subgoal"}}
    learner, b = offline("hiql", above=above, subgoal_space=space, upper_sharpness=20, max_weight=2)
    value_nets, targets, actor, upper = map(
        arrays, (learner.value_nets, learner.target_value_nets, learner.actor, learner.upper)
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
        (v(value_nets, x.next_inputs) - v(value_nets, x.inputs)).mean(0) for x in (low, high)
    )
    low_seen = seen(value_nets, low.inputs)
    wanted = np.hstack([high.waypoint, code(value_nets, high.waypoint_inputs)])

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
        ("critic_loss", value_loss, value_nets, learner.value_nets),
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
        (training.pool.observation, training.pool.goal),
        training.agent.below.level.policy,
    )
    inputs = np.hstack([seen.state, seen.achieved_goal, goal])
    code = forward(arrays(learner.upper), inputs)[:, 2:]
    expected = forward(
        arrays(learner.actor), inputs * GOAL_FREE, code * 3**0.5 / np.linalg.norm(code)
    )
    action = training.agent.act(seen, goal, training.carry, np.ones(1, bool))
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

"""IQN, the policy gradients, ACER, PCL and the model, against their equations in plain NumPy."""

import numpy as np
import pytest
import torch
from scipy import special, stats

import hrl
from tests.support.maths import (
    CONTINUES,
    DISCOUNT,
    RUNS,
    arrays,
    assert_adam_step,
    forward,
    policy_of,
    rollout_for,
    standard,
)
from tests.support.tools import COUNTING, LINE, collect, stored_rows

SETTINGS = {"hidden": [5], "lr": 0.01}
UNCLIPPED = {**SETTINGS, "max_grad_norm": None}
X, X2 = np.random.default_rng(1).normal(size=(2, 6, 2))
ROWS = np.arange(6)


def learner_for(env, **config):
    return collect({"learner": config}, env).agent.level.policy


def draws(learner, kind, *shapes):
    """What the learner is about to draw."""
    copy = torch.Generator()
    copy.set_state(learner.generator.get_state())
    return [kind(shape, generator=copy).numpy() for shape in shapes]


def test_iqn_descends_the_quantile_huber_loss():
    counts = {"acting_samples": 2, "online_samples": 3, "target_samples": 4}
    learner = learner_for(COUNTING, type="iqn", dueling=False, kappa=0.5, **counts, **SETTINGS)
    batch = rollout_for(learner, X, X2, learner.q).replace(continues=None)
    levels, next_levels = draws(learner, torch.rand, (6, 3), (6, 4))

    def quantiles(weights, inputs, at):
        w1, b1, w2, b2, w3, b3 = weights
        gate = np.maximum(np.cos(np.pi * np.arange(64) * at[..., None]) @ w2.T + b2, 0)
        return (np.maximum(inputs @ w1.T + b1, 0)[:, None] * gate) @ w3.T + b3

    before = arrays(learner.q)
    best = quantiles(before, X2, np.tile([0.25, 0.75], (6, 1))).mean(1).argmax(1)
    ahead = quantiles(arrays(learner.target_q), X2, next_levels)[ROWS, :, best]
    targets = batch.reward.numpy()[:, None] + DISCOUNT[:, None] * ahead

    def loss(weights):
        own, total = quantiles(weights, X, levels)[ROWS, :, batch.action], 0.0
        for row, i, j in np.ndindex(6, 3, 4):
            error = targets[row, j] - own[row, i]
            total += abs(levels[row, i] - (error < 0)) * special.huber(0.5, error) / 0.5
        return total / 4 / 6

    assert learner.update(batch)["critic_loss"] == pytest.approx(loss(before), 1e-4)
    assert_adam_step(before, arrays(learner.q), loss)


@pytest.mark.parametrize("env", [LINE, COUNTING])
def test_reinforce_weights_log_probabilities_by_the_return(env):
    learner = learner_for(env, type="pg", entropy=0.1, standardize_returns=False, **UNCLIPPED)
    batch = rollout_for(learner, X, X2, learner.actor)
    reward = batch.reward.numpy()
    returns = np.array([sum(0.9**k * reward[i] for k, i in enumerate(run)) for run in RUNS])

    def loss(weights, bonus=0.1):
        log_prob, entropy = policy_of(forward(weights, X), batch.action)
        return -(returns * log_prob).mean() - bonus * entropy.mean()

    before = arrays(learner.actor)
    assert learner.update(batch)["actor_loss"] == pytest.approx(loss(before, 0), 1e-4)
    assert_adam_step(before, arrays(learner.actor), loss)


def test_reinforce_waits_for_whole_episodes(monkeypatch):
    training = collect({"learner": {"type": "pg", "rollout": 10}}, COUNTING, num_envs=3)
    batches = []
    monkeypatch.setattr(training.agent.level.policy, "update", lambda x: batches.append(x) or {})
    while training.step < 300:
        training.advance()
    replay, rows = training.agent.level.replay, np.concatenate([x.rows for x in batches])
    assert len(rows) == len(set(rows)) > 250
    for batch in batches:
        assert (replay.read("cut", batch.rows) == ~batch.continues).all()
        assert (batch.inputs[np.roll(~batch.continues, 1), 1] == 0).all()


def test_reinforce_under_options_earns_what_comes_after_its_command():
    below = {"learner": {"type": "pg", "rollout": 8}}
    agent = {"policy": "random", "link": {"type": "option", "period": 1}, "below": below}
    training, batches = collect(agent, COUNTING, env_kwargs={"length": 8}), []
    training.agent.below.level.policy.update = lambda x: batches.append(x) or {}
    while not batches:
        training.advance()
    assert len(batches[0].inputs[:, -1].unique()) == 2 and batches[0].continues[:-1].all()


def test_reinforce_says_so_when_episodes_do_not_end():
    agent = {"learner": {"type": "pg", "rollout": 8}, "capacity": 50}
    with pytest.raises(hrl.RunError, match="TimeLimit"):
        collect(agent, COUNTING, 100, env_kwargs={"length": 999})


@pytest.mark.parametrize("env", [LINE, COUNTING])
@pytest.mark.parametrize(("kind", "reach"), [("a2c", 3), ("actor-critic", 1)])
def test_a2c_weights_log_probabilities_by_the_n_step_advantage(env, kind, reach):
    learner = learner_for(env, type=kind, standardize_advantages=False, **UNCLIPPED)
    batch, before = rollout_for(learner, X, X2, learner.network), arrays(learner.network)
    value, ahead = (forward(before[4:], x)[:, 0] for x in (X, X2))
    reward, returns = batch.reward.numpy(), np.zeros(6)
    for row, run in enumerate(run[:reach] for run in RUNS):
        returns[row] = sum(0.9**k * reward[i] for k, i in enumerate(run))
        returns[row] += 0.9 ** (len(run) - 1) * DISCOUNT[run[-1]] * ahead[run[-1]]
        returns[row] += sum(0.9**k * (ahead[i - 1] - value[i]) for k, i in enumerate(run) if k)

    def parts(weights):
        log_prob, _ = policy_of(forward(weights[:4], X), batch.action)
        critic = ((forward(weights[4:], X)[:, 0] - standard(returns)) ** 2).mean()
        return -(log_prob * (returns - value)).mean(), critic

    logged = learner.update(batch)
    assert [logged["actor_loss"], logged["critic_loss"]] == pytest.approx(parts(before), 1e-4)
    assert_adam_step(before, arrays(learner.network), lambda w: np.dot(parts(w), [1, 0.5]))


@pytest.mark.parametrize("env", [LINE, COUNTING])
def test_pcl_descends_the_squared_path_inconsistency(env):
    learner = learner_for(env, type="pcl", entropy=0.3, path=2, **UNCLIPPED)
    batch = rollout_for(learner, X, X2, learner.network)

    def loss(weights):
        """The paper's objective. Its gradient and the learner's differ by positive factors."""
        soft = batch.reward.numpy() - 0.3 * policy_of(forward(weights[:4], X), batch.action)[0]
        value, ahead = (forward(weights[4:], x)[:, 0] for x in (X, X2))
        total = 0.0
        for path in (run[:2] for run in RUNS):
            gap = sum(0.9**k * soft[i] for k, i in enumerate(path)) - value[path[0]]
            total += (gap + 0.9 ** (len(path) - 1) * DISCOUNT[path[-1]] * ahead[path[-1]]) ** 2
        return total / 2 / 6

    before = arrays(learner.network)
    assert learner.update(batch)["critic_loss"] == pytest.approx(loss(before), 1e-4)
    assert_adam_step(before, arrays(learner.network), loss)


def retraced(reward, q, ahead, traces):
    """The paper's recursion, from the end of each run."""
    target = np.zeros(6)
    for i in reversed(range(6)):
        later = traces[i + 1] * (target[i + 1] - q[i + 1]) if CONTINUES[i] else 0
        target[i] = reward[i] + DISCOUNT[i] * (later + ahead[i])
    return target


def slopes(function, outputs):
    """Each row's gradient, of a function with one value for each row."""
    steps = 1e-6 * np.eye(outputs.shape[1])
    return np.stack([(function(outputs + h) - function(outputs - h)) / 2e-6 for h in steps], 1)


@pytest.mark.parametrize("env", [LINE, COUNTING])
def test_acer_uses_retrace_bias_correction_and_a_trust_region(env):
    settings = {"truncation": 1.1, "trust": 0.002, "samples": 3, "entropy": 0.05}
    learner = learner_for(env, type="acer", **settings, **UNCLIPPED)
    batch = rollout_for(learner, X, X2, learner.actor)
    then = np.random.default_rng(5).normal(0, 0.7, (6, 4 if env == LINE else 2))
    batch.extras["behaviour"] = torch.tensor(then).float()
    actor, critic, taken = arrays(learner.actor), arrays(learner.critic), batch.action.numpy()
    now, average = forward(actor, X), forward(arrays(learner.average), X)

    def ratio(action):
        return np.exp(policy_of(now, action)[0] - policy_of(then, action)[0])

    if env == LINE:
        mean, std, own = now[:, :2], np.exp(now[:, 2:] - 0.5), arrays(learner.advantage)
        other, *centring = mean + std * draws(learner, torch.randn, (4, 6, 2))[0]

        def q_of(weights, action):
            each = [forward(own, X, a.clip(-1, 1))[:, 0] for a in (action, *centring)]
            return forward(weights, X)[:, 0] + each[0] - np.mean(each[1:], 0)

        def drift(out):
            p, s = np.exp(average[:, 2:] - 0.5), np.exp(out[:, 2:] - 0.5)
            return (np.log(s / p) + (p**2 + (average - out)[:, :2] ** 2) / (2 * s**2)).sum(1)

        value, ahead = (forward(critic, x)[:, 0] for x in (X, X2))
        others, traces = [(1, other)], [np.minimum(ratio(taken) ** 0.5, 1), np.ones(6)]
    else:

        def q_of(weights, action):
            return forward(weights, X)[ROWS, action]

        def drift(out):
            return stats.entropy(special.softmax(average, 1), special.softmax(out, 1), axis=1)

        chances = [special.softmax(forward(actor, x), 1) for x in (X, X2)]
        value, ahead = (
            (p * forward(critic, x)).sum(1) for p, x in zip(chances, (X, X2), strict=True)
        )
        others = [(chances[0][:, a], np.full(6, a)) for a in range(2)]
        traces = [np.minimum(ratio(taken), 1)] * 2

    target, judged = (retraced(batch.reward.numpy(), q_of(critic, taken), ahead, c) for c in traces)
    assert (ratio(taken) > 1.1).any() and any((ratio(a) > 1.1).any() for _, a in others)

    def gain(out):
        total = np.minimum(ratio(taken), 1.1) * (judged - value) * policy_of(out, taken)[0]
        for chance, a in others:
            weight = chance * np.maximum(1 - 1.1 / ratio(a), 0)
            total += weight * (q_of(critic, a) - value) * policy_of(out, a)[0]
        return total

    g, k = slopes(lambda out: gain(out) + 0.05 * policy_of(out, taken)[1], now), slopes(drift, now)
    excess = np.maximum(((k * g).sum(1) - 0.002) / (k * k).sum(1), 0)
    assert 0 < (excess > 0).sum() < 6
    step, kept = g - excess[:, None] * k, arrays(learner.average)
    wanted = [((q_of(critic, taken) - target) ** 2).mean(), -gain(now).mean()]

    logged = learner.update(batch)
    assert [logged["critic_loss"], logged["actor_loss"]] == pytest.approx(wanted, 1e-3)
    after = arrays(learner.actor)
    assert_adam_step(actor, after, lambda weights: -(forward(weights, X) * step).sum())
    moved = arrays(learner.critic)
    assert_adam_step(critic, moved, lambda weights: ((q_of(weights, taken) - target) ** 2).mean())
    assert arrays(learner.average)[0] == pytest.approx(0.99 * kept[0] + 0.01 * after[0], abs=1e-6)


def test_each_rollout_is_followed_by_its_replays():
    learner = {"type": "acer", "rollout": 10, "replays": 3, "start": 30, "hidden": [4]}
    training = collect({"learner": learner}, COUNTING, 50)
    assert training.agent.trainer.updates["agent.learner"] == 5 + 3 * 3
    assert training.agent.level.policy.steps == 50


def dyna_after(steps, learner="ddpg", env=LINE, **settings):
    agent = {
        "learner": {"type": learner, "hidden": [4], "start": 10**9},
        "sources": {"type": "dyna", "rollouts": 50, **settings},
        "explore": {"type": "epsilon", "p": 1.0},
    }
    training = collect(agent, env, steps)
    return training, training.agent.level.get("sources.0")


def test_dyna_descends_the_beta_nll():
    training, dyna = dyna_after(40, members=2, batch_size=20, hidden=[5], lr=0.01)
    batch, every = training.agent.trainer.loaders[dyna].rows(40), stored_rows(training.agent.level)

    def columns(rows):
        moved = rows.next_observation.state - rows.observation.state
        return np.c_[rows.observation.state, rows.action], np.c_[moved, rows.reward]

    pairs = zip(columns(batch.raw), columns(every), strict=True)
    cause, effect = (((x - y.mean(0)) / y.std(0)).reshape(2, 20, -1) for x, y in pairs)

    def predicted(weights):
        w1, w2, b1, b2 = weights
        hidden = cause @ w1 + b1
        out = (hidden * special.expit(hidden)) @ w2 + b2
        return out[..., :3], np.exp(-6 + 6.5 * special.expit(out[..., 3:6])), out[..., 6]

    before = arrays(dyna.model)
    emphasis = predicted(before)[1]

    def loss(weights):
        mean, std, logit = predicted(weights)
        unlikely = -stats.norm(mean, std).logpdf(effect) - 0.5 * np.log(2 * np.pi)
        return ((emphasis * unlikely).sum(-1) - special.log_expit(-logit)).mean()

    assert dyna.update(batch)["loss"] == pytest.approx(loss(before), 1e-3)
    assert_adam_step(before, arrays(dyna.model), loss)


def test_imagined_rows_follow_the_env_and_make_up_their_share():
    training, dyna = dyna_after(400, share=0.75, capacity=200)
    batch = training.agent.trainer.loaders[training.agent.level.policy].rows(400)
    imagined = torch.tensor(batch.rows < 0)
    assert imagined.sum() == 300 and 60 < imagined[:100].sum() < 90
    moved = batch.next_inputs - batch.inputs - 0.05 * batch.action * torch.tensor([5, 2])
    paid = batch.reward + batch.next_inputs.abs().sum(1)
    assert 0 < moved[imagined].abs().median() < 0.02 and paid[imagined].abs().median() < 0.15
    assert dyna.imagined.steps_left(dyna.imagined.draw(99, dyna.rng)).max() == 3


def test_a_model_serves_dqn_and_learns_where_episodes_end():
    _, dyna = dyna_after(500, "dqn", "CartPole-v1", every=100)
    real = dyna.real.gather(dyna.real.between(0 * dyna.real.head, dyna.real.head))
    with torch.no_grad():
        ended = dyna.predict(real).terminated
    assert ended[real.terminated].mean() > 0.25 > 0.05 > ended[~real.terminated].mean()

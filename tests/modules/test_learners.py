"""Each update against the paper's equations, worked out again in plain NumPy."""

import copy

import numpy as np
import pytest
import torch
from scipy import stats

import hrl
from tests.support.maths import arrays, assert_adam_step, forward
from tests.support.tools import BITS, LINE, POINT, collect, moment

ROWS = 6


def learner_for(kind, env=LINE, losses=(), slots=None, above=None, dataset=None, **settings):
    config = {"type": kind, "hidden": [5], "tau": 0.25, "lr": 0.01, **settings}
    if kind in ("a2c", "awr", "bc", "crl", "weighted-bc"):
        del config["tau"]
    kwargs = {"bits": 3} if env == BITS else {}
    agent = {"learner": config, "losses": losses, **(slots or {})}
    agent = above | {"below": agent} if above else agent
    level = [*collect(agent, env, env_kwargs=kwargs, dataset=dataset).agent.levels()][-1].level
    learner, rng = level.policy, np.random.default_rng(1)
    for name, network in vars(learner).items():  # targets must differ from the online networks
        if name.startswith("target_"):
            for weight in network.parameters():
                weight += torch.tensor(rng.normal(0, 0.3, weight.shape), dtype=torch.float32)
    x, x2 = rng.normal(size=(2, ROWS, level.inputs.size))
    data = {
        "inputs": x,
        "next_inputs": x2,
        "reward": 2 * rng.normal(size=ROWS),
        "discount": np.array([0.9, 0.9, 0, 0.81, 0.9, 0]),
    }
    action = level.spec.actions.random(ROWS, rng)
    tensors = {key: torch.tensor(value, dtype=torch.float32) for key, value in data.items()}
    return learner, hrl.TrainBatch(action=torch.tensor(action), **tensors)


def values(critics, inputs, action):
    return np.array([forward(arrays(member), inputs, action)[:, 0] for member in critics.members])


def peek_noise(learner, *shapes):
    generator = torch.Generator()
    generator.set_state(learner.generator.get_state())
    return [torch.randn(shape, generator=generator).numpy() for shape in shapes]


@pytest.mark.parametrize("bounds", [None, (-0.5, 0.5)])
def test_ddpg_fits_the_clipped_td_target_and_maximises_q(bounds):
    learner, b = learner_for("ddpg", losses=[{"type": "action-penalty", "weight": 0.7}])
    b.bounds, old = bounds, copy.deepcopy([learner.actor, learner.critics, learner.target_actor])
    next_action = np.tanh(forward(arrays(learner.target_actor), b.next_inputs))
    next_value = values(learner.target_critics, b.next_inputs, next_action)[0]
    target = (b.reward.numpy() + b.discount.numpy() * next_value).clip(*bounds or (None, None))

    def critic_loss(weights):
        return np.mean((forward(weights, b.inputs, b.action)[:, 0] - target) ** 2)

    def actor_loss(weights):
        action = np.tanh(forward(weights, b.inputs))
        return -values(learner.critics, b.inputs, action).mean() + 0.7 * np.mean(action**2)

    logged = learner.update(b)
    assert logged["critic_loss"] == pytest.approx(critic_loss(arrays(old[1])), 1e-4)
    total = logged["actor_loss"] + logged["action-penalty"]
    assert total == pytest.approx(actor_loss(arrays(old[0])), 1e-4)
    assert_adam_step(arrays(old[1]), arrays(learner.critics), critic_loss)
    assert_adam_step(arrays(old[0]), arrays(learner.actor), actor_loss)
    followed = 0.75 * arrays(old[2])[0] + 0.25 * arrays(learner.actor)[0]
    assert arrays(learner.target_actor)[0] == pytest.approx(followed, abs=1e-6)


def test_td3_smooths_its_targets_and_delays_its_actor():
    learner, b = learner_for("td3", target_noise=0.6)
    noise = (0.6 * peek_noise(learner, (ROWS, 2))[0]).clip(-0.5, 0.5)
    action = (np.tanh(forward(arrays(learner.target_actor), b.next_inputs)) + noise).clip(-1, 1)
    least = values(learner.target_critics, b.next_inputs, action).min(0)
    errors = (
        values(learner.critics, b.inputs, b.action) - b.reward.numpy() - b.discount.numpy() * least
    )
    actor, target_critic = arrays(learner.actor), arrays(learner.target_critics)[0]

    assert learner.update(b)["critic_loss"] == pytest.approx(np.mean(errors**2), 1e-4)
    assert (arrays(learner.actor)[0] == actor[0]).all()
    assert (arrays(learner.target_critics)[0] == target_critic).all()
    learner.update(b)
    assert_adam_step(
        actor,
        arrays(learner.actor),
        lambda w: -values(learner.critics, b.inputs, np.tanh(forward(w, b.inputs)))[0].mean(),
    )


def test_sac_follows_the_soft_bellman_target_and_tunes_its_temperature():
    learner, b = learner_for("sac", temperature=0.3)
    b.bounds = (0.0, 0.0)  # entropy voids them
    noise, actor = peek_noise(learner, (ROWS, 2), (ROWS, 2)), arrays(learner.actor)

    def draw(weights, inputs, noise):
        mean, log_std = np.split(forward(weights, inputs), 2, axis=1)
        raw = mean + np.exp(log_std) * noise
        density = stats.norm.pdf(raw, mean, np.exp(log_std)) / (1 - np.tanh(raw) ** 2)
        return np.tanh(raw), np.log(density).sum(1)

    def actor_loss(weights):
        action, log_prob = draw(weights, b.inputs, noise[1])
        return np.mean(0.3 * log_prob - values(learner.critics, b.inputs, action).min(0))

    action, log_prob = draw(actor, b.next_inputs, noise[0])
    soft = values(learner.target_critics, b.next_inputs, action).min(0) - 0.3 * log_prob
    errors = (
        values(learner.critics, b.inputs, b.action) - b.reward.numpy() - b.discount.numpy() * soft
    )
    entropy = -draw(actor, b.inputs, noise[1])[1].mean()

    logged = learner.update(b)
    assert logged["critic_loss"] == pytest.approx(np.mean(errors**2), 1e-4)
    assert logged["actor_loss"] == pytest.approx(actor_loss(actor), 1e-4)
    assert logged["entropy"] == pytest.approx(entropy, 1e-4)
    assert_adam_step(actor, arrays(learner.actor), actor_loss)
    assert entropy > -2  # above its target, so the temperature falls
    assert learner.log_temperature.item() == pytest.approx(np.log(0.3) - 0.01, 1e-4)


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("dueling", [False, True])
def test_dqn_descends_the_huber_loss_of_its_td_error(double, dueling):
    learner, b = learner_for("dqn", BITS, double=double, dueling=dueling)

    def q(weights, inputs):
        out = forward(weights, inputs)
        return out[:, :1] + out[:, 1:] - out[:, 1:].mean(1, keepdims=True) if dueling else out

    online, rows = arrays(learner.q), np.arange(ROWS)
    next_q = q(arrays(learner.target_q), b.next_inputs)
    best = (q(online, b.next_inputs) if double else next_q).argmax(1)
    target = b.reward.numpy() + b.discount.numpy() * next_q[rows, best]

    def loss(weights):
        error = np.abs(q(weights, b.inputs)[rows, b.action] - target)
        return np.where(error < 1, error**2 / 2, error - 0.5).mean()

    assert learner.update(b)["critic_loss"] == pytest.approx(loss(online), 1e-4)
    assert_adam_step(online, arrays(learner.q), loss)


@pytest.mark.parametrize("with_target", [False, True])
def test_the_critic_chooses_among_proposals(with_target):
    learner, b = learner_for("ddpg", proposals=4, act_with_target=with_target)
    prefix = "target_" * with_target
    actor, critics = getattr(learner, f"{prefix}actor"), getattr(learner, f"{prefix}critics")
    proposals = np.tanh(forward(arrays(actor), b.inputs)).reshape(ROWS, 4, 2)
    best = np.argmax([values(critics, b.inputs, proposals[:, k])[0] for k in range(4)], axis=0)
    with torch.no_grad():
        action = learner.act(moment(inputs=b.inputs), {}).action
    assert action == pytest.approx(proposals[np.arange(ROWS), best], abs=1e-5)


@pytest.mark.parametrize(("kind", "env"), [("td3", LINE), ("sac", LINE), ("dqn", BITS)])
def test_an_update_never_reads_a_tensor_on_the_host(kind, env, monkeypatch):
    learner, batch = learner_for(kind, env)
    for name in ("item", "tolist", "numpy", "__bool__", "__float__"):
        monkeypatch.setattr(torch.Tensor, name, None)
    assert all("critic_loss" in learner.update(batch) for _ in range(2))


def test_outside_training_ddpg_acts_with_its_mean_weights():
    learner, b = learner_for("ddpg", averaged_over=4)
    old = arrays(learner.actor)
    learner.update(b)
    mean = [0.75 * a + 0.25 * new for a, new in zip(old, arrays(learner.actor), strict=True)]
    now = moment(inputs=b.inputs)
    for now.training, weights in ((False, mean), (True, arrays(learner.actor))):
        with torch.no_grad():
            action = learner.act(now, {}).action
        assert action == pytest.approx(np.tanh(forward(weights, b.inputs)), abs=1e-5)
    plain, _ = learner_for("ddpg")
    learner.load_state_dict(plain.state_dict())
    assert arrays(learner.mean_actor)[0] == pytest.approx(old[0])


@pytest.mark.parametrize(("limit", "gamma"), [(10, 0.9), (50, 0.95), (300, 0.98), (None, 0.98)])
def test_an_automatic_discount_follows_the_time_limit(limit, gamma):
    wrappers = [{"type": "TimeLimit", "max_episode_steps": limit}] if limit else []
    agent = {"learner": {"type": "ddpg", "gamma": "auto", "hidden": [4]}}
    training = collect(agent, "Pendulum-v1" if limit else LINE, wrappers=wrappers)
    assert training.agent.level.policy.request.gamma == pytest.approx(gamma)


@pytest.mark.parametrize("pay", [{"miss": -1, "hit": 0}, {"miss": 0, "hit": 5}])
def test_a_scheduled_discount_moves_the_value_range_with_it(pay):
    gamma = {"start": 0.5, "end": 0.9, "after": 10, "steps": 20}
    learner = {"type": "ddpg", "gamma": gamma, "hidden": [4], "start": 1000}
    agent = {"learner": learner, "relabel": "her", "stages": ["value-range"]}
    built = collect(agent, POINT, 100, env_kwargs=pay).agent
    learner = built.level.policy
    for learner.gradient_steps, discount in [(10, 0.5), (20, 0.7), (50, 0.9)]:
        batch = built.trainer.loaders[learner].rows(200)
        assert batch.discount.numpy() == pytest.approx(discount)
        assert batch.bounds == pytest.approx((-1 / (1 - discount), 0))
        assert set(batch.reward.numpy().round(4)) == {-1, 0}


def test_a_scheduled_discount_must_stay_under_one():
    with pytest.raises(hrl.InputError, match="gamma: a scheduled discount must stay under 1"):
        collect({"learner": {"type": "ddpg", "gamma": {"start": 0.5, "end": 1, "steps": 2}}}, LINE)


def test_an_action_scale_narrows_the_bounds_about_their_middle():
    units = collect({"policy": "random"}, LINE, task={"action_scale": 0.5}).task.contract.units
    assert units.convert(np.array([[-1, 1]])).tolist() == [[2.5, 2]]

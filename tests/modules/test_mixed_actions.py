"""The updates for actions of both choices and numbers, worked out again in plain NumPy.

The action is choices among 2, 2 and 3 options, one-hot in 7 columns, and then 3 numbers.
"""

import copy
import itertools

import numpy as np
import pytest
import torch
from scipy import special, stats

import hrl
from hrl.capture import graphs
from tests.capture.test_learners import assert_learned_alike, graphs_of
from tests.modules.test_learners import learner_for, peek_noise, values
from tests.modules.test_ppo import SETTINGS, summed_errors
from tests.support.maths import (
    DISCOUNT,
    arrays,
    assert_adam_step,
    forward,
    rollout_for,
    standard,
)
from tests.support.mixed_envs import Tools, expert
from tests.support.tools import collect, moment, recorded

CHOICES = [slice(0, 2), slice(2, 4), slice(4, 7)]
MASK = np.array([[1, 1, 1, 1, 1, 0, 1], [1, 0, 1, 1, 1, 1, 1]] * 3, bool)


def deep():
    return Tools("deep")


def chances_of(outputs, mask=True):
    logits = np.where(mask, outputs[:, :7], -np.inf)
    return np.hstack([special.softmax(logits[:, own], 1) for own in CHOICES])


def test_ppo_clips_one_ratio_for_a_mixed_action():
    learner = collect({"learner": {"type": "ppo", **SETTINGS, "entropy": 0.1}}, deep)
    learner = learner.agent.level.policy
    x, x2 = np.random.default_rng(1).normal(size=(2, 6, 4))
    batch = rollout_for(learner, x, x2, learner.network)
    batch.extras["log_prob"] -= 5.5
    sample, old = batch.extras["sample"].numpy(), batch.extras["log_prob"].numpy()
    before = arrays(learner.network)
    value, next_value = (forward(before[4:], inputs)[:, 0] for inputs in (x, x2))
    advantage = summed_errors(batch.reward.numpy() + DISCOUNT * next_value - value)

    def parts(weights):
        out = forward(weights[:4], x)
        chances, numbers = chances_of(out), stats.norm(out[:, 7:10], np.exp(out[:, 10:] - 0.5))
        chosen = chances[sample[:, :7] == 1].reshape(6, 3).prod(1)
        ratio = chosen * numbers.pdf(sample[:, 7:]).prod(1) / np.exp(old)
        assert (abs(ratio - 1) > 0.2).sum() > 0 and ratio.max() > 0.5
        a = standard(advantage)
        actor = -np.minimum(ratio * a, ratio.clip(0.8, 1.2) * a).mean()
        critic = ((forward(weights[4:], x)[:, 0] - standard(advantage + value)) ** 2).mean()
        return actor, critic, (special.entr(chances).sum(1) + numbers.entropy().sum(1)).mean()

    logged = learner.update(batch)
    names = ("actor_loss", "critic_loss", "entropy")
    assert [logged[name].item() for name in names] == pytest.approx(parts(before), abs=1e-4)
    assert_adam_step(before, arrays(learner.network), lambda w: np.dot(parts(w), [1, 0.5, -0.1]))


@pytest.mark.parametrize("masked", [False, True])
def test_sac_sums_over_options_and_tunes_two_temperatures(masked):
    learner, b = learner_for("sac", deep, choice_entropy=0.3)
    learner.log_temperature.data = torch.tensor([0.5, 2.0]).log()
    mask, next_mask = (MASK, MASK[::-1].copy()) if masked else (np.ones((6, 7), bool),) * 2
    if masked:
        b.mask, b.next_mask = torch.tensor(mask), torch.tensor(next_mask)
    actor, critics = copy.deepcopy([learner.actor, learner.critics])
    next_noise, noise = peek_noise(learner, (6, 10), (6, 10))

    def draw(weights, inputs, noise, mask):
        """An action, log pi of its numbers, and the chance of each option."""
        out = forward(weights, inputs)
        chances, std = chances_of(out, mask), np.exp(out[:, 10:])
        races = chances / -np.log(stats.norm.cdf(noise[:, :7]))
        chosen = [races[:, own] == races[:, own].max(1, keepdims=True) for own in CHOICES]
        numbers = np.tanh(raw := out[:, 7:10] + std * noise[:, 7:])
        log_prob = stats.norm.logpdf(raw, out[:, 7:10], std) - np.log(1 - numbers**2)
        return np.hstack([*chosen, numbers]), log_prob.sum(1), chances

    action, log_prob, chances = draw(arrays(actor), b.next_inputs, next_noise, next_mask)
    soft = values(learner.target_critics, b.next_inputs, action).min(0) - 0.5 * log_prob
    target = b.reward.numpy() + b.discount.numpy() * (soft + 2 * special.entr(chances).sum(1))
    logged = learner.update(b)
    errors = values(critics, b.inputs, b.action) - target
    assert logged["critic_loss"].item() == pytest.approx((errors**2).mean(), 1e-4)

    drawn, log_prob, chances = draw(arrays(actor), b.inputs, noise, mask)
    swapped = np.tile(drawn, (7, 1, 1))
    for own in CHOICES:
        swapped[own, :, own] = np.eye(own.stop - own.start)[:, None]
    by_option = np.array([values(learner.critics, b.inputs, x).min(0) for x in swapped]).T

    def actor_loss(weights):
        action, log_prob, now = draw(weights, b.inputs, noise, mask)
        value = values(learner.critics, b.inputs, action).min(0)
        value += ((now - chances) * by_option).sum(1)
        return (0.5 * log_prob - 2 * special.entr(now).sum(1) - value).mean()

    assert logged["actor_loss"].item() == pytest.approx(actor_loss(arrays(actor)), 1e-4)
    assert_adam_step(arrays(actor), arrays(learner.actor), actor_loss)
    entropy = np.array([-log_prob.mean(), special.entr(chances).sum(1).mean()])
    most = np.log([8, 6]).mean() if masked else np.log(12)
    excess = entropy - [-3, 0.3 * most]
    assert [logged["entropy"], logged["choice_entropy"]] == pytest.approx(entropy, 1e-4)
    assert logged["temperature_loss"].item() == pytest.approx(np.log([0.5, 2]) @ excess, 1e-3)
    moved = np.log([0.5, 2]) - 0.01 * np.sign(excess)
    assert learner.log_temperature.tolist() == pytest.approx(moved, abs=1e-5)


def test_bc_adds_cross_entropy_to_squared_error():
    learner, b = learner_for("bc", deep, dataset=recorded(deep, episodes=1))
    before, action = arrays(learner.actor), b.action.numpy()

    def loss(weights):
        out = forward(weights, b.inputs)
        surprise = -np.log(chances_of(out)[action[:, :7] == 1]).sum() / 6
        return surprise + ((out[:, 7:] - action[:, 7:]) ** 2).mean()

    assert learner.update(b)["actor_loss"].item() == pytest.approx(loss(before), 1e-4)
    assert_adam_step(before, arrays(learner.actor), loss)


@pytest.mark.parametrize("kind", ["sac", "ppo"])
def test_choices_are_drawn_independently_and_as_often_as_their_chances_say(kind):
    learner = collect({"learner": {"type": kind, "hidden": [5]}}, deep).agent.level.policy
    actor = learner.actor if kind == "sac" else learner.network.actor
    [*actor.parameters()][-1].data[:7] = torch.tensor([1, 0, 0, 0.5, 0, 2, 1])
    inputs = torch.ones(20_000, 4)
    with torch.no_grad():
        action = learner.act(moment(inputs=inputs, rng=np.random.default_rng(0)), {}).action
        best = learner.act(moment(inputs=inputs[:1]), {}).action
    chances = chances_of(forward(arrays(actor), inputs[:1]))[0]
    for options in map(list, itertools.product([0, 1], [2, 3], [4, 5, 6])):
        share = action[:, options].prod(1).mean()
        assert share == pytest.approx(chances[options].prod(), abs=0.01)
    assert best[0, :7].tolist() == [
        x == chances[own].max() for own in CHOICES for x in chances[own]
    ]


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["sac", "ppo"])
def test_captured_updates_match_plain_ones(kind, compiled, monkeypatch):
    if compiled:
        monkeypatch.setattr(graphs, "COMPILE_FROM", 0)
    own = {"start": 4} if kind == "sac" else {"rollout": 8, "epochs": 4}
    learner = {"type": kind, "hidden": [8], "batch_size": 8, **own}
    plain, fast = (
        collect({"learner": learner, "graphs": x}, Tools, 17, env_kwargs={"mask": "flat"})
        for x in (False, None)
    )
    plain, fast = plain.agent.level.policy, fast.agent.level.policy
    assert graphs_of(fast) and all(x.guard for x in graphs_of(fast))
    assert not compiled or fast._compiled
    assert_learned_alike(fast, plain)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "env", "steps"),
    [
        ("sac", "Tools", 4000),
        ("ppo", "Tools", 30_000),
        ("bc", "Tools", 1000),
        ("sac-her", "Rook", 6000),
    ],
)
def test_a_preset_learns_a_task_that_needs_both_the_choice_and_the_number(preset, env, steps):
    env, overrides = f"tests.support.mixed_envs:{env}", {"video.every": 0, "eval.every": steps}
    if preset == "bc":
        overrides["dataset"] = str(hrl.collect(expert, env, out="data.h5", episodes=50))
    result = hrl.train(preset, env, steps=steps, out="run", wandb="off", overrides=overrides)
    print(result.evaluations[-1])
    assert result.evaluations[-1]["eval/success"] >= 0.9

"""Layers, heads, ensembles, optimizers and hooks, against NumPy, PyTorch and worked examples."""

import copy

import numpy as np
import pytest
import torch
from scipy import special, stats

import hrl
from hrl.ops.objectives import two_hot_sum
from tests.modules.test_learners import ROWS, learner_for, peek_noise
from tests.support.maths import arrays, assert_adam_step, forward
from tests.support.tools import (
    BITS,
    LINE,
    OFFLINE,
    POINT,
    collect,
    recorded,
    same,
    saved_state,
    train,
)

SUPPORT = np.linspace(-2, 2, 5)
CATEGORICAL = {"type": "categorical", "atoms": 5, "low": -2, "high": 2}
QUANTILE = {"type": "quantile", "quantiles": 4}


def standardized(x, axis, eps):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def with_batch_statistics(weights, x):
    w1, w2, b2, gain, bias, input_gain, input_bias = weights
    x = standardized(x, 0, 1e-3) * input_gain + input_bias
    return np.maximum(standardized(x @ w1.T, 0, 1e-3) * gain + bias, 0) @ w2.T + b2


def projected(returns, chances):
    """Algorithm 1 of the C51 paper, for one row, on SUPPORT."""
    target = np.zeros(5)
    for position, chance in zip(np.clip(returns, -2, 2) + 2, chances, strict=True):
        below, above = int(np.floor(position)), int(np.ceil(position))
        target[below] += chance * (above - position if above > below else 1)
        target[above] += chance * (position - below)
    return target


def pinball(quantiles, targets):
    """The quantile Huber loss of one row."""
    return sum(
        abs((i + 0.5) / 4 - (y < x)) * special.huber(1, y - x) / len(targets)
        for i, x in enumerate(quantiles)
        for y in targets
    )


def next_actions(learner, batch):
    """SAC's next action and its log-probability, from the noise that it is about to draw."""
    mean, log_std = np.split(learner.actor(batch.next_inputs).detach().numpy(), 2, axis=1)
    raw = mean + np.exp(log_std) * peek_noise(learner, (ROWS, 2))[0]
    density = stats.norm.pdf(raw, mean, np.exp(log_std)) / (1 - np.tanh(raw) ** 2)
    return np.tanh(raw), np.log(density).sum(1)


@pytest.mark.parametrize("layer_norm", [True, "after"])
def test_layer_norm_comes_before_or_after_the_activation(layer_norm):
    mlp, x = hrl.MLP(3, [4], 2, layer_norm, activation="gelu"), torch.randn(5, 3)
    w0, b0, w1, b1 = arrays(mlp.layers)
    h = x.numpy() @ w0.T + b0
    h = standardized(gelu(h), 1, 1e-5) if layer_norm == "after" else gelu(standardized(h, 1, 1e-5))
    assert mlp(x).detach().numpy() == pytest.approx(h @ w1.T + b1, abs=1e-4)


def test_a_residual_network_adds_a_block_for_each_further_width():
    mlp, x = hrl.MLP(3, [4, 7], 2, activation="gelu", residual=True), torch.randn(5, 3)
    w0, b0, w1, b1, w2, b2, w3, b3 = arrays(mlp.layers)
    stream = x.numpy() @ w0.T + b0
    h = standardized(stream, 1, 1e-5) @ w1.T + b1
    stream += gelu(h) @ w2.T + b2
    assert w1.shape == (7, 4)
    assert mlp(x).detach().numpy() == pytest.approx(
        standardized(stream, 1, 1e-5) @ w3.T + b3, abs=1e-5
    )


class Elsewhere(torch.Tensor):
    is_cpu = False


@pytest.mark.parametrize("kind", [torch.Tensor, Elsewhere])
def test_projecting_onto_a_support_splits_clips_and_passes_nan_on(kind):
    returns, chances = torch.tensor([[0.25, 2, -9], [torch.nan, 0, 0]]), torch.tensor([4, 1, 3]) / 8
    found = two_hot_sum(returns.as_subclass(kind), chances.expand(2, -1), torch.linspace(-2, 2, 5))
    assert found[0].tolist() == [0.375, 0, 0.375, 0.125, 0.125] and found[1].isnan().any()


def test_crossq_runs_both_states_as_one_batch_and_reads_no_target_network():
    learner, b = learner_for("sac", batch_norm=True, tau=1, temperature=0.3, actor_every=2)
    (action, log_prob), actor = next_actions(learner, b), arrays(learner.actor)
    both = np.block([[b.inputs.numpy(), b.action.numpy()], [b.next_inputs.numpy(), action]])
    before = [arrays(x) for x in learner.critics.members]
    q = np.array([with_batch_statistics(x, both)[:, 0] for x in before])
    target = b.reward.numpy() + b.discount.numpy() * (q[:, ROWS:].min(0) - 0.3 * log_prob)

    assert learner.update(b)["critic_loss"] == pytest.approx(
        np.mean((q[:, :ROWS] - target) ** 2), 1e-4
    )
    first = learner.critics.members[0]
    assert_adam_step(
        before[0],
        arrays(first),
        lambda w: np.mean((with_batch_statistics(w, both)[:ROWS, 0] - target) ** 2),
    )
    assert first.input_norm.running_mean.numpy() == pytest.approx(0.01 * both.mean(0), abs=1e-6)
    assert (arrays(learner.actor)[0] == actor[0]).all() and "actor_loss" in learner.update(b)


def test_xqc_fits_the_lowest_target_critics_distribution_and_normalises_its_weights():
    hook = {"after_step": {"type": "weight-norm", "last_layer": True}}
    learner, b = learner_for("sac", slots=hook, batch_norm=True, head=CATEGORICAL, temperature=0.3)
    action, log_prob = next_actions(learner, b)
    both = np.block([[b.inputs.numpy(), b.action.numpy()], [b.next_inputs.numpy(), action]])
    now, then = (
        special.softmax([with_batch_statistics(arrays(x), both) for x in critics.members], -1)
        for critics in (learner.critics, learner.target_critics)
    )
    lowest = (then[:, ROWS:] @ SUPPORT).argmin(0)
    returns = b.reward.numpy() + b.discount.numpy() * (SUPPORT[:, None] - 0.3 * log_prob)
    target = [projected(returns[:, i], then[k, ROWS + i]) for i, k in enumerate(lowest)]

    logged = learner.update(b)
    assert logged["critic_loss"] == pytest.approx(
        -(target * np.log(now[:, :ROWS])).sum(-1).mean(), 1e-4
    )
    assert logged["value"] == pytest.approx((now[:, :ROWS] @ SUPPORT).mean(), abs=1e-5)
    for network in (learner.actor, *learner.critics.members):
        for layer in network.layers:
            assert layer.weight.detach().norm(dim=1).numpy() == pytest.approx(1, abs=1e-6)


def test_a_quantile_head_fits_the_lowest_critics_quantiles_within_the_bounds():
    learner, b = learner_for("td3", head=QUANTILE, target_noise=0)
    b.bounds, action = (-1.5, 1.5), np.tanh(forward(arrays(learner.target_actor), b.next_inputs))
    z = np.array(
        [forward(arrays(x), b.next_inputs, action) for x in learner.target_critics.members]
    )
    lowest = z[z.mean(-1).argmin(0), range(ROWS)]
    targets = (b.reward.numpy()[:, None] + b.discount.numpy()[:, None] * lowest).clip(-1.5, 1.5)
    own = [forward(arrays(x), b.inputs, b.action) for x in learner.critics.members]
    wanted = np.mean([pinball(*pair) for x in own for pair in zip(x, targets, strict=True)])
    assert learner.update(b)["critic_loss"] == pytest.approx(wanted, 1e-4)


def test_dqn_with_a_categorical_head_is_c51():
    learner, b = learner_for("dqn", BITS, head=CATEGORICAL, dueling=False)

    def chances(network, inputs):  # [rows, atoms, actions]
        return special.softmax(forward(arrays(network), inputs).reshape(ROWS, 5, -1), 1)

    best = (SUPPORT @ chances(learner.q, b.next_inputs)).argmax(1)
    then = chances(learner.target_q, b.next_inputs)[range(ROWS), :, best]
    now = chances(learner.q, b.inputs)[range(ROWS), :, b.action]
    returns = b.reward.numpy()[:, None] + b.discount.numpy()[:, None] * SUPPORT
    target = [projected(*pair) for pair in zip(returns, then, strict=True)]
    wanted = -(target * np.log(now)).sum(1).mean()
    assert learner.update(b)["critic_loss"] == pytest.approx(wanted, 1e-4)


def test_a_support_grows_to_hold_every_return_and_the_targets_follow():
    learner, b = learner_for("ddpg", head={"type": "categorical", "atoms": 3})
    for rewards, ends in (
        ([-1, 0, 4, 0, 0, 0], [-10, -3, 4]),
        ([0.6, 0, 0, 0, 0, -1], [-10, -2, 6]),
    ):
        learner.update(b.replace(reward=torch.tensor(rewards, dtype=torch.float32)))
        assert learner.target_critics.head.support.tolist() == pytest.approx(ends, 1e-5)


@pytest.mark.parametrize("layers", [{"layer_norm": True}, {"batch_norm": True, "head": QUANTILE}])
def test_stacked_critics_learn_what_separate_ones_do(layers):
    states = []
    for stacked in (False, True):
        slots = {"optimizer": {"type": "adam", "eps": 0.01}}  # which magnifies no rounding
        learner, b = learner_for("sac", slots=slots, critics=3, stacked=stacked, **layers)
        for _ in range(3):
            learner.update(b)
        states.append([learner.critics.state_dict(), learner.actor.state_dict()])
    torch.testing.assert_close(*states)


@pytest.mark.parametrize("name", ["adam", "rmsprop"])
def test_an_optimizer_steps_as_pytorchs_does(name):
    settings = {"beta1": 0.5, "beta2": 0.9, "weight_decay": 2} if name == "adam" else {}
    learner, b = learner_for("ddpg", slots={"optimizer": {"type": name, **settings}})
    twin = copy.deepcopy(learner.critics)
    groups = [
        {"params": [x for x in twin.parameters() if x.ndim == axes], "weight_decay": decay}
        for axes, decay in ((1, 0), (2, 2))
    ]
    theirs = torch.optim.AdamW(groups, 0.01, betas=(0.5, 0.9))
    if name == "rmsprop":
        theirs = torch.optim.RMSprop(twin.parameters(), 0.01, eps=1e-5)
    for _ in range(4):
        learner.update(b.replace(discount=0 * b.discount))
        theirs.zero_grad()
        (twin(b.inputs, b.action) - b.reward).square().mean().backward()
        theirs.step()
    torch.testing.assert_close(learner.critics.state_dict(), twin.state_dict())


def test_weight_norm_leaves_the_last_layer_of_each_member_alone():
    learner, b = learner_for("td3", slots={"after_step": "weight-norm"})
    learner.update(b)
    for hidden, last in (x.layers for x in learner.critics.members):
        assert hidden.weight.detach().norm(dim=1).numpy() == pytest.approx(1, abs=1e-6)
        assert last.weight.norm() < 0.95


def test_a_reset_moves_a_network_and_its_target_back_and_clears_its_moments():
    reset = {"type": "reset", "every": 3, "share": 0.75, "networks": "critics"}
    (learner, b), (plain, _) = (learner_for("ddpg", slots={"after_step": x}) for x in (reset, []))
    first = arrays(learner.critics)[0]
    for _ in range(3):
        assert (arrays(learner.critics)[0] == arrays(plain.critics)[0]).all()
        target = arrays(learner.target_critics)[0]
        learner.update(b), plain.update(b)
    online = 0.75 * first + 0.25 * arrays(plain.critics)[0]
    followed = 0.75 * (0.75 * first + 0.25 * target) + 0.25 * online
    assert arrays(learner.critics)[0] == pytest.approx(online, abs=1e-6)
    assert arrays(learner.target_critics)[0] == pytest.approx(followed, abs=1e-6)
    assert (arrays(learner.actor)[0] == arrays(plain.actor)[0]).all()
    assert not learner.critic_optimizer.means[0].any() and learner.actor_optimizer.means[0].any()


def test_contrastive_critics_can_be_distances():
    learner, b = learner_for("crl", POINT, slots={"relabel": "her"}, energy="distance", size=3)
    inputs = b.inputs.numpy()
    phi = forward(arrays(learner.encoders[0]), inputs * learner.goal_free.numpy(), b.action)
    psi = forward(arrays(learner.encoders[1]), inputs[:, learner.goal_columns])
    logits = -np.linalg.norm(phi[:, None] - psi, axis=-1)
    norms = special.logsumexp(logits, 1)
    wanted = np.mean(norms - logits.diagonal() + 0.1 * norms**2)
    assert learner.critic_loss(b)[0].item() == pytest.approx(wanted, 1e-4)
    found = learner.action_value(b.inputs, b.action).detach().numpy()
    assert found == pytest.approx(logits.diagonal(), 1e-4)


@pytest.mark.parametrize(
    ("preset", "head"),
    [
        ("ppo", None), ("iqn", None), ("drqn", "quantile"), ("bcq", "categorical"),
        ("gciql", "quantile"), ("mlsh", None), ("hac", "categorical"),
    ],
)  # fmt: skip
def test_other_learners_take_the_parts_too(preset, head):
    env = BITS if preset in ("iqn", "drqn") else POINT
    parts = {"learner__residual": True, "learner__activation": "elu", "optimizer": "rmsprop"}
    parts |= {"after_step": ["weight-norm", "reset"]} | ({"learner__head": head} if head else {})
    more = {f"agent__{key}": x for key, x in parts.items()}
    more |= {"dataset": recorded()} if preset in OFFLINE else {}
    more |= {"agent__learner__n_step": 1} if preset == "drqn" else {}
    train(preset, env, 10 if preset in OFFLINE else 118, **more)
    learner = hrl.load_agent("run").networks
    mlps = [x for name in learner if "target" not in name for x in learner[name].modules()]
    first = next(x for x in mlps if isinstance(x, hrl.MLP))
    assert len(first.layers) == 4
    assert first.layers[0].weight.detach().norm(dim=1).numpy() == pytest.approx(1, abs=1e-5)


@pytest.mark.slow
def test_all_parts_resume_exactly_and_export_at_a_lower_level():
    learner = {"head": "categorical", "critics": 2, "stacked": True, "proposals": 2}
    learner |= {"hidden": [8, 8], "residual": True, "batch_norm": True, "activation": "silu"}
    parts = {f"agent__below__learner__{key}": x for key, x in learner.items()}
    parts["agent__below__after_step"] = ["weight-norm", {"type": "reset", "every": 9}]
    parts["agent__below__optimizer"] = "rmsprop"
    for out, steps in (("whole", 100), ("parts", 50), ("parts", 100)):
        train("hac", steps=steps, out=out, **parts)
    assert same(saved_state("whole")["modules"], saved_state("parts")["modules"])
    hrl.export("whole", "policy.onnx")  # which checks the file against the policy


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ({"learner": {"type": "sac", "head": "mlp"}}, "categorical, quantile"),
        ({"learner": {"type": "sac", "head": {"type": "categorical", "low": 0}}}, "both `low`"),
        ({"learner": "sac", "after_step": {"type": "reset", "networks": "critic"}}, "critics"),
        ({"policy": "random", "optimizer": "adam"}, "its level has none"),
    ],
)
def test_a_part_that_cannot_work_is_refused(agent, message):
    with pytest.raises(hrl.InputError, match=message):
        collect(agent, LINE)

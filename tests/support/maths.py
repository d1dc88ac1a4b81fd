"""Networks worked out again in plain NumPy."""

import numpy as np
import pytest
import torch
from scipy import special, stats

import hrl

DISCOUNT = np.array([0.9, 0.9, 0, 0.9, 0.9, 0.9])
CONTINUES = np.array([True, True, False, True, False, False])
RUNS = [[0, 1, 2], [1, 2], [2], [3, 4], [4], [5]]
"""Each of those rows, and the rows that go on from it."""


def arrays(network):
    return [weight.detach().numpy().astype(float) for weight in network.parameters()]


def forward(weights, *inputs):
    w1, b1, w2, b2 = weights
    return np.maximum(np.concatenate([np.asarray(x) for x in inputs], 1) @ w1.T + b1, 0) @ w2.T + b2


def assert_adam_step(before, after, loss):
    """Adam's first step moves each weight by the learning rate, against its gradient."""
    checked = 0
    for weight, moved in zip(before, after, strict=True):
        for index in np.ndindex(weight.shape):
            weight[index] += 1e-6
            up = loss(before)
            weight[index] -= 1e-6
            if abs(gradient := (up - loss(before)) / 1e-6) > 1e-3:
                assert moved[index] - weight[index] == pytest.approx(
                    -0.01 * np.sign(gradient), 1e-2
                )
                checked += 1
    assert checked > 10


def standard(x):
    return (x - x.mean()) / x.std()


def policy_of(outputs, sample):
    """The log-probability of each sample, and the entropy."""
    if (sample := np.asarray(sample)).ndim == 2:
        policy = stats.norm(outputs[:, :2], np.exp(outputs[:, 2:] - 0.5))
        return policy.logpdf(sample).sum(1), policy.entropy().sum(1)
    chances = special.softmax(outputs, 1)
    return np.log(chances[range(len(sample)), sample]), stats.entropy(chances, axis=1)


def rollout_for(learner, inputs, next_inputs, network):
    """Six rows in three runs. It also moves `network` away from its tame first weights."""
    rng = np.random.default_rng(2)
    for weight in network.parameters():
        weight.data += torch.tensor(rng.normal(0, 0.2, weight.shape), dtype=torch.float32)
    data = {"reward": rng.normal(size=6), "discount": DISCOUNT}
    data |= {"inputs": inputs, "next_inputs": next_inputs}
    sample = torch.tensor(learner.spec.actions.random(6, rng))
    extras = {"sample": sample, "log_prob": torch.tensor(rng.uniform(-2, -0.5, 6)).float()}
    tensors = {key: torch.tensor(value, dtype=torch.float32) for key, value in data.items()}
    return hrl.TrainBatch(action=sample, extras=extras, continues=CONTINUES, **tensors)

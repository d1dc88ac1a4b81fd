"""Networks worked out again in plain NumPy."""

import numpy as np
import pytest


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

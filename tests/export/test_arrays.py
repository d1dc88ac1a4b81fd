"""NumPy itself is the oracle for the arrays that stand in for it."""

import numpy as np
import pytest
import torch

from hrl.tools.export.arrays import Traced, Untraceable
from hrl.tools.export.tracing import tracing


def filled(x):
    rows = np.zeros_like(np.hstack([x, x[:, :2]]), np.float32)
    rows[:, 1:5], rows[:, -1] = x, 7
    rows[:, :1] += 2
    return rows


def through_a_view(x):
    x[:, 2:][x[:, 0] > 2] = 9
    return x


def by_way_of_torch(x):
    doubled = (2 * torch.as_tensor(x, dtype=torch.float64)).cpu().numpy()
    return doubled + torch.zeros(1).new_tensor(x).numpy() + torch.from_numpy(x).numpy()


EXPRESSIONS = [
    filled, through_a_view, by_way_of_torch,
    lambda x: x / 3, lambda x: x * 200, lambda x: x // 2 + x % 2, lambda x: 1 - x**2,
    lambda x: x * np.float32(0.1), lambda x: np.full(4, 0.1) * x, lambda x: x >= np.inf,
    lambda x: ~(x == 1) & (x != 3) | False, lambda x: np.where(x > 2, x, 0.1),
    lambda x: np.where(x > 2, x > 4, x < 1), lambda x: x.clip(1, np.arange(4) + 1.5),
    lambda x: x.clip(min=2), lambda x: x.sum(1), lambda x: x.mean(axis=-1, keepdims=True),
    lambda x: x.max(1) - np.amin(x), lambda x: x.argmax(1), lambda x: (x > 4).any(1),
    lambda x: (x > 0).all(1), lambda x: (x > 1).sum(1), lambda x: (x / 2).round(),
    lambda x: np.linalg.norm(x * 1.0, axis=1), lambda x: x @ np.ones((4, 2)),
    lambda x: np.concatenate([x, np.ones((len(x), 1), np.float32), x[:, :0]], 1),
    lambda x: np.hstack([x, x]), lambda x: np.stack([x, x + 1], 1).swapaxes(0, 1),
    lambda x: x[np.arange(len(x)), x.argmin(1)], lambda x: x[:, [2, 0]].T,
    lambda x: x[:, np.array([True, False, True, False])], lambda x: np.array([x[0, 1], 2.5]),
    lambda x: np.take_along_axis(x, x.argmax(1)[:, None], 1), lambda x: x.astype(bool).ravel(),
    lambda x: np.zeros_like(x, dtype=bool), lambda x: np.expand_dims(x, 1).squeeze(1),
]  # fmt: skip


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32", "float64"])
def test_a_traced_array_gives_the_values_and_dtypes_of_numpy(dtype):
    given = np.array([[0, 1, 5, 3], [4, 2, 2, 1], [3, 3, 0, 6]], dtype)
    for index, expression in enumerate(EXPRESSIONS):
        wanted, traced = expression(given.copy()), Traced(torch.tensor(given))
        with tracing(3):
            found = expression(traced)
        np.testing.assert_allclose(found.tensor, wanted, 1e-6, err_msg=str(index))
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), index


@pytest.mark.parametrize(
    "expression",
    [
        lambda x: bool((x > 0).all()),
        lambda x: float(x[0, 0]),
        lambda x: x[x[:, 0] > 0],
        lambda x: np.eye(2)[x.argmax(1)],
        lambda x: np.sort(x),
        lambda x: np.add(x, 1, out=np.zeros((3, 2))),
        lambda x: torch.as_tensor(x).sum().item(),
    ],
)
def test_what_would_freeze_a_value_into_the_graph_is_refused_and_numpy_is_put_back(expression):
    before = len, np.zeros, torch.from_numpy
    with pytest.raises(Untraceable), tracing(3):
        expression(Traced(torch.ones(3, 2)))
    assert (len, np.zeros, torch.from_numpy) == before

"""Compiled operations against PyTorch's, on awkward shapes, strides and values."""

import functools
import math

import pytest
import torch
import torch.nn.functional as F

from hrl.capture import compiler, lowering
from hrl.capture.program import compiled
from hrl.capture.tape import Tape

EDGES = [0.0, -0.0, 1e-30, 1e-9, -1e-5, 3e-4, 0.5, -1, 1, 15, 30, 88, -80, 100, -200, 3e38]
EDGES += [math.inf, -math.inf, math.nan]


def check(function, *inputs, threads=1, **tolerance):
    """Record on zeros, and then compare on `inputs`. Returns the compiled results."""
    fixed = [torch.zeros_like(x).requires_grad_(x.requires_grad) for x in inputs]
    with Tape(torch.device("cpu")) as tape:
        results = [x.detach() for x in function(*fixed)]
    assert tape.obstacle is None, tape.obstacle
    play = compiled(tape, results)
    for own, given in zip(fixed, inputs, strict=True):
        own.data.copy_(given)
    torch.set_num_threads(threads)
    try:
        play()
    finally:
        torch.set_num_threads(1)
    wanted = [x.detach() for x in function(*inputs)]
    torch.testing.assert_close(results, wanted, equal_nan=True, **tolerance)
    return results


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def test_formulas_match_at_extreme_values_and_pass_nan_on():
    unary = [torch.exp, torch.log, torch.log1p, torch.tanh, torch.sigmoid, torch.relu, torch.abs]
    unary += [torch.sqrt, torch.neg, torch.sgn, torch.square, torch.logical_not, F.softplus]
    unary += [lambda x: x.clamp(-1, 2), lambda x: x.clamp(max=math.inf), lambda x: 1 - x]
    binary = [torch.minimum, torch.maximum, torch.mul, torch.lt, torch.ge, torch.eq, torch.ne]
    binary += [torch.logical_and, torch.logical_or, torch.clamp_min, torch.clamp_max]
    binary += [lambda x, y: x.where(x > y, y), lambda x, y: x.masked_fill(y <= 0, -math.inf)]

    def work(x):
        pairs = x[:, None] + torch.zeros_like(x)
        folds = [x[:k].amin() for k in (9, 19)] + [pairs.T.amax(1), pairs.T[:, 2:9].amax(1)]
        return [f(x) for f in unary] + [f(x[:, None], x) for f in binary] + folds

    check(work, torch.tensor(EDGES), rtol=2e-6, atol=1e-37)


def test_loops_follow_strides_broadcasting_and_dtypes():
    def work(x, y, whole):
        z = x.clone()
        z[:, 1:3] *= y[0, :2]
        z[0] += z[1]
        return [
            z, x.permute(2, 0, 1).sum((0, 2)), x.mean(1, keepdim=True), x[..., ::2].sum(-1),
            x.sub(y[0, 0], alpha=3), x.addcmul(x, x, value=2), x.lerp(x**3, 0.7), x.norm(dim=1),
            torch.cat([x, x[:, :0], x.flip(0)], 1), torch.stack([y, y.double().exp()], -1),
            whole / 2, whole * 2 + 1, (whole > 1.5).sum(), whole.div(2, rounding_mode="floor"),
            (x > 0).float().mean(), (y * 3).long(), x.sum().sum(0), 2**y, y.amin(0).reciprocal(),
        ]  # fmt: skip

    check(work, randn(3, 5, 2), randn(4, 7), torch.arange(-2, 5))


def gradients(x, w1, w2, gain, bias):
    hidden = F.linear(x, w1, bias).relu()
    before = F.layer_norm(hidden @ w2, bias.shape, gain, bias)
    logits = (before.relu() + before)[:, 1:].log_softmax(-1)
    loss = logits[:, 0].tanh().sum() + F.softplus(F.silu(hidden @ w2[:, :3])).sigmoid().sum()
    return [loss, *torch.autograd.grad(loss, [x, w1, w2, gain, bias])]


@pytest.mark.parametrize("cpu", ["this", "AVX2", "DEFAULT"])
def test_products_and_their_gradients_match_for_each_class_of_cpu(cpu, monkeypatch):
    if cpu == "AVX2" and not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        pytest.skip("needs AVX2")
    if cpu != "this":
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: cpu)
        compiler.load.cache_clear()
    shapes = [(301, 19), (85, 19), (85, 85), (85,), (85,)]
    inputs = [(randn(*shape) / 4).requires_grad_() for shape in shapes]
    one, two = (check(gradients, *inputs, threads=n, rtol=1e-4, atol=2e-4) for n in (1, 2))
    assert all(map(torch.equal, one, two))
    compiler.load.cache_clear()


@pytest.mark.parametrize("cpu", ["this", "AVX2"])
def test_products_that_skip_the_zeros_of_relu_match(cpu, monkeypatch):
    if cpu != "this":
        if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
            pytest.skip("needs AVX2")
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: cpu)
    sources, load = [], compiler.load.__wrapped__
    monkeypatch.setattr(compiler, "load", lambda source: sources.append(source) or load(source))

    def work(x, w1, w2, w3, bias, odd):
        hidden = F.linear(F.linear((x @ w1).relu(), w2, bias).relu(), w3).relu()
        loss = hidden.square().sum() / 64
        turned = w1.T @ w1[:, :128].relu(), w2 @ w2[:128].relu().T
        return [hidden, *turned, odd.relu() @ w2, *torch.autograd.grad(loss, [w1, w2, w3, bias])]

    shapes = [(128, 7), (7, 192), (256, 192), (70, 256), (256,), (3, 256)]
    inputs = [(randn(*shape) / 4).requires_grad_() for shape in shapes]
    inputs[-1].data[0, 63], inputs[-1].data[1] = math.nan, -1
    one, two = (check(work, *inputs, threads=n, rtol=1e-4, atol=1e-4) for n in (1, 2))
    assert ", true>" in sources[0] and "_by_sparse<" in sources[0] and torch.equal(one[0], two[0])


def test_gradients_that_are_worked_out_only_where_relu_lets_them_through_match():
    def work(x, w1, w2, grad):
        before = x @ w1
        hidden = F.layer_norm(before.relu() @ w2, [128], w2[0], w2[1]).relu()
        gated = torch.ops.aten.threshold_backward(grad @ w2.T, before, 0)
        return [gated, *torch.autograd.grad((hidden @ w2.T).square().mean(), [x, w1, w2])]

    shapes = [(75, 5), (5, 256), (256, 128), (75, 128)]
    inputs = [(randn(*shape) / 4).requires_grad_() for shape in shapes]
    inputs[-1].data[3, 5] = math.nan
    one, two = (check(work, *inputs, threads=n, rtol=1e-4, atol=1e-5) for n in (1, 2))
    assert all(map(torch.equal, one[1:], two[1:]))


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_and_smooth_activations_and_their_gradients_need_no_pytorch(
    training, monkeypatch
):
    monkeypatch.setattr("hrl.capture.program.bound_in_place", None)

    def work(x, gain, bias, mean, variance):
        mean, variance = mean.clone(), variance.abs()
        first = F.batch_norm(x, mean, variance, gain, bias, training, 0.25).relu()
        y = F.batch_norm(first + x, mean.clone(), variance.clone(), gain, bias, training)
        loss = (F.gelu(y, approximate="tanh") * F.elu(y + x, 0.5)).sum()
        return [first, mean, variance, *torch.autograd.grad(loss, [x, gain, bias])]

    weights = [(randn(*shape) + 0.5).requires_grad_() for shape in [(37, 21), (21,), (21,)]]
    check(work, *weights, randn(21) / 2, randn(21).abs() + 1, rtol=1e-4, atol=1e-4)


def test_losses_and_their_gradients_match(capfd):
    def work(x, y):
        kinds = F.mse_loss, functools.partial(F.huber_loss, delta=0.7), F.smooth_l1_loss
        losses = [f(x, y, reduction=how) for f in kinds for how in ("none", "mean", "sum")]
        return losses + [torch.autograd.grad(3 * loss.sum(), x)[0] for loss in losses]

    check(work, randn(5, 3).requires_grad_(), randn(3, 5).T * 2)
    assert not capfd.readouterr().err


def test_batched_and_scaled_products_match():
    def work(a, b, c):
        return [c.baddbmm(a, b), c[0].addmm(a[0], b[0]).relu(), c[0].addmm(a[1], b[1], beta=2)]

    check(work, randn(2, 7, 3), randn(2, 3, 9), randn(2, 1, 9))


def test_a_relu_network_needs_no_pytorch_and_unread_results_are_dropped(monkeypatch):
    lowered, lower = [], lowering.lower
    monkeypatch.setattr("hrl.capture.program.lower", lambda x: lowered.append(x) or lower(x))
    monkeypatch.setattr("hrl.capture.program.bound_in_place", None)

    def work(x, w):
        x.cos()
        return torch.autograd.grad(((x @ w).relu() @ w).square().mean(), [w])

    check(work, randn(6, 8), randn(8, 8).requires_grad_())
    assert not {"cos", "relu", "threshold_backward"} & {*map(lowering.name_of, lowered)}


def test_undoing_a_tape_restores_tensors_and_generators():
    x, generator = torch.zeros(3), torch.Generator()
    before = generator.get_state(), torch.get_rng_state()
    with Tape(torch.device("cpu"), undoable=True) as tape:
        x[1:] += torch.rand(2, generator=generator)
        x += torch.rand(3)
    tape.undo()
    assert not x.any()
    assert all(map(torch.equal, before, (generator.get_state(), torch.get_rng_state())))

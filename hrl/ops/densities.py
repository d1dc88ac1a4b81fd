"""Density estimates: Gaussian kernels, and counts in a hashed grid."""

import math

import numpy as np
import torch

from hrl.core.spaces import Array

CELLS = 2**18
_CHUNK = 128


def kernel_widths(samples: Array, bandwidth: float) -> Array:
    """Return `bandwidth` times the std of each column, [size]. A constant column has std 1."""
    std = samples.std(0, dtype=np.float64)
    rounding = 8 * np.finfo(samples.dtype).eps * np.abs(samples).max(0) + 1e-8
    return bandwidth * np.where(std <= rounding, 1, std)


def kernel_log_density(points: Array, samples: Array, widths: Array) -> Array:
    """Return the log of the mean over j of N(points; samples[j], diag(widths^2)), [N].

    `points` are [N, size], `samples` [M, size] and `widths` [size].
    """
    center = samples.mean(0)
    a, b = (torch.as_tensor(((x - center) / widths).astype(np.float32)) for x in (points, samples))
    # -|a - b|^2 / 2 = a.b - |b|^2 / 2 - |a|^2 / 2, in chunks that stay in the cache.
    offsets, totals = -0.5 * b.square().sum(1), []
    for chunk in a.split(_CHUNK):
        scores = torch.addmm(offsets, chunk, b.T)
        top = scores.amax(1, keepdim=True)
        terms = scores.sub_(top).clamp_(min=-60).exp_()  # exp is slow where it underflows
        totals.append(terms.sum(1).log() + top[:, 0] - 0.5 * chunk.square().sum(1))
    volume = np.log(widths * math.sqrt(2 * math.pi)).sum()
    return torch.cat(totals).numpy() - volume - math.log(len(samples))


def hash_rows(rows: Array) -> Array:
    """Hash each row of 64-bit integers to one uint64. [N, size] -> [N]"""
    mixed = np.zeros(len(rows), np.uint64)
    for entry in rows.view(np.uint64).T:
        mixed = (mixed + entry + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
    return mixed


def cell_of(points: Array, width: float) -> Array:
    """Hash each point's cell in an unbounded grid to an index below `CELLS`. [N, size] -> [N]"""
    cells = np.floor(points / width + 0.5).astype(np.int64)
    return (hash_rows(cells) % np.uint64(CELLS)).astype(np.int64)

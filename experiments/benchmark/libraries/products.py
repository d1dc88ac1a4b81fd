"""The matrix products of one SAC update and nothing else, as the floor of its time."""

import itertools
import time

import numpy as np
import torch

from experiments.benchmark.cases import UPDATES, Case

INPUTS, ACTIONS = 31, 4
"""FetchPush's observation with both goals, and its action."""
Shape = tuple[int, int, int]
"""(m, k, n) for the product of an [m, k] and a [k, n] matrix."""


def shapes(case: Case) -> list[Shape]:
    rows = case.batch_size
    actor = list(itertools.pairwise((INPUTS, *case.hidden, 2 * ACTIONS)))
    critic = list(itertools.pairwise((INPUTS + ACTIONS, *case.hidden, 1)))

    def forward(layers: list[tuple[int, int]]) -> list[Shape]:
        return [(rows, a, b) for a, b in layers]

    def to_inputs(layers: list[tuple[int, int]]) -> list[Shape]:
        return [(rows, b, a) for a, b in layers]

    def trained(layers: list[tuple[int, int]]) -> list[Shape]:
        return forward(layers) + to_inputs(layers[1:]) + [(a, rows, b) for a, b in layers]

    targets = forward(actor) + 2 * forward(critic)
    to_actions = forward(critic) + to_inputs([(ACTIONS, case.hidden[0]), *critic[1:]])
    return targets + 2 * trained(critic) + trained(actor) + 2 * to_actions


class Work:
    """Times the products in float32, with NumPy and with PyTorch. The faster one counts."""

    def __init__(self, case: Case, device: str) -> None:
        sizes = {(m, k, n): [(m, k), (k, n), (m, n)] for m, k, n in shapes(case)}
        tensors = {shape: [torch.rand(x) for x in three] for shape, three in sizes.items()}
        products = [tensors[shape] for shape in shapes(case)]
        self.libraries = {torch.mm: products, np.matmul: [[x.numpy() for x in y] for y in products]}

    def run(self, steps: int) -> dict[str, float]:
        rates = []
        for multiply, products in self.libraries.items():
            began = time.perf_counter()
            for left, right, out in products * steps:
                multiply(left, right, out=out)
            rates.append(steps / (time.perf_counter() - began))
        return {UPDATES: max(rates)}

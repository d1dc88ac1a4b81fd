"""Reading a network's outputs as a distribution over a level's actions."""

import numpy as np
import torch
from torch import Tensor

from hrl.core.arrays import like
from hrl.core.spaces import Actions, Array
from hrl.ops import distributions

LOG_STD_START, LOG_STD_RANGE = -0.5, (-5.0, 1.0)


def width(actions: Actions) -> int:
    """How many outputs an actor needs: logits, or a mean and a log-deviation for each entry."""
    return actions.size * (1 if actions.discrete else 2)


def gaussian(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the log-deviation."""
    mean, spread = outputs.chunk(2, -1)
    return mean, (spread + LOG_STD_START).clamp(*LOG_STD_RANGE)


def draw(
    actions: Actions, outputs: Tensor, rng: np.random.Generator | None, beside: Array | None = None
) -> Array:
    """A sample or, with no `rng`, the likeliest action. Continuous ones are not yet clipped.

    It is a NumPy array, unless `beside` is a tensor.
    """
    sample = like(outputs, beside)[:, : actions.size]
    if rng is not None:
        noise = (rng.gumbel if actions.discrete else rng.normal)(size=sample.shape).astype(
            "float32"
        )
        noise = like(noise, beside)
        if not actions.discrete:
            noise = noise * like(gaussian(outputs)[1].exp(), beside)
        sample = sample + noise
    return actions.best(sample) if actions.discrete else sample


def judge(actions: Actions, outputs: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
    """The log-probability of samples, and the entropy."""
    if actions.discrete:
        return distributions.categorical(outputs, sample, actions.parts)
    return distributions.gaussian(*gaussian(outputs), sample)


def divergence(actions: Actions, first: Tensor, second: Tensor) -> Tensor:
    """KL(first || second) for each row, of single choices or continuous actions."""
    kinds = torch.distributions
    if actions.discrete:
        first, second = first.log_softmax(-1), second.log_softmax(-1)
        return (first.exp() * (first - second)).sum(-1)
    p, q = (
        kinds.Normal(m, s.exp(), validate_args=False) for m, s in map(gaussian, (first, second))
    )
    return kinds.kl_divergence(p, q).sum(-1)

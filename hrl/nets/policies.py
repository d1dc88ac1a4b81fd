"""Reading a network's outputs as a distribution over a level's actions."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from hrl.core.arrays import like
from hrl.core.spaces import Actions, Array
from hrl.ops import distributions

LOG_STD_START, LOG_STD_RANGE = -0.5, (-5.0, 1.0)


def width(actions: Actions) -> int:
    """How many outputs an actor needs: a logit for each option, then means, then log-deviations."""
    return actions.options + 2 * actions.numbers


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
    if actions.is_mixed:
        logits, rest = outputs[:, : actions.options], outputs[:, actions.options :]
        if rng is not None:
            logits = logits + like(rng.gumbel(size=logits.shape).astype("float32"), logits)
        numbers: Any = draw(Actions(size=actions.numbers), rest, rng, rest)  # type: ignore[arg-type]
        choices = distributions.one_hot_argmax(logits, actions.parts)
        return like(torch.cat([choices, numbers], 1), beside)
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


def log_prob_and_entropy(
    actions: Actions, outputs: Tensor, sample: Tensor
) -> tuple[Tensor, Tensor]:
    """The log-probability of samples, and the entropy. Those of a mixed action's parts add up."""
    if actions.is_mixed:
        options = actions.options
        chances = distributions.log_softmax_parts(outputs[..., :options], actions.parts)
        log_prob, entropy = distributions.gaussian(
            *gaussian(outputs[..., options:]), sample[..., options:]
        )
        log_prob = log_prob + (sample[..., :options] * chances).sum(-1)
        return log_prob, entropy - (chances.exp() * chances).sum(-1)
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

"""Interprets an actor's outputs as a distribution over a level's actions."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.distributions import Normal, kl_divergence

from hrl.core.arrays import fresh, like
from hrl.core.spaces import Actions, Array
from hrl.ops import distributions

LOG_STD_START, LOG_STD_RANGE = -0.5, (-5.0, 1.0)


def width(actions: Actions) -> int:
    """Count an actor's outputs: a logit for each option, then the means, then the log stds."""
    return actions.options + 2 * actions.numbers


def gaussian(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Split continuous outputs into the mean and the clipped log std."""
    mean, raw_std = outputs.chunk(2, -1)
    return mean, (raw_std + LOG_STD_START).clamp(*LOG_STD_RANGE)


def explain(actions: Actions, outputs: Tensor) -> dict[str, Any]:
    """Return an actor's `logits` and Gaussian `density`, as `Policy.explain` does."""
    found: dict[str, Any] = {"logits": outputs[:, : actions.options]} if actions.options else {}
    if actions.numbers:
        mean, log_std = gaussian(outputs[:, actions.options :])
        found["density"] = Normal(mean, log_std.exp())
    return found


def draw(
    actions: Actions,
    outputs: Tensor,
    rng: np.random.Generator | None,
    template: Array | None = None,
) -> Array:
    """Sample actions or, with no `rng`, take the mode. Continuous actions are not clipped.

    The result is a tensor if `template` is one, and otherwise a NumPy array.
    """
    if actions.is_mixed:
        logits, rest = outputs[:, : actions.options], outputs[:, actions.options :]
        if rng is not None:
            shape = logits.shape
            logits = logits + fresh(lambda: rng.gumbel(size=shape).astype("float32"), logits)
        numbers: Any = draw(Actions(size=actions.numbers), rest, rng, rest)  # type: ignore[arg-type]
        choices = distributions.one_hot_argmax(logits, actions.parts)
        return like(torch.cat([choices, numbers], 1), template)
    sample = like(outputs, template)[:, : actions.size]
    if rng is not None:
        draw_noise, size = rng.gumbel if actions.discrete else rng.normal, tuple(sample.shape)
        noise = fresh(lambda: draw_noise(size=size).astype("float32"), template)
        if not actions.discrete:
            noise = noise * like(gaussian(outputs)[1].exp(), template)
        sample = sample + noise
    return actions.best(sample) if actions.discrete else sample


def log_prob_and_entropy(
    actions: Actions, outputs: Tensor, sample: Tensor
) -> tuple[Tensor, Tensor]:
    """Return log pi(sample) and the entropy, each [B], summed over a mixed action's parts."""
    if actions.is_mixed:
        options = actions.options
        log_probs = distributions.log_softmax_parts(outputs[..., :options], actions.parts)
        log_prob, entropy = distributions.gaussian(
            *gaussian(outputs[..., options:]), sample[..., options:]
        )
        log_prob = log_prob + (sample[..., :options] * log_probs).sum(-1)
        return log_prob, entropy - (log_probs.exp() * log_probs).sum(-1)
    if actions.discrete:
        return distributions.categorical(outputs, sample, actions.parts)
    return distributions.gaussian(*gaussian(outputs), sample)


def cloning_losses(actions: Actions, outputs: Tensor, action: Tensor) -> Tensor:
    """Return -log pi of discrete choices plus the mean squared error of numbers, [B].

    `outputs` begins with the logits and the means. Any log stds after them are not trained.
    """
    if actions.discrete:
        return -distributions.categorical(outputs, action, actions.parts)[0]
    options = actions.options
    errors = F.mse_loss(outputs[:, options : actions.size], action[:, options:], reduction="none")
    if not actions.is_mixed:
        return errors.mean(-1)
    log_probs = distributions.log_softmax_parts(outputs[:, :options], actions.parts)
    return errors.mean(-1) - (action[:, :options] * log_probs).sum(-1)


def divergence(actions: Actions, first: Tensor, second: Tensor) -> Tensor:
    """Return KL(first || second), [B], for one discrete choice or for continuous actions."""
    if actions.discrete:
        first, second = first.log_softmax(-1), second.log_softmax(-1)
        return (first.exp() * (first - second)).sum(-1)
    p, q = (Normal(m, s.exp(), validate_args=False) for m, s in map(gaussian, (first, second)))
    return kl_divergence(p, q).sum(-1)

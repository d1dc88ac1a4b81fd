"""How planners price failure: from counts of successes and failures to the cost of a move."""

from hrl.core.spaces import Array

FAILURE_PSEUDOCOUNT = 0.05
"""Every move counts as having failed this many times, so that rare moves cost more."""
IRREVERSIBLE_WEIGHT = 4
"""The risk of an outcome that cannot be undone, such as a crash, counts this many times."""


def success_probability(
    successes: Array | float, failures: Array, safety: Array | float = 1.0
) -> Array:
    """The probability that a move works, where `safety` is that of no irreversible outcome.

    A move's *risk* is minus the log of this. Risks add up along a path, as lengths do.
    """
    return safety**IRREVERSIBLE_WEIGHT * successes / (successes + failures + FAILURE_PSEUDOCOUNT)


def discount_for(failures: Array, successes: Array | float = 1.0) -> Array:
    """The factor by which `failures` lower a move's `success_probability`. It is 1 with none."""
    return success_probability(successes, failures) / success_probability(successes, 0 * failures)

"""Timings beside the benchmark: goal selection, loading a dataset, and a peer's own recipe."""

from experiments.harness import Measurement
from experiments.timing import goal_selection, loading, peer_recipe

EXPERIMENTS = [
    Measurement(name, script.__doc__, script.measure)
    for name, script in (
        ("speed", goal_selection),
        ("loading", loading),
        ("peer_recipe", peer_recipe),
    )
]

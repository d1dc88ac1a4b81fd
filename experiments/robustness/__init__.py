"""Faults and long runs."""

from experiments.harness import Measurement
from experiments.robustness import endurance, faults, preemption

EXPERIMENTS = [
    Measurement(name, script.__doc__, script.measure)
    for name, script in (("faults", faults), ("preemption", preemption), ("endurance", endurance))
]

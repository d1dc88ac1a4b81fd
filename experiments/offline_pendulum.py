"""`bcq` and plain cloning, on mixed-quality data."""

import numpy as np

from experiments import mixed_quality


def balance(observation, info):
    """It never swings up."""
    cos, sin, speed = observation
    return np.clip([-10 * np.arctan2(sin, cos) - 2 * speed], -2, 2)


def swing_up(observation, info):
    cos, _, speed = observation
    lacking = 15 * (1 - cos) - speed**2 / 2
    return balance(observation, info) if cos > 0.85 else np.clip([lacking * np.sign(speed)], -2, 2)


EXPERIMENT = mixed_quality.experiment(
    "offline_pendulum", "Pendulum-v1", "bcq", -300, [swing_up, balance], noise=0.3
)

if __name__ == "__main__":
    EXPERIMENT.main()

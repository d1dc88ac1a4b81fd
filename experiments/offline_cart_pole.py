"""`discrete-bcq` and plain cloning, on mixed-quality data."""

from experiments import mixed_quality


def steady(observation, info):
    return int(observation @ [0.05, 0.2, 3, 1] > 0)


def by_angle(observation, info):
    """It ignores how fast the pole falls."""
    return int(observation[2] > 0)


EXPERIMENT = mixed_quality.experiment(
    "offline_cart_pole", "CartPole-v1", "discrete-bcq", 400, [steady, by_angle], epsilon=0.5
)

if __name__ == "__main__":
    EXPERIMENT.main()

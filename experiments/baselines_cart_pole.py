"""The baseline learners, each unchanged, with discrete actions."""

from experiments.harness import Experiment, Variant

PRESETS = ("pg", "actor-critic", "a2c", "iqn", "acer", "pcl")

EXPERIMENT = Experiment(
    name="baselines_cart_pole",
    title="CartPole-v1",
    metrics={"eval/return": "return"},
    target=400,
    variants=[Variant(name, name, "CartPole-v1", 150_000) for name in PRESETS],
    overrides={"eval.every": 4_000, "eval.episodes": 10},
)

if __name__ == "__main__":
    EXPERIMENT.main()

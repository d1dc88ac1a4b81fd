"""The learners with stored behaviour, each unchanged, with continuous actions."""

from experiments.harness import Experiment, Variant

EXPERIMENT = Experiment(
    name="baselines_pendulum",
    title="Pendulum-v1",
    metrics={"eval/return": "return"},
    target=-400,
    variants=[Variant(name, name, "Pendulum-v1", 200_000) for name in ("acer", "pcl")],
    overrides={"eval.every": 4_000, "eval.episodes": 10},
)

if __name__ == "__main__":
    EXPERIMENT.main()

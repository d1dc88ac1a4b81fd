"""The continuous learners on a task with no goals."""

from experiments.harness import Experiment, Variant

EXPERIMENT = Experiment(
    name="pendulum",
    title="Pendulum-v1",
    metrics={"eval/return": "return"},
    target=-200,
    variants=[Variant(name, name, "Pendulum-v1", 20_000) for name in ("sac", "td3")],
    overrides={"eval.every": 1_000, "eval.episodes": 20},
)

if __name__ == "__main__":
    EXPERIMENT.main()

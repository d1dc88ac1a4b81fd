"""`ppo`, unchanged, with continuous actions."""

from experiments.harness import Experiment, Variant

EXPERIMENT = Experiment(
    name="ppo_pendulum",
    title="Pendulum-v1",
    metrics={"eval/return": "return"},
    target=-250,
    variants=[Variant("ppo", "ppo", "Pendulum-v1", 200_000)],
    overrides={"eval.every": 4_000, "eval.episodes": 20},
)

if __name__ == "__main__":
    EXPERIMENT.main()

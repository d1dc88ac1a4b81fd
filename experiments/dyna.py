"""`dyna-sac` against the same SAC, with as many updates, on real rows alone."""

from experiments.harness import Experiment, Variant

EXPERIMENT = Experiment(
    name="dyna",
    title="Pendulum-v1, with and without a model",
    metrics={"eval/return": "return"},
    target=-200,
    variants=[
        Variant("dyna-sac", "dyna-sac", "Pendulum-v1", 4_000),
        Variant("sac", "dyna-sac", "Pendulum-v1", 4_000, {"agent.sources": None}),
    ],
    overrides={"eval.every": 200, "eval.episodes": 20},
)

if __name__ == "__main__":
    EXPERIMENT.main()

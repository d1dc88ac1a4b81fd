"""`her` with 100 scripted demonstrations, on FetchPickAndPlace."""

from experiments.harness import EXAMPLES, Experiment, Recording, Variant

ENV = "FetchPickAndPlace-v4"
DATA = Recording("demos.h5", ENV, [{"policy": "pick-and-place", "episodes": 100, "noise": 0.1}])

EXPERIMENT = Experiment(
    name="demonstrations",
    title=f"{ENV}, with 100 demonstrations",
    metrics={"eval/success": "success on the last step"},
    target=0.9,
    variants=[Variant("her", EXAMPLES / "demonstrations.yaml", ENV, 100_000, dataset=DATA)],
    overrides={"eval.every": 5_000, "eval.episodes": 50},
)

if __name__ == "__main__":
    EXPERIMENT.main()

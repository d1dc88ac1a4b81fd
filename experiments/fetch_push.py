"""`her`, unchanged, on FetchPush."""

from experiments.harness import Experiment, Variant

EXPERIMENT = Experiment(
    name="fetch_push",
    title="FetchPush-v4",
    metrics={"eval/success": "success on the last step"},
    target=0.9,
    variants=[Variant("her", "her", "FetchPush-v4", 200_000)],
    overrides={"eval.every": 10_000, "eval.episodes": 50},
)

if __name__ == "__main__":
    EXPERIMENT.main()

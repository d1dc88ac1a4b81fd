"""`hac`, unchanged, on an arm."""

from experiments.harness import Experiment, Variant

EXPERIMENT = Experiment(
    name="hac_reach",
    title="HAC on FetchReach-v4",
    metrics={"eval/success": "success on the last step"},
    target=0.9,
    variants=[Variant("hac", "hac", "FetchReach-v4", 60_000)],
    overrides={"eval.every": 5_000, "eval.episodes": 50},
)

if __name__ == "__main__":
    EXPERIMENT.main()

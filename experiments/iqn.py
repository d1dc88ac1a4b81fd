"""`iqn` by config alone: with hindsight on 15 bits, and over options in four rooms."""

from experiments.harness import EXAMPLES, Experiment, Variant

AS_IQN = {
    "agent.learner": {
        "type": "iqn",
        "gamma": 0.95,
        "tau": 0.02,
        "hidden": [128],
        "batch_size": 64,
        "updates_per_step": 0.25,
        "acting_samples": 8,
    }
}

EXPERIMENT = Experiment(
    name="iqn",
    title="IQN with hindsight, and over options",
    metrics={"eval/success_any": "success"},
    target=0.9,
    variants=[
        Variant("hindsight", "dqn-her", "hrl/BitFlip-v0", 60_000, AS_IQN),
        Variant("over-options", EXAMPLES / "iqn_over_options.yaml", "hrl/FourRooms-v0", 100_000),
    ],
    overrides={"eval.every": 2_500, "eval.episodes": 50, "eval.num_envs": 50},
)

if __name__ == "__main__":
    EXPERIMENT.main()

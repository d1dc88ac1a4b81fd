"""`option-critic`, unchanged, in four rooms. It trains on past the target, to show its options."""

from experiments.harness import Experiment, Variant

ENV = "hrl/FourRooms-v0"

EXPERIMENT = Experiment(
    name="four_rooms",
    title="Four rooms",
    metrics={"eval/success": "success"},
    also={"eval/option/in_use": "options in use", "eval/option/length": "steps in an option"},
    target=0.9,
    variants=[Variant("option-critic", "option-critic", ENV, 150_000, stop_at_target=False)],
    overrides={"eval.every": 10_000, "eval.episodes": 50, "eval.num_envs": 50},
)

if __name__ == "__main__":
    EXPERIMENT.main()

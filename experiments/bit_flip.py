"""Hindsight against none, on 15 bits. The second baseline differs in nothing else."""

from experiments.harness import Experiment, Variant

EXPERIMENT = Experiment(
    name="bit_flip",
    title="Bit flipping, 15 bits",
    metrics={"eval/success_any": "success"},
    target=0.9,
    variants=[
        Variant("dqn-her", "dqn-her", "hrl/BitFlip-v0", 60_000),
        Variant("dqn", "dqn", "hrl/BitFlip-v0", 60_000, {"num_envs": 10}, seeds=[1]),
        Variant(
            "no-relabel", "dqn-her", "hrl/BitFlip-v0", 60_000, {"agent.relabel": None}, seeds=[1]
        ),
    ],
    overrides={"eval.every": 2_500, "eval.episodes": 50, "env_kwargs.bits": 15},
)

if __name__ == "__main__":
    EXPERIMENT.main()

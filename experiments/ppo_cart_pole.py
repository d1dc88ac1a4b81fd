"""`ppo`, unchanged, with discrete actions."""

from experiments.harness import Experiment, Variant

EXPERIMENT = Experiment(
    name="ppo_cart_pole",
    title="CartPole-v1",
    metrics={"eval/return": "return"},
    target=475,
    variants=[Variant("ppo", "ppo", "CartPole-v1", 100_000)],
    overrides={"eval.every": 4_000, "eval.episodes": 20},
)

if __name__ == "__main__":
    EXPERIMENT.main()

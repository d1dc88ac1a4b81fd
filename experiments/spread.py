"""Three agents with one policy cover three landmarks, in PettingZoo's particle world."""

from experiments.harness import Experiment, Variant

ENV, STEPS = "mpe2.simple_spread_v4:parallel_env", 40_000
DQN = {"agent.learner.gamma": 0.9, "agent.learner.updates_per_step": 0.05}
PPO = {"agent.learner.gamma": 0.9, "agent.learner.epochs": 4}
RANDOM = {"agent": {"policy": "random"}}

EXPERIMENT = Experiment(
    name="spread",
    title="simple_spread_v4",
    metrics={"eval/return": "return of an agent"},
    target=-22,
    variants=[
        Variant("dqn", "dqn", ENV, STEPS, DQN, stop_at_target=False),
        Variant("ppo", "ppo", ENV, STEPS, PPO, stop_at_target=False),
        Variant("random", RANDOM, ENV, 15_000, {"eval.stochastic": True}),
    ],
    overrides={"num_envs": 8, "eval.every": 5_000, "eval.episodes": 50},
)

if __name__ == "__main__":
    EXPERIMENT.main()

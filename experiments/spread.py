"""Three agents with one policy cover three landmarks, in PettingZoo's particle world."""

from experiments.harness import Experiment, Variant

ENV, STEPS = "mpe2.simple_spread_v4:parallel_env", 60_000
SLOW_DQN = {"agent.learner.gamma": 0.9, "agent.learner.updates_per_step": 0.05}

EXPERIMENT = Experiment(
    name="spread",
    title="simple_spread_v4",
    metrics={"eval/return": "return of an agent"},
    target=-22,
    variants=[
        Variant("dqn", "dqn", ENV, STEPS, SLOW_DQN),
        Variant("ppo", "ppo", ENV, STEPS),
        Variant("random", {"agent": {"policy": "random"}}, ENV, 4_000),
    ],
    overrides={"num_envs": 8, "eval.every": 4_000, "eval.episodes": 50},
)

if __name__ == "__main__":
    EXPERIMENT.main()

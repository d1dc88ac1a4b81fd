"""Learning from stacks of two 12x12 images."""

from experiments.harness import Experiment, Variant

ENV = "hrl/Catch-v0"
PPO = {"agent.learner.epochs": 4, "agent.learner.batch_size": 128, "agent.learner.entropy": 0.01}
DQN = {"agent.learner.batch_size": 32, "agent.learner.updates_per_step": 0.125}

EXPERIMENT = Experiment(
    name="catch",
    title="Catch, from pixels",
    metrics={"eval/success": "success"},
    target=0.9,
    variants=[
        Variant("dqn", "dqn", ENV, 60_000, DQN),
        Variant("ppo", "ppo", ENV, 200_000, PPO),
    ],
    overrides={"task.frames": 2, "num_envs": 8, "eval.every": 2_000, "eval.episodes": 50},
)

if __name__ == "__main__":
    EXPERIMENT.main()

"""Recurrent learners against their twins with no memory, for which chance is a half."""

from experiments.harness import Experiment, Variant

ENV, STEPS, FORGET = "hrl/Recall-v0", 20_000, {"agent.network.memory": None}

EXPERIMENT = Experiment(
    name="recall",
    title="Recalling a cue after 8 steps",
    metrics={"eval/success": "success"},
    target=0.9,
    variants=[
        Variant("drqn", "drqn", ENV, STEPS),
        Variant("ppo-recurrent", "ppo-recurrent", ENV, STEPS),
        Variant("dqn", "drqn", ENV, STEPS, {**FORGET, "agent.learner.batch_size": 128}, seeds=[1]),
        Variant("ppo", "ppo-recurrent", ENV, STEPS, FORGET, seeds=[1]),
    ],
    overrides={"eval.every": 1_000, "eval.episodes": 100, "eval.num_envs": 50},
)

if __name__ == "__main__":
    EXPERIMENT.main()

"""`mlsh` against flat PPO. Both train across tasks, then adapt to unseen ones for 100 episodes."""

import gymnasium
import numpy as np

import hrl
from experiments.harness import Experiment, Row, Variant

ENV, EPISODES = "hrl/MovementBandits-v0", 50
FLAT = {
    "num_envs": 20,
    "agent.phases": {"type": "task-family", "restart": False, "warmup": 0, "joint": 1000},
    "agent.learner.rollout": 500,
    "agent.learner.lr": 0.001,
    "agent.learner.entropy": 0.05,
    "checkpoint.every": 0,
}


def destinations(variant: str, run: hrl.Result) -> Row:
    """The share of episodes that each sub-policy ends on each target."""
    if variant != "mlsh":
        return {}
    env, policy, shares = gymnasium.make(ENV), hrl.load_policy(run.path), np.zeros((2, 2))
    for option, episode in np.ndindex(2, EPISODES):
        (seen, _), over = env.reset(seed=episode), False
        policy.reset(option)
        while not over:
            seen, _, _, over, _ = env.step(policy(seen))
        shares[option] += np.linalg.norm(seen[2:].reshape(2, 2) - seen[:2], axis=1) <= 0.25
    return {f"option {i} on {'AB'[j]}": x / EPISODES for (i, j), x in np.ndenumerate(shares)}


EXPERIMENT = Experiment(
    name="bandits",
    title="Movement bandits, after 100 episodes on an unseen task",
    metrics={"eval/return": "share of the best return"},
    target=0.8,
    variants=[
        Variant("mlsh", "mlsh", ENV, 700_000, stop_at_target=False),
        Variant("ppo", "ppo", ENV, 700_000, FLAT, seeds=[1], stop_at_target=False),
    ],
    overrides={"eval.every": 50_000, "eval.episodes": 50, "eval.env_kwargs.share_of_best": True},
    details=destinations,
)

if __name__ == "__main__":
    EXPERIMENT.main()

"""The same work, written for each library. Every file has `Work(case, workers)`."""

from dataclasses import dataclass

import gymnasium

from hrl.envs.make import import_robotics

ENVS, CAPACITY, START = 8, 1_000_000, 400
"""Learning starts after `START` steps, when every Fetch env has finished an episode."""
ROLLOUT, EPOCHS = 1024, 10


@dataclass(frozen=True)
class Case:
    method: str
    env: str
    hidden: tuple[int, ...]
    batch_size: int
    updates_per_step: float
    steps: int
    """In one timed turn."""

    def make_env(self) -> gymnasium.Env:
        import_robotics()
        return gymnasium.make(self.env, disable_env_checker=True)


CASES = {
    "ddpg-her": Case("ddpg", "FetchPush-v4", (64, 64), 256, 1, 400),
    "sac-her": Case("sac", "FetchPush-v4", (256, 256, 256), 256, 1, 96),
    "ppo": Case("ppo", "CartPole-v1", (64, 64), 256, 0, 6 * ROLLOUT),
    "dqn": Case("dqn", "CartPole-v1", (64, 64), 128, 0.25, 2400),
}

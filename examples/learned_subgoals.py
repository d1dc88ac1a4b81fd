"""A learned subgoal space, for a task whose observations do not show coordinates.

An encoder learns to put consecutive observations at most 1 apart and all others far apart, so
distances come to count steps (as in arXiv 2304.01203). The planner and the level below it both
use that space.

    hrl train examples/learned_subgoals.yaml
"""

import gymnasium
import numpy as np
import torch

import hrl


@hrl.register("step-space")
class StepSpace(hrl.GoalSpace, hrl.Learner):
    """An embedding in which one env step is about one unit long."""

    class Config(hrl.ModuleConfig):
        size: int = 4
        """Entries in a point."""
        far: float = 8.0
        """Unrelated observations are pushed apart up to this distance."""
        lr: float = 3e-3
        """Adam's learning rate."""

    request = hrl.Request(batch_size=256, updates_per_step=0.2, start=200, raw=True)
    radius = 1.0
    pure = True  # it only computes with tensors, so its updates may be compiled

    def setup(self):
        self.encoder = hrl.MLP(self.layout.size, [64], self.config.size).to(self.device)

    def embed(self, goals):
        return self.encoder(torch.as_tensor(goals, dtype=torch.float32, device=self.device))

    @hrl.loss(trains="encoder")
    def encoder_loss(self, batch):
        here = self.embed(batch.raw.observation.achieved_goal)
        after = self.embed(batch.raw.next_observation.achieved_goal)
        step, apart = (here - after).norm(dim=1), (here - after.roll(1, 0)).norm(dim=1)
        too_long, too_near = (step - 1).relu(), (self.config.far - apart).relu()
        return too_long.square().mean() + 0.02 * too_near.square().mean()


class Scrambled(gymnasium.Env):
    """A point in a square room. It is seen as ten mixtures of its position with loud noise."""

    action_space = gymnasium.spaces.Box(-1, 1, (2,))
    observation_space = gymnasium.spaces.Dict(
        dict.fromkeys(["achieved_goal", "desired_goal"], gymnasium.spaces.Box(-50, 50, (10,)))
    )
    mixing = np.linalg.qr(np.random.default_rng(0).normal(size=(10, 10)))[0]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-1, 1, (2, 2))
        self.seen_goal, self.steps = self.scramble(self.goal), 0
        return self.observe(), {}

    def step(self, action):
        self.position, self.steps = (self.position + 0.15 * action).clip(-1, 1), self.steps + 1
        there = bool(np.linalg.norm(self.position - self.goal) < 0.2)
        return self.observe(), there - 1.0, False, self.steps == 30, {"success": there}

    def observe(self):
        return {"achieved_goal": self.scramble(self.position), "desired_goal": self.seen_goal}

    def scramble(self, position):
        return np.float32(self.mixing @ np.append(position, self.np_random.normal(size=8)))

"""A quasimetric critic: a metric residual network (arXiv 2208.08133).

Where every step costs 1, minus the best value is a distance to the goal, though not a symmetric
one. This critic can be nothing else, so it learns from far fewer steps than an MLP.

    hrl train examples/quasimetric.yaml
"""

import gymnasium
import numpy as np
import torch

import hrl


@hrl.register("quasimetric")
class Quasimetric(hrl.Network):
    """Q(s, g, a) = -d(f(s, g, a), h(s, g)), where d has a symmetric and an asymmetric part."""

    class Config(hrl.ModuleConfig):
        hidden: tuple[int, ...] = (64, 64)
        """The widths of both encoders' hidden layers."""
        size: int = 16
        """Entries in each of the two parts."""

    def setup(self):
        seen, hidden, size = (
            self.sizes.state + self.sizes.goal,
            self.config.hidden,
            self.config.size,
        )
        self.start = hrl.MLP(seen + self.sizes.action, hidden, 2 * size)
        self.end = hrl.MLP(seen, hidden, 2 * size)

    def forward(self, state, goal, action):
        gap = self.start(torch.cat([state, goal, action], 1)) - self.end(
            torch.cat([state, goal], 1)
        )
        both_ways, one_way = gap.chunk(2, 1)
        return -(both_ways.square().mean(1) + one_way.relu().amax(1))


class Reach(gymnasium.Env):
    """A point must come near a goal in many dimensions, which chance next to never does."""

    def __init__(self, size=6):
        place = gymnasium.spaces.Box(-1, 1, (size,), np.float64)
        self.action_space = place
        self.observation_space = gymnasium.spaces.Dict(achieved_goal=place, desired_goal=place)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-1, 1, (2, *self.action_space.shape))
        self.steps = 0
        return {"achieved_goal": self.position, "desired_goal": self.goal}, {}

    def step(self, action):
        self.position, self.steps = (self.position + 0.2 * action).clip(-1, 1), self.steps + 1
        reward = self.compute_reward(self.position, self.goal, {})
        seen = {"achieved_goal": self.position, "desired_goal": self.goal}
        return seen, reward, False, self.steps == 20, {"success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.3) - 1.0

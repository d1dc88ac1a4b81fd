"""A quasimetric critic: a metric residual network (arXiv 2208.08133).

Where every step costs 1, minus the best value is a distance to the goal, though not a symmetric
one. This critic can be nothing else, which speeds up learning where an object must be moved.
The built-in `metric-residual` is the same idea.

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

    pure = True  # it only computes with tensors, so its updates may be compiled

    def setup(self):
        sizes, layers = self.sizes, (self.config.hidden, 2 * self.config.size)
        self.start = hrl.MLP(sizes.inputs + sizes.action, *layers, layer_norm=True)
        self.end = hrl.MLP(sizes.inputs, *layers, layer_norm=True)

    def forward(self, inputs, action):
        gap = self.start(torch.cat([inputs, action], 1)) - self.end(inputs)
        both_ways, one_way = gap.chunk(2, 1)
        return -(both_ways.square().mean(1) + one_way.relu().amax(1))


class Puck(gymnasium.Env):
    """A round hand must get behind a puck and push it to a goal."""

    action_space = place = gymnasium.spaces.Box(-1, 1, (2,), np.float64)
    offset = gymnasium.spaces.Box(-2, 2, (2,), np.float64)
    observation_space = gymnasium.spaces.Dict(
        observation=offset, achieved_goal=place, desired_goal=place
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.puck, self.goal = self.np_random.uniform(-0.6, 0.6, (3, 2))
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.hand, self.steps = (self.hand + 0.15 * action).clip(-1, 1), self.steps + 1
        away = self.puck - self.hand
        self.puck = (self.hand + away * max(0.3 / (np.linalg.norm(away) + 1e-9), 1)).clip(-1, 1)
        reward = self.compute_reward(self.puck, self.goal, {})
        return self.observe(), reward, False, self.steps == 40, {"success": reward == 0}

    def observe(self):
        goals = {"achieved_goal": self.puck, "desired_goal": self.goal}
        return {"observation": self.puck - self.hand, **goals}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.15) - 1.0

"""A flow policy: cloning by flow matching (arXiv 2210.02747), for data with several ways.

A network learns the velocity that carries Gaussian noise to the data's actions. Where the data
passes an obstacle on the left or on the right, plain cloning takes the mean, and hits it.

    cd examples
    hrl data collect flow_policy.py:either_way --env flow_policy.py:Pillar --out pillar.h5
    hrl train flow_policy.yaml dataset=pillar.h5
"""

import gymnasium
import numpy as np
import torch

import hrl


@hrl.register("flow-policy")
class FlowPolicy(hrl.Learner, hrl.Policy):
    """Acts by following a learned velocity v(s, x, t) from noise at t = 0 to an action at t = 1."""

    class Config(hrl.ModuleConfig):
        actor: hrl.NetworkSlot = None
        """A network in place of the velocity's MLP."""
        hidden: tuple[int, ...] = (64, 64)
        """The widths of its hidden layers."""
        lr: float | hrl.Schedule = 1e-3
        """Adam's learning rate."""
        steps: int = 8
        """Euler steps from noise to action."""

    request = hrl.Request(batch_size=256, needs_dataset=True)
    pure = True  # it only computes with tensors, so its updates may be compiled

    def setup(self):
        size = self.spec.actions.size
        self.velocity = hrl.build_network(self, "actor", size, action=size, time=1)
        self.usual_noise = torch.full((1, size), 0.5, device=self.device)

    def act(self, moment, carry):
        """Outside training it always starts from the same noise, so that acting repeats."""
        inputs, steps = moment.inputs, self.config.steps
        x = self.usual_noise.expand(inputs.shape[0], -1)
        if moment.rng is not None:
            x = inputs.new_tensor(moment.rng.normal(size=x.shape))
        for step in range(steps):
            x = x + self.velocity(inputs, x, torch.full_like(x[:, :1], step / steps)) / steps
        return hrl.Decision(x.cpu().numpy())

    @hrl.loss(trains="velocity")
    def actor_loss(self, batch):
        draw = {"generator": self.generator, "device": self.device}
        noise, time = (
            torch.randn(batch.action.shape, **draw),
            torch.rand(len(batch.action), 1, **draw),
        )
        between = noise.lerp(batch.action, time)
        return (self.velocity(batch.inputs, between, time) - (batch.action - noise)).square().mean()


class Pillar(gymnasium.Env):
    """A point moves up by itself and steers sideways. It must pass three pillars in the middle."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,))
    observation_space = gymnasium.spaces.Box(-9, 9, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.y = self.np_random.normal(0, 0.05), 0
        return np.array([self.x, self.y]), {}

    def step(self, action):
        self.x, self.y = self.x + float(action[0]), self.y + 1
        crashed, through = self.y % 2 == 1 and not 0.5 < abs(self.x) < 1.1, self.y == 6
        return (
            np.array([self.x, self.y]),
            float(through),
            crashed or through,
            False,
            {"success": through},
        )


def either_way(observation, info):
    """Swerves to a side that the observation does not give away, and then back."""
    x, y = observation
    side = 1 if int(abs(x) * 1e9) % 2 else -1
    return np.array([(0.8 * side if y % 2 == 0 else 0.1 * np.sin(x * 1e6)) - x])

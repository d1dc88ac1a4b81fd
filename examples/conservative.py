"""Conservative Q-learning (Kumar et al. 2020, arXiv 2006.04779), as a term of a critic's loss.

In a careful driver's data, faster always pays more, so a plain critic learns that fastest is best.
The term lowers the values of actions that the data lacks. Unlike in the paper, those are drawn
uniformly only, and none from the actor.

    cd examples
    hrl data collect conservative.py:careful --env conservative.py:Rails --noise 0.1 --out rails.h5
    hrl train conservative.yaml dataset=rails.h5
"""

import gymnasium
import numpy as np
import torch

import hrl


@hrl.register("conservative")
class Conservative(hrl.LossTerm):
    """Lowers a soft maximum of each critic over actions, and raises its value of the data's."""

    class Config(hrl.ModuleConfig):
        weight: float = 1.0
        """The term's weight beside the TD error."""
        samples: int = 8
        """How many actions are drawn for each row."""

    joins = "critic"
    pure = True  # it only computes with tensors, so its updates may be compiled

    def setup(self):
        self.learner = self.need(hrl.Learner)
        if not hasattr(self.learner, "critics"):
            raise self.refuse("needs critics of continuous actions, as in td3 or sac.")

    def loss(self, action, batch):
        shape = (self.config.samples, *batch.action.shape)
        drawn = 2 * torch.rand(shape, generator=self.generator, device=self.device) - 1
        others = self.learner.critics(batch.inputs, drawn)  # [critics, samples, rows]
        taken = batch.outputs["value"]  # [critics, rows]
        soft_maximum = torch.cat([others, taken[:, None]], 1).logsumexp(1)
        return self.config.weight * (soft_maximum - taken).mean()


def limit(position):
    """The speed above which the cart derails."""
    return 0.6 + 0.2 * np.sin(position)


class Rails(gymnasium.Env):
    """A cart is paid for its speed, and must travel 5 in 20 steps without derailing."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start = self.position = self.np_random.uniform(0, 2 * np.pi)
        self.steps = 0
        return self.seen(), {}

    def seen(self):
        return np.float32([np.sin(self.position), np.cos(self.position)])

    def step(self, action):
        speed = float(action[0])
        derailed = bool(speed > limit(self.position))
        self.position += speed
        self.steps += 1
        info = {"is_success": not derailed and self.position - self.start >= 5}
        return self.seen(), -1.0 if derailed else speed, derailed, self.steps == 20, info


def careful(observation, info):
    """Drives 0.25 below the limit."""
    return np.float32([0.35 + 0.2 * observation[0]])

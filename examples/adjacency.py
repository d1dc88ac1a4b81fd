"""An adjacency constraint on subgoals, as in HRAC (arXiv 2006.11485).

A network learns which places lie within one command of each other, and the upper actor pays for
subgoals beyond that, such as those behind a wall. Unlike in the paper, adjacent pairs are the two
ends of stored commands, and random pairs stand in for the others.

    hrl train examples/adjacency.yaml
"""

import gymnasium
import numpy as np

import hrl


@hrl.register("adjacency")
class Adjacency(hrl.LossTerm, hrl.Learner):
    """Learns an embedding in which adjacent places are within 1, and keeps subgoals within 1."""

    class Config(hrl.ModuleConfig):
        weight: float = 2.0
        """Of the term in the actor's loss."""
        lr: float = 3e-3
        """Adam's learning rate for the embedding."""

    request = hrl.Request(batch_size=128, updates_per_step=1, start=100, raw=True)
    reads_raw = True
    pure = True  # it only computes with tensors, so its updates may be compiled

    def setup(self):
        link = self.need(hrl.modules.Subgoal).config
        if link.bounds is None or not link.relative or link.bounds.low != -link.bounds.high:
            raise self.refuse("needs relative subgoals with `bounds`, such as {low: -1, high: 1}.")
        self.reach = link.bounds.high
        self.encoder = hrl.MLP(self.spec.goal.size, [64, 64], 8)

    def distance(self, here, there):
        return (self.encoder(here) - self.encoder(there)).norm(dim=-1)

    @hrl.loss(trains="encoder")
    def encoder_loss(self, batch):
        start, end = batch.raw.observation.achieved_goal, batch.raw.next_observation.achieved_goal
        near, far = self.distance(start, end), self.distance(start, end.roll(1, 0))
        return (near - 1).relu().mean() + 0.2 * (3 - far).relu().mean()

    def loss(self, action, batch):
        here = batch.raw.observation.achieved_goal
        too_far = (self.distance(here, here + self.reach * action) - 1).relu()
        return self.config.weight * too_far.mean()


class Hairpin(gymnasium.Env):
    """A room with a wall from the bottom to past its middle. The goal is on the other side."""

    action_space = place = gymnasium.spaces.Box(-1, 1, (2,), np.float64)
    observation_space = gymnasium.spaces.Dict(achieved_goal=place, desired_goal=place)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform([0.2, -1], [1, 0], (2, 2))
        (self.position if self.np_random.random() < 0.5 else self.goal)[0] *= -1
        self.steps = 0
        return {"achieved_goal": self.position, "desired_goal": self.goal}, {}

    def step(self, action):
        for axis in np.eye(2):  # one at a time, so that it slides along the wall
            moved = (self.position + 0.2 * axis * action).clip(-1, 1)
            if not (abs(moved[0]) < 0.15 and moved[1] < 0.3):
                self.position = moved
        self.steps += 1
        reward = self.compute_reward(self.position, self.goal, {})
        seen = {"achieved_goal": self.position, "desired_goal": self.goal}
        return seen, reward, False, self.steps == 36, {"success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.25) - 1.0

"""Action chunks: decide several actions at once, and play them open loop (arXiv 2304.13705).

A link makes the upper level's action a whole chunk, and a scripted policy below plays it. So any
learner for continuous actions learns chunks, with the rewards of a chunk summed.

    hrl train examples/action_chunks.yaml
"""

import gymnasium
import numpy as np
import torch

import hrl


@hrl.register("chunk")
class Chunk(hrl.Link):
    """The level's action is `period` actions of the env, one after another."""

    class Config(hrl.ModuleConfig):
        period: int = 4
        """Env steps in a chunk."""

    def setup(self):
        if self.spec.actions.discrete or self.config.period < 1:
            raise self.refuse("needs continuous actions, and a period of at least 1.")
        size = self.config.period * self.spec.actions.size
        self.actions = hrl.Actions(size=size)
        self.goal_layout = hrl.Layout(leaves=[hrl.Leaf(shape=[size])])

    def command(self, observation, action):
        return action

    def action(self, observation, command):
        return command

    def is_over(self, observation, command, age):
        return age >= self.config.period


@hrl.register("play-chunk")
class PlayChunk(hrl.Policy):
    """Takes the next action of the chunk, which is its goal."""

    def act(self, moment, carry):
        chunks = torch.as_tensor(moment.goal).unflatten(1, (-1, self.spec.actions.size))
        return hrl.Decision(chunks[torch.arange(chunks.shape[0]), moment.command_age])


class SlowCamera(gymnasium.Env):
    """A point must reach a target, but sees it only on every fourth step, and zeros in between."""

    observation_space = gymnasium.spaces.Box(-5, 5, (2,))
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        angle = self.np_random.uniform(0, 2 * np.pi)
        self.offset, self.steps = np.array([np.cos(angle), np.sin(angle)]), 0
        return self.observe(), {}

    def step(self, action):
        self.offset, self.steps = self.offset - 0.125 * action, self.steps + 1
        distance = float(np.linalg.norm(self.offset))
        return self.observe(), -distance, False, self.steps == 12, {"success": distance < 0.25}

    def observe(self):
        return (self.offset * (self.steps % 4 == 0)).astype(np.float32)

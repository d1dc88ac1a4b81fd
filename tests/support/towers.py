"""The Towers of Hanoi, in which whether a disc can move depends on where the others are."""

import gymnasium
import numpy as np
from gymnasium import spaces

DISCS, PEGS, SPACING, THICKNESS = 3, 3, 200, 20


def is_legal(pegs, disc, peg):
    """`pegs` has the peg of each disc, from the smallest up."""
    return pegs[disc] not in pegs[:disc] and peg not in pegs[: disc + 1]


class Towers(gymnasium.Env):
    """An action names a disc and a peg. A goal has each disc's x and, if asked, its height."""

    def __init__(self, tolerance=15, heights=True):
        self.tolerance, self.heights = tolerance, heights
        self.action_space = spaces.Discrete(DISCS * PEGS)
        world = spaces.Box(-1e4, 1e4, (DISCS * (1 + heights),))
        self.observation_space = spaces.Dict(
            observation=spaces.Box(0, 1, (1,)), achieved_goal=world, desired_goal=world
        )

    def places(self, pegs):
        rows = [[SPACING * x, THICKNESS * pegs[i + 1 :].count(x)] for i, x in enumerate(pegs)]
        return np.float32(rows)[:, : 1 + self.heights].ravel()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.pegs, self.goal), self.steps = (
            self.np_random.integers(PEGS, size=(2, DISCS)).tolist(),
            0,
        )
        return self.seen(), {}

    def step(self, action):
        disc, peg = divmod(int(action), PEGS)
        self.steps += 1
        if self.steps % 7 == 0 and is_legal(self.pegs, disc, peg):  # the discs rest between moves
            self.pegs[disc] = peg
        seen = self.seen()
        reward = self.compute_reward(seen["achieved_goal"], seen["desired_goal"], {})
        return seen, reward, False, self.steps >= 300, {"success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.abs(achieved_goal - desired_goal) < self.tolerance).all(-1) - 1.0

    def seen(self):
        return {
            "observation": np.float32([self.steps % 7 / 7]),
            "achieved_goal": self.places(self.pegs),
            "desired_goal": self.places(self.goal),
        }

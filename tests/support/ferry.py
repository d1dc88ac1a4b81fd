"""A world of objects unlike the arms': a ring of cells, discrete actions and units of 250."""

import gymnasium
import numpy as np
from gymnasium import spaces

CELLS, UNIT = 9, 250.0
LEFT, RIGHT, USE = range(3)
BELL, PLATE = 0, 8


class Ferry(gymnasium.Env):
    """A porter carries two crates along a line, and the second is stuck unless the first lies on
    the plate. Ringing the bell flips a lamp. A goal asks for both crates off the plate."""

    def __init__(self):
        self.action_space = spaces.Discrete(3)
        world = spaces.Box(-1e4, 1e4, (3,))
        self.observation_space = spaces.Dict(
            observation=spaces.Box(-1e4, 1e4, (2,)), achieved_goal=world, desired_goal=world
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        cells = self.np_random.permutation(np.arange(1, PLATE))
        self.crates, self.lamp, self.cell, self.held, self.steps = cells[:2], 0, cells[2], None, 0
        self.goal = np.append(UNIT * cells[3:5], 1).astype(np.float32)
        return self.seen(), {"env": self}

    def step(self, action):
        if action != USE:
            self.cell = np.clip(self.cell + 2 * action - 1, 0, CELLS - 1)
        elif self.held is not None:
            self.held = self.held if self.crates[0] == self.crates[1] else None
        elif self.cell == BELL:
            self.lamp ^= 1
        elif self.cell == self.crates[0] or (self.cell, self.crates[0]) == (self.crates[1], PLATE):
            self.held = int(self.cell != self.crates[0])
        if self.held is not None:
            self.crates[self.held] = self.cell
        self.steps, seen = self.steps + 1, self.seen()
        won = self.compute_reward(seen["achieved_goal"], self.goal, {}) == 0
        return seen, won - 1.0, bool(won), self.steps >= 150, {"success": bool(won), "env": self}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.abs(achieved_goal - desired_goal) < [100, 100, 0.5]).all(-1) - 1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return self.compute_reward(achieved_goal, desired_goal, info) == 0

    def seen(self):
        return {
            "observation": np.float32([UNIT * self.cell, self.held is not None]),
            "achieved_goal": np.float32([*(UNIT * self.crates), self.lamp]),
            "desired_goal": self.goal,
        }


def porter(seed=0):
    """A script that makes random changes which are possible, and ignores the goal."""
    rng, todo = np.random.default_rng(seed), []

    def walk(start, end):
        return [RIGHT if end > start else LEFT] * abs(end - start) + [USE]

    def act(observation, info):
        env = info["env"]
        if not todo or not env.steps:
            job = int(rng.integers(3 if env.crates[0] == PLATE else 2))
            todo[:] = walk(env.cell, BELL if job == 0 else env.crates[job - 1])
            if job:
                free = [
                    x for x in [*range(1, PLATE), *[PLATE] * 5 * (job == 1)] if x not in env.crates
                ]
                todo.extend(walk(env.crates[job - 1], rng.choice(free)))
        return todo.pop(0)

    return act

"""Small envs with masks, images, several choices or several agents."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from tests.support.envs import Point, box


class Strict(gymnasium.Wrapper):
    """Taxi, which raises at a forbidden action. The mask is in `info`, or in the observation."""

    def __init__(self, observed=False):
        super().__init__(gymnasium.make("Taxi-v4", max_episode_steps=15))
        self.observed = observed
        if observed:
            parts = {"place": self.observation_space, "action_mask": spaces.MultiBinary(6)}
            self.observation_space = spaces.Dict(parts)

    def reset(self, **settings):
        return self.show(*self.env.reset(**settings))

    def step(self, action):
        assert self.mask[action], "a forbidden action was taken"
        place, *rest, info = self.env.step(action)
        seen, info = self.show(place, info)
        return seen, *rest, info

    def show(self, place, info):
        self.mask = info["action_mask"]
        return ({"place": place, "action_mask": self.mask}, {}) if self.observed else (place, info)


class Switches(gymnasium.Env):
    """Pays for each choice that repeats the one shown."""

    def __init__(self, binary=False):
        several = spaces.MultiDiscrete([3, 2], start=[-1, 4])
        self.action_space = self.observation_space = spaces.MultiBinary(3) if binary else several

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.shown = self.observation_space.sample()
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.shown, float((action == self.shown).mean()), True, False, {}


class Flicker(gymnasium.Env):
    """Every pixel shows the step from 1, but the first, which shows the episode."""

    action_space = spaces.Discrete(2)

    def __init__(self, side=4, length=None):
        self.observation_space, self.fixed = spaces.Box(0, 255, (side, side), np.uint8), length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length = self.fixed or self.np_random.integers(1, 9)
        self.name, self.t = self.np_random.integers(256), 0
        return self.step(0)[0], {}

    def step(self, action):
        self.t += 1
        image = np.full(self.observation_space.shape, self.t % 256, np.uint8)
        image[0, 0] = self.name
        return image, 0.0, False, self.t > self.length, {}


class Painted(Point):
    """Its goals are colour images, and so is a part of its observation."""

    def __init__(self):
        super().__init__()
        image = spaces.Box(0, 255, (6, 6, 3), np.uint8)
        seen = spaces.Dict(camera=spaces.Box(0, 255, (2, 8, 8), np.uint8), speed=box(2))
        self.observation_space = spaces.Dict(
            observation=seen, achieved_goal=image, desired_goal=image
        )

    def observe(self):
        images = np.zeros((2, 6, 6, 3), np.uint8)
        for image, place in zip(images, (self.position, self.goal), strict=True):
            image[tuple(((place + 1) * 2.5).round().astype(int))] = 255
        seen = {"camera": np.full((2, 8, 8), self.t, np.uint8), "speed": self.position.copy()}
        return {"observation": seen, "achieved_goal": images[0], "desired_goal": images[1]}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.all(achieved_goal == desired_goal, axis=(-3, -2, -1)) - 1.0


class Relay(ParallelEnv):
    """Agent k sees (k, t) and earns k + 1 a step. 0 fails after two steps, 1 is cut after five,
    and 2 joins after three and is cut at the sixth."""

    metadata = {"name": "relay"}  # noqa: RUF012
    possible_agents = (0, 1, 2)

    def __init__(self, odd=False):
        self.odd = odd

    def observation_space(self, agent):
        return box(2)

    def action_space(self, agent):
        return spaces.Discrete(2 + self.odd * agent)

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, [0, 1]
        return {k: np.array([k, 0.0]) for k in self.agents}, {k: {} for k in self.agents}

    def step(self, actions):
        assert sorted(actions) == self.agents
        self.t += 1
        there = self.agents + [2] * (self.t == 3)
        failed = {k: k == 0 and self.t == 2 for k in there}
        cut = {k: k > 0 and self.t == 4 + k for k in there}
        self.agents = [k for k in there if not failed[k] and not cut[k]]
        seen = {k: np.array([k, self.t], float) for k in there}
        return seen, {k: k + 1.0 for k in there}, failed, cut, {k: {} for k in there}


class ImageGoals(gymnasium.Env):
    """Has the spaces of OGBench's visual arms, which are slow to draw with no GPU."""

    observation_space = gymnasium.spaces.Box(0, 255, (64, 64, 3), np.uint8)
    action_space = gymnasium.spaces.Box(-1, 1, (5,))
    metadata = {"goals": {"achieved_goal": ".", "desired_goal": "info.goal"}}  # noqa: RUF012

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw(), {"goal": self.draw()}

    def step(self, action):
        return self.draw(), 0.0, False, False, {}

    def draw(self):
        return self.np_random.integers(256, size=(64, 64, 3), dtype=np.uint8)

    def compute_reward(self, achieved_goal, desired_goal, info):
        same = achieved_goal == desired_goal.reshape(achieved_goal.shape)
        return same.all((-3, -2, -1)) * 1.0

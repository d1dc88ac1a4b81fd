"""Envs with one awkward trait each. They are in a file so that workers can import them."""

import sys

import gymnasium
import numpy as np
from gymnasium import spaces

from tests.support.envs import Point, box


class Paid(Point):
    """`step` pays `pay(self, reward, action, success)`."""

    def __init__(self, pay, **settings):
        super().__init__(**settings)
        self.pay = pay

    def step(self, action):
        seen, reward, *flags, info = super().step(action)
        return seen, self.pay(self, reward, action, info["is_success"]), *flags, info

    @property
    def gap(self):
        return np.linalg.norm(self.position - self.goal)


def with_bonus():
    return Paid(lambda env, reward, action, success: reward + 7 * success)


def with_shaping():
    return Paid(lambda env, reward, action, success: reward - env.gap)


class Curriculum(Point):
    """After 100 steps the goal is reached within 0.2, and before within 0.7."""

    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action)

    def compute_reward(self, achieved_goal, desired_goal, info):
        gap = np.linalg.norm(achieved_goal - desired_goal, axis=-1)
        return (gap <= (0.7 if self.steps <= 100 else 0.2)) - 1.0


class KeepsMomentum(Point):
    """Its reset forgets the velocity, so an episode depends on the one before."""

    velocity = 0.0

    def step(self, action):
        self.velocity = 0.5 * self.velocity + 0.5 * action
        return super().step(self.velocity)


class ReadsSuccess(Point):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.asarray(info["is_success"]) - 1.0


class Rescaled(gymnasium.ObservationWrapper):
    def __init__(self, env, change=lambda goal: goal * [2, 5] + 3):
        super().__init__(env)
        self.change = change

    def observation(self, seen):
        return seen | {key: self.change(seen[key]) for key in ("achieved_goal", "desired_goal")}


class Centred(gymnasium.ObservationWrapper):
    count = mean = 0

    def observation(self, seen):
        self.count += 1
        self.mean = self.mean + (seen - self.mean) / self.count
        return seen - self.mean


class OneArm(Point):
    arm = {}  # noqa: RUF012
    position = property(lambda self: self.arm["at"], lambda self, x: self.arm.update(at=x))


class OneConnection(Point):
    taken = False

    def __init__(self):
        assert not OneConnection.taken, "already connected"
        OneConnection.taken = True
        super().__init__()

    def close(self):
        OneConnection.taken = False


class Walk(gymnasium.Env):
    """Shows `origin + move * x`, where each step changes x by 1. The origin holds from `late`."""

    action_space = spaces.Discrete(2)

    def __init__(self, origin, move=1, dtype="float64", late=0):
        self.origin, self.move, self.late, self.steps = origin, move, late, 0
        self.observation_space = spaces.Box(0, 2**62, (1,), dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = int(self.np_random.integers(20, 30)), 0
        return self.observe(), {}

    def step(self, action):
        self.x, self.t, self.steps = self.x + 2 * action - 1, self.t + 1, self.steps + 1
        return self.observe(), 0.0, False, self.t >= 10, {}

    def observe(self):
        return np.array([self.origin * (self.steps >= self.late) + self.move * self.x])


class Board(gymnasium.Env):
    """Shows the ids 0 to 5, each times `shade`."""

    action_space = spaces.Discrete(2)

    def __init__(self, high, shade=1):
        self.observation_space = spaces.Box(0, high, (2, 3), np.uint8)
        self.board = shade * np.arange(6, dtype=np.uint8).reshape(2, 3)

    def reset(self, *, seed=None, options=None):
        return self.board, {}

    def step(self, action):
        return self.board, 0.0, False, True, {}


class Thrust(Point):
    def __init__(self):
        super().__init__()
        self.action_space = box(2, 0, np.inf)


class Labelled(Point):
    def __init__(self):
        super().__init__()
        self.observation_space["label"] = spaces.Text(5)

    def observe(self):
        return super().observe() | {"label": "red"}


class Breaks(Point):
    """After the 40th step of an episode, it goes wrong in some way."""

    def __init__(self, how):
        super().__init__(length=100)
        self.how = how

    def step(self, action):
        seen, reward, *flags, info = super().step(action)
        if self.t > 40:
            match self.how:
                case "shape":
                    seen["observation"] = np.zeros(3)
                case "key":
                    del seen["achieved_goal"]
                case "reward":
                    reward = None
                case "success":
                    info["is_success"] = np.nan
                case "exit":
                    sys.exit()
        return seen, reward, *flags, info


def vector_that_breaks(how, num_envs):
    return gymnasium.vector.SyncVectorEnv([lambda: Breaks(how)] * num_envs)

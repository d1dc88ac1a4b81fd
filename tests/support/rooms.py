"""Small envs whose inputs are named: text, and two cameras with goal pictures."""

from typing import ClassVar

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from tests.support.envs import Point

PLACES = {0: "go to the kitchen", 6: "go to the garden"}
CORRIDOR, CAMERAS = "tests.support.rooms:Corridor", "tests.support.rooms:TwoCameras"
PICTURE_GOALS = {"task.achieved_goal": "cameras", "task.desired_goal": "goal"}


class Corridor(gymnasium.Env):
    """Seven cells with a named place at each end. It starts in the middle."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict(cell=spaces.Discrete(7), order=spaces.Text(40))

    def __init__(self, tells=True, polite=False):
        self.tells, self.prefix = tells, "please " * polite

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.target, self.t = 3, 6 * int(self.np_random.integers(2)), 0
        return self.observe(), self.info()

    def step(self, action):
        self.cell, self.t = int(np.clip(self.cell + 2 * action - 1, 0, 6)), self.t + 1
        won = self.cell == self.target
        return self.observe(), float(won), won, self.t >= 12, self.info() | {"is_success": won}

    def observe(self):
        return {"cell": self.cell, "order": self.prefix + PLACES[self.target]}

    def info(self):
        return {"achieved_goal": PLACES.get(self.cell)} if self.tells else {}


def place_of(observation):
    return PLACES.get(int(observation["cell"]))


class TwoCameras(gymnasium.Env):
    """A point from above and from the side. The goal is the two pictures of it at the target."""

    metadata: ClassVar = {"render_modes": ["rgb_array"]}
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, render_mode=None):
        self.point, self.render_mode = Point(), render_mode
        picture = spaces.Box(0, 255, (8, 8, 3), np.uint8)
        cameras = spaces.Dict(side=picture, top=picture)
        self.observation_space = spaces.Dict(cameras=cameras, goal=cameras)

    def reset(self, *, seed=None, options=None):
        info = self.point.reset(seed=seed)[1]
        return self.observe(), info

    def step(self, action):
        results = self.point.step(action)[1:]
        return self.observe(), *results

    def observe(self):
        return {"cameras": pictures(self.point.position), "goal": pictures(self.point.goal)}

    def render(self):
        return pictures(self.point.position)["top"].repeat(10, 0).repeat(10, 1)


def pictures(place):
    x, y = np.exp(-np.square(np.linspace(-1, 1, 8) - np.asarray(place)[:, None]) * 8)
    views = {"side": np.outer(x, np.ones(8)), "top": np.outer(x, y)}
    return {key: (255 * np.stack([view] * 3, -1)).astype(np.uint8) for key, view in views.items()}


class Counted(torch.nn.Sequential):
    """A learning encoder that counts its copies, and the images in each of its passes."""

    built, passes = 0, ()

    def __init__(self, shape):
        super().__init__(torch.nn.Conv2d(shape[0], 2, 3))
        Counted.built += 1

    def forward(self, images):
        Counted.passes += (len(images),)
        return super().forward(images)


class Frozen(torch.nn.Linear):
    """A frozen encoder of 8x8 colour images, which notes each one that it gets."""

    seen: ClassVar = []

    def __init__(self):
        super().__init__(8 * 8 * 3, 5)

    def forward(self, images):
        Frozen.seen += [image.tobytes() for image in images]
        return super().forward(torch.as_tensor(images).flatten(1) / 255)

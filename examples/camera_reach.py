"""FetchReach seen only through two cameras. The goal is their pictures of the arm at the target.

No picture shows the target's marker. Success is the env's own: the gripper ends within 5 cm.
"""

import atexit
import os
import sys

if sys.platform == "linux":
    os.environ.setdefault("MUJOCO_GL", "egl")  # MuJoCo reads it on import

import gymnasium
import gymnasium_robotics
import mujoco
import numpy as np

gymnasium.register_envs(gymnasium_robotics)
AZIMUTHS = {"front": 180, "side": 90}
SIDE = 56
RENDERERS = {}
"""A renderer for each size of picture, which all copies of the env share."""


class CameraReach(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.fetch, self.render_mode = gymnasium.make("FetchReach-v4"), render_mode
        self.action_space, model = self.fetch.action_space, self.fetch.unwrapped.model
        model.geom_rgba[model.geom_bodyid == model.body("robot0:mocap").id] = 0  # its crosshairs
        picture = gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
        cameras = gymnasium.spaces.Dict(dict.fromkeys(AZIMUTHS, picture))
        self.observation_space = gymnasium.spaces.Dict(cameras=cameras, goal=cameras)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        seed = int(self.np_random.integers(2**31))
        state, _ = self.fetch.reset(seed=seed)
        for _ in range(12):  # pose the arm for the goal's pictures, and then start again
            state = self.fetch.step(towards(state["desired_goal"] - state["achieved_goal"]))[0]
        self.goal = self.pictures()
        state, _ = self.fetch.reset(seed=seed)
        return {"cameras": self.pictures(), "goal": self.goal}, self.info(state)

    def step(self, action):
        state, *results, info = self.fetch.step(action)
        return {"cameras": self.pictures(), "goal": self.goal}, *results, info | self.info(state)

    def info(self, state):
        return {"gripper": state["achieved_goal"] - self.fetch.unwrapped.initial_gripper_xpos}

    def render(self):
        return self.picture(180, 360)

    def pictures(self):
        return {name: self.picture(azimuth, SIDE) for name, azimuth in AZIMUTHS.items()}

    def picture(self, azimuth, side):
        inner, camera, options = self.fetch.unwrapped, mujoco.MjvCamera(), mujoco.MjvOption()
        if side not in RENDERERS:
            RENDERERS[side] = mujoco.Renderer(inner.model, side, side)
            atexit.register(RENDERERS[side].close)
        camera.lookat, camera.distance = inner.initial_gripper_xpos + np.array([0, 0, 0.07]), 0.65
        camera.azimuth, camera.elevation, options.sitegroup[:] = azimuth, -10, 0
        (renderer := RENDERERS[side]).update_scene(inner.data, camera, options)
        renderer.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
        return renderer.render()


def towards(offset):
    return np.append(np.clip(20 * offset, -1, 1), 0).astype(np.float32)


class Wander:
    """Heads for random places, and never looks at the goal."""

    def __init__(self):
        self.rng, self.place = np.random.default_rng(0), np.zeros(3)

    def __call__(self, observation, info):
        if np.linalg.norm(self.place - info["gripper"]) < 0.04 or self.rng.random() < 0.1:
            self.place = self.rng.uniform(-0.18, 0.18, 3)
        return towards(self.place - info["gripper"])


wander = Wander()

"""Small envs whose right answers can be worked out by hand."""

import contextlib
import ctypes
import os
import signal
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


def box(size, low=-np.inf, high=np.inf):
    return spaces.Box(low, high, (size,), np.float64)


class Point(gymnasium.Env):
    """A point that moves up to 0.2 a step towards a goal, in any convention of pay and units."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 12}  # noqa: RUF012

    def __init__(
        self, miss=-1.0, hit=0.0, ends=False, unit=1.0, length=20, dense=False, render_mode=None
    ):
        self.miss, self.hit, self.ends, self.unit = miss, hit, ends, unit
        self.length, self.dense, self.render_mode = length, dense, render_mode
        self.observation_space = spaces.Dict(
            observation=box(2), achieved_goal=box(2), desired_goal=box(2)
        )
        self.action_space = box(2, -1, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-1, 1, (2, 2))
        self.position = np.array((options or {}).get("start", self.position), float)
        self.goal = np.array((options or {}).get("goal", self.goal), float)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.position = np.clip(self.position + 0.2 * np.asarray(action), -1, 1)
        self.t += 1
        seen, success = self.observe(), np.linalg.norm(self.position - self.goal) <= 0.2
        info = {"is_success": success, **self.extra_info()}
        reward = float(self.compute_reward(seen["achieved_goal"], seen["desired_goal"], info))
        return seen, reward, self.ends and success, self.t >= self.length, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        gap = np.linalg.norm(achieved_goal - desired_goal, axis=-1) / self.unit
        return -gap if self.dense else np.where(gap <= 0.2, self.hit, self.miss)

    def extra_info(self):
        return {}

    def observe(self):
        position, goal = self.position * self.unit, self.goal * self.unit
        return {"observation": position.copy(), "achieved_goal": position, "desired_goal": goal}

    def render(self):
        return np.full((67, 101, 3), 90, np.uint8)


class Line(gymnasium.Env):
    """No goals, no success, and unequal action bounds."""

    observation_space = box(2)
    action_space = spaces.Box(np.array([0, -1], np.float32), np.array([10, 3], np.float32))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(-1, 1, 2), 0
        return self.x.copy(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.x, self.t = self.x + 0.05 * (action - [5, 1]), self.t + 1
        return self.x.copy(), -float(np.abs(self.x).sum()), False, self.t >= 20, {}


class Counting(gymnasium.Env):
    """Shows its seed and its step, in the one array that it always returns."""

    observation_space = box(2)
    action_space = spaces.Discrete(2)

    def __init__(self, length=None):
        self.fixed, self.seen = length, np.zeros(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length = self.fixed or int(self.np_random.integers(1, 12))
        self.seen[:] = self.np_random.integers(2**20), 0
        return self.seen, {}

    def step(self, action):
        self.seen[1] += 1
        return self.seen, 1.0, False, self.seen[1] >= self.length, {}


class Unrepeatable(Point):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int.from_bytes(os.urandom(4)), options=options)


class RenderRaises(Point):
    def render(self):
        raise RuntimeError("no graphics today")


class RenderAborts(Point):
    def render(self):
        os._exit(134)


class Chatty(Point):
    def reset(self, *, seed=None, options=None):
        print("resetting")
        ctypes.CDLL(None).puts(b"from C")  # which waits in C's buffer
        return super().reset(seed=seed, options=options)


class Faulty(Counting):
    """On its third step it fails in some way: once, or with `always` every time."""

    def __init__(self, how, always=False):
        super().__init__(length=5)
        self.how, self.always = how, always

    def step(self, action):
        in_worker = "hrl.envs.backends" in " ".join(sys.orig_argv)
        if in_worker and self.seen[1] == 2 and (self.always or not Path("faulted").exists()):
            Path("faulted").write_text(str(os.getpid()))
            if self.how == "die":
                os._exit(9)
            if self.how == "hang":
                time.sleep(600)
            raise RuntimeError("the robot fell over")
        return super().step(action)


class Uneven(Counting):
    """The first to take a step does not end it until there is a file `go`."""

    def step(self, action):
        if "hrl.envs.backends" in " ".join(sys.orig_argv):
            with contextlib.suppress(FileExistsError):
                Path("slow").touch(exist_ok=False)
                while not Path("go").exists():
                    time.sleep(0.01)
        return super().step(action)


class Held(Point):
    """Holds its run at a known point, so that a test's signal cannot come early or late.

    Once a file matches the pattern in `HOLD_AT`, it makes the file `held` and waits for SIGTERM.
    """

    def step(self, action):
        pattern = os.environ.get("HOLD_AT")
        if pattern and not Path("held").exists() and any(Path().glob(pattern)):
            heard = []
            handler = signal.signal(signal.SIGTERM, lambda *given: heard.append(given))
            Path("held").touch()
            while not heard:
                time.sleep(0.01)
            signal.signal(signal.SIGTERM, handler)
            handler(*heard[0])
        return super().step(action)

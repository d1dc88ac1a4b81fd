"""Quick goal tasks that differ in kind, with ids such as `suite/Table-v0`."""

import abc
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from hrl.core.spaces import Array


class GoalTask(gymnasium.Env[Any, Any], abc.ABC):
    """By default the state is the achieved goal, and the reward is -1 except at the goal."""

    steps = 50
    radius: float
    actions = spaces.Box(-1, 1, (2,), np.float32)
    ends_at_goal = False
    failure_reward = 0.0
    """What a failure adds to its step's reward. `compute_reward` does not know of it."""

    def __init__(self) -> None:
        self.action_space = spaces.Box(self.actions.low, self.actions.high)
        self.observation_space = spaces.Dict(
            {
                name: spaces.Box(-np.inf, np.inf, x.shape, float)
                for name, x in self.reset()[0].items()
            }
        )

    @abc.abstractmethod
    def begin(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """A first state, and a goal."""

    @abc.abstractmethod
    def move(self, action: Array) -> Array:
        """The next state."""

    def achieved(self) -> Array:
        return self.state

    def failed(self) -> bool:
        return False

    def reached(self, achieved: Array, goal: Array) -> Array:
        return distance(achieved, goal) <= self.radius

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return self.reached(achieved_goal, desired_goal) - 1.0

    def observe(self) -> dict[str, Array]:
        seen = {"observation": self.state, "achieved_goal": self.achieved()}
        return {name: x.copy() for name, x in {**seen, "desired_goal": self.goal}.items()}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self.goal = self.begin(self.np_random)
        return self.observe(), {}

    def step(self, action: Array) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.state = self.move(np.clip(action, self.actions.low, self.actions.high).astype(float))
        seen, failed = self.observe(), self.failed()
        pair = seen["achieved_goal"], self.goal
        there = bool(self.reached(*pair))
        reward = float(self.compute_reward(*pair, {})) + failed * self.failure_reward
        return seen, reward, failed or (there and self.ends_at_goal), False, {"is_success": there}


def distance(a: Array, b: Array) -> Array:
    return np.sqrt(np.square(a - b).sum(-1))


class Table(GoalTask):
    """An open table in millimetres, far from the origin. A step moves up to 60 mm on each axis."""

    radius, actions = 15.0, spaces.Box(-60, 60, (2,), np.float32)
    low, high = np.array([2000.0, -400.0]), np.array([3200.0, 400.0])

    def begin(self, rng: np.random.Generator) -> tuple[Array, Array]:
        return rng.uniform(self.low, self.high), rng.uniform(self.low, self.high)

    def move(self, action: Array) -> Array:
        return (self.state + action).clip(self.low, self.high)


class Puck(GoalTask):
    """A puck on ice, pushed by a force, to stop on a mark. The reward is minus the distance."""

    steps, radius = 60, 0.01

    def begin(self, rng: np.random.Generator) -> tuple[Array, Array]:
        return np.append(rng.uniform(-0.1, 0.1, 2), [0, 0]), rng.uniform(-0.1, 0.1, 2)

    def move(self, action: Array) -> Array:
        velocity = 0.95 * self.state[2:] + 0.002 * action
        place = self.state[:2] + velocity
        return np.append(place.clip(-0.15, 0.15), velocity * (abs(place) < 0.15))

    def achieved(self) -> Array:
        return self.state[:2]

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return -distance(achieved_goal, desired_goal)


class Pits(GoalTask):
    """A field with four pits. A fall ends the episode, and so ends its -1s, as the goal does."""

    radius, ends_at_goal = 0.4, True
    pits, pit_radius = np.array([[-2.0, -2.0], [-2.0, 2.0], [2.0, -2.0], [2.0, 2.0]]), 1.1

    def begin(self, rng: np.random.Generator) -> tuple[Array, Array]:
        while True:
            pair = rng.uniform(-5, 5, (2, 2))
            if distance(pair[:, None], self.pits).min() > self.pit_radius + self.radius:
                return pair[0], pair[1]

    def move(self, action: Array) -> Array:
        return (self.state + 0.5 * action).clip(-5, 5)

    def failed(self) -> bool:
        return bool(distance(self.state, self.pits).min() < self.pit_radius)


class Dials(GoalTask):
    """Two dials to set, for 0/1. The goal's four other entries are large, and do not count."""

    radius = 0.08

    def begin(self, rng: np.random.Generator) -> tuple[Array, Array]:
        start, goal = np.hstack([rng.uniform(-1, 1, (2, 2)), rng.normal(0, 5, (2, 4))])
        return start, goal

    def move(self, action: Array) -> Array:
        drifted = 0.98 * self.state[2:] + self.np_random.normal(size=4)
        return np.append((self.state[:2] + 0.1 * action).clip(-1, 1), drifted)

    def reached(self, achieved: Array, goal: Array) -> Array:
        return super().reached(achieved[..., :2], goal[..., :2])

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return 1.0 * self.reached(achieved_goal, desired_goal)


class Arm(GoalTask):
    """A flat arm of eight joints, each turned by up to 0.05 rad. The reward is 10 at the goal."""

    radius, ends_at_goal, actions = 0.06, True, spaces.Box(-0.05, 0.05, (8,), np.float32)

    def begin(self, rng: np.random.Generator) -> tuple[Array, Array]:
        return rng.uniform(-0.1, 0.1, 8), self.tip(rng.uniform(-0.7, 0.7, 8))

    def move(self, action: Array) -> Array:
        return (self.state + action).clip(-1, 1)

    def achieved(self) -> Array:
        return self.tip(self.state)

    @staticmethod
    def tip(joints: Array) -> Array:
        angles = joints.cumsum()
        return np.array([np.cos(angles).mean(), np.sin(angles).mean()])

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return 10.0 * self.reached(achieved_goal, desired_goal)


class Parking(GoalTask):
    """A car that steers, in a walled lot with two rows of bays, after highway-env's parking task.

    A goal is x and y over 100 m, the velocity over 5 m/s, and the heading's cosine and sine. The
    reward is minus the root of their weighted error. Hitting the wall costs 5 and ends the episode.
    """

    steps, ends_at_goal, failure_reward = 100, True, -5.0
    weights = np.array([1, 0.3, 0, 0, 0.02, 0.02])

    def begin(self, rng: np.random.Generator) -> tuple[Array, Array]:
        x, side = 4 * rng.integers(-7, 7) + 2, rng.choice([-1, 1])
        goal = np.array([x / 100, 0.14 * side, 0, 0, 0, side])
        return np.array([0, 0, 0, rng.uniform(-np.pi, np.pi)]), goal

    def move(self, action: Array) -> Array:
        """A bicycle 5 m long, for 0.2 s, with up to 5 m/s^2 and 45 degrees of steering."""
        x, y, speed, heading = self.state
        slip = np.arctan(np.tan(action[1] * np.pi / 4) / 2)
        speed += action[0]
        travel, course = 0.2 * (speed - action[0] / 2), heading + slip
        turn = travel * np.sin(slip) / 2.5
        x, y = x + travel * np.cos(course), y + travel * np.sin(course)
        return np.array([x, y, speed, heading + turn])

    def achieved(self) -> Array:
        x, y, speed, heading = self.state
        cos, sin = np.cos(heading), np.sin(heading)
        return np.array([x / 100, y / 100, speed * cos / 5, speed * sin / 5, cos, sin])

    def observe(self) -> dict[str, Array]:
        return super().observe() | {"observation": self.achieved()}

    def failed(self) -> bool:
        return bool(abs(self.state[0]) > 33 or abs(self.state[1]) > 19)

    def reached(self, achieved: Array, goal: Array) -> Array:
        return self.compute_reward(achieved, goal, {}) > -0.12

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return -np.sqrt(abs(achieved_goal - desired_goal) @ self.weights)


class Walled(GoalTask):
    """A point in a box from 0 to `size`, with walls of no thickness. A move into a wall fails."""

    size: Array
    walls: tuple[tuple[int, float, float, float], ...]
    """For each, the axis that it blocks, where on that axis, and from where to where it runs."""
    speed: float

    def move(self, action: Array) -> Array:
        start = self.state
        end = (start + self.speed * action).clip(0, self.size)
        for axis, at, low, high in self.walls:
            if (start[axis] < at) != (end[axis] < at):
                share = (at - start[axis]) / (end[axis] - start[axis])
                if low <= (start + share * (end - start))[1 - axis] <= high:
                    return start
        return end


class Corridor(Walled):
    """A corridor that folds back three times. The goal is 3 away, and some 40 steps."""

    steps, radius, speed, size = 80, 0.3, 0.5, np.array([6.0, 4.0])
    walls = ((1, 1, 0, 5), (1, 2, 1, 6), (1, 3, 0, 5))

    def begin(self, rng: np.random.Generator) -> tuple[Array, Array]:
        start, goal = np.array([[0.5, 0.5], [0.5, 3.5]]) + rng.uniform(-0.2, 0.2, (2, 2))
        return start, goal


class Rooms(Walled):
    """Three rooms in centimetres, with doors far apart. The goal is in another room."""

    steps, radius, speed, size, ends_at_goal = 100, 30.0, 25.0, np.array([900.0, 500.0]), True
    walls = ((0, 300, 0, 380), (0, 600, 120, 500))

    def begin(self, rng: np.random.Generator) -> tuple[Array, Array]:
        start, goal = rng.uniform([40, 40], [260, 460], (2, 2))
        rooms = 300 * rng.permutation(3)
        return start + np.array([rooms[0], 0]), goal + np.array([rooms[1], 0])

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return 1.0 * self.reached(achieved_goal, desired_goal)


TASKS = (Table, Puck, Pits, Dials, Arm, Parking, Corridor, Rooms)
IDS = {task.__name__: f"suite/{task.__name__}-v0" for task in TASKS}
for task in TASKS:
    gymnasium.register(IDS[task.__name__], task, max_episode_steps=task.steps)

"""What a body with legs needs: to see from where it stands, and to know a fall.

Both read the torso's orientation from the observation: the first four entries in a row that make a
unit quaternion (w, x, y, z). MuJoCo's free bodies report it so.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pydantic
from numpy.lib.stride_tricks import sliding_window_view

from hrl.core.batch import Batch
from hrl.core.config import ModuleConfig
from hrl.core.errors import InputError
from hrl.core.registry import register
from hrl.core.spaces import Array
from hrl.ops.moments import Moments
from hrl.roles import Normalizer, Observer, Task
from hrl.roles.inputs import Features

LEAST_UPRIGHT = 0.4
"""The cosine of the greatest tilt that is no fall: about 66 degrees."""
STUDIED = 4000
"""The meaning of the entries is settled after this many steps."""
NO_BODY = (
    "finds no orientation in the observation: four entries in a row that make a unit quaternion. "
    "For an agent with no torso, use the preset `planner`."
)


def flipped(step: Any) -> Array:
    """For `task.failure`: whether the torso has tipped over after an `hrl.Step`."""
    before, after = (
        np.asarray(x["observation"] if isinstance(x, Mapping) else x)
        for x in (step.observation, step.next_observation)
    )
    if not (found := _are_quaternions(after)).any(-1).all():
        raise InputError(f"flipped {NO_BODY}")
    first = (found * (1 + _are_quaternions(before))).argmax(-1)  # twice is no accident
    turn = _rotations(np.take_along_axis(after, first[..., None] + np.arange(4), -1))
    return turn[..., 2, 2] < LEAST_UPRIGHT


@register("body-frame")
class BodyFrame(Normalizer, Observer):
    """Shows velocity and subgoal in the torso's own frame, so that one gait serves every heading.

    It learns from its first steps which entries are the orientation, and which the velocity: those
    that follow the moves of the achieved goal. Entries that are mostly 0, such as contact forces,
    are left out, and the rest are standardised. Goals must be places in a plane.
    """

    class Config(ModuleConfig):
        sight: pydantic.PositiveFloat = 8.0
        """In the radii of its level's goals: beyond this, only a goal's direction is shown."""
        clip: pydantic.PositiveFloat = 5.0
        """The most deviations from the mean that the networks see."""

    config: Config

    def setup(self) -> None:
        self.features: Features = self.need(Features)
        self.task: Task = self.need(Task)
        if (size := self.features.numbers - 2) < 4:
            raise self.refuse(NO_BODY)
        if self.spec.goal.size != 2 or self.features.entries_of("achieved", "goal").any():
            raise self.refuse(
                "needs goals of two numbers, x and y, and `goal_inputs: [difference]` at its level."
            )
        self.is_unit = np.ones(size - 3, bool)
        """For each entry: whether it and the next three have always made a unit quaternion."""
        self.products, self.squares = np.zeros((size, 2)), np.zeros(size)
        """Sums over steps, of each entry times the move along x and y, and times itself."""
        self.zeros, self.steps = np.zeros(size, int), 0
        self.orientation = self.velocity = 0
        """Where each begins among the entries."""
        self.moments, self.radius = Moments(size), 1.0

    def observe(self, batch: Batch) -> None:
        state = self.spec.state.without_images.encode(batch.next_observation.state)
        if self.steps < STUDIED:
            self._study(
                state, batch.next_observation.achieved_goal - batch.observation.achieved_goal
            )
        self.moments.add(self._turned(state)[0])
        self.radius = self.task.radius or self.radius

    def normalize(self, features: Array) -> Array:
        state, turn = self._turned(features[:, :-2])
        scaled = self.moments.standardize(state).clip(-self.config.clip, self.config.clip)
        offset = np.einsum("ni,nij->nj", features[:, -2:], turn[:, :2, :2]) / self.radius
        distance = np.linalg.norm(features[:, -2:], axis=1, keepdims=True) / self.radius
        scaled *= 2 * self.zeros <= self.steps
        # The tilt takes three of the orientation's four places, and the distance the last.
        scaled[:, [self.orientation + 3]] = (2 * distance / self.config.sight).clip(max=2) - 1
        return np.hstack([scaled, 2 * offset / (distance + 0.5)], dtype=np.float32)

    def _study(self, state: Array, move: Array) -> None:
        self.is_unit &= _are_quaternions(state).all(0)
        if not self.is_unit.any():
            raise self.refuse(NO_BODY)
        self.products, self.squares = (
            self.products + state.T @ move,
            self.squares + (state**2).sum(0),
        )
        self.zeros, self.steps = self.zeros + (state == 0).sum(0), self.steps + len(state)
        follows = self.products / np.sqrt(self.squares + 1e-12)[:, None]
        found = int(self.is_unit.argmax()), int((follows[:-2, 0] + follows[1:-1, 1]).argmax())
        if found != (self.orientation, self.velocity):
            (self.orientation, self.velocity), self.moments = found, Moments(len(self.zeros))

    def _turned(self, state: Array) -> tuple[Array, Array]:
        """The state, with the way up and the velocity as the torso has them, and its rotation."""
        state, at, moving = state.copy(), self.orientation, slice(self.velocity, self.velocity + 3)
        turn = _rotations(state[:, at : at + 4])
        state[:, moving] = np.einsum("ni,nij->nj", state[:, moving], turn)
        state[:, at : at + 3] = turn[:, 2]
        return state, turn


def _are_quaternions(rows: Array) -> Array:
    """[..., size] to [..., size - 3]"""
    if rows.shape[-1] < 4:
        return np.zeros((*rows.shape[:-1], 0), bool)
    return abs(sliding_window_view(np.square(rows, dtype=float), 4, -1).sum(-1) - 1) < 1e-6


def _rotations(quaternions: Array) -> Array:
    """From the torso's frame to the world's, [..., 3, 3]."""
    w, x, y, z = np.moveaxis(quaternions, -1, 0)
    half = [
        [0.5 - y * y - z * z, x * y - w * z, x * z + w * y],
        [x * y + w * z, 0.5 - x * x - z * z, y * z - w * x],
        [x * z - w * y, y * z + w * x, 0.5 - x * x - y * y],
    ]
    return 2 * np.moveaxis(np.array(half), (0, 1), (-2, -1))

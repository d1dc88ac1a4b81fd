"""For legged robots: inputs in the torso's frame, and a test for falling over.

Both read the torso's orientation from the observation. It is the first four consecutive entries
that form a unit quaternion (w, x, y, z), as MuJoCo's free bodies report it.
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

MIN_UPRIGHT_COSINE = 0.4
"""A tilt with a smaller cosine than this, about 66 degrees, is a fall."""
DETECTION_STEPS = 4000
"""The orientation and velocity entries are identified in this many first steps."""
NO_BODY = (
    "finds no orientation in the observation: four entries in a row that make a unit quaternion. "
    "For an agent with no torso, use the preset `planner`."
)


def flipped(step: Any) -> Array:
    """A function for `task.failure`: whether the torso has tipped over after an `hrl.Step`."""
    before, after = (
        np.asarray(x["observation"] if isinstance(x, Mapping) else x)
        for x in (step.observation, step.next_observation)
    )
    if not (found := _are_quaternions(after)).any(-1).all():
        raise InputError(f"flipped {NO_BODY}")
    first = (found * (1 + _are_quaternions(before))).argmax(-1)  # prefer a match at both steps
    rotation = _rotations(np.take_along_axis(after, first[..., None] + np.arange(4), -1))
    return rotation[..., 2, 2] < MIN_UPRIGHT_COSINE


@register("body-frame")
class BodyFrame(Normalizer, Observer):
    """Gives velocity and subgoal in the torso's frame, so that one gait serves every heading.

    From the first steps it identifies the entries that are the orientation, and those that are the
    velocity, which correlate with the moves of the achieved goal. Entries that are mostly 0, such
    as contact forces, are masked, and the rest are standardised. Goals must be positions in a
    plane.
    """

    class Config(ModuleConfig):
        sight: pydantic.PositiveFloat = 8.0
        """Beyond this many of its level's goal radii, networks see only a goal's direction."""
        clip: pydantic.PositiveFloat = 5.0
        """Inputs are clipped at this many standard deviations from the mean."""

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
        """For each entry, whether it and the next three have always formed a unit quaternion."""
        self.products, self.squares = np.zeros((size, 2)), np.zeros(size)
        """Sums over steps of each entry times the move along x and y, and of its square."""
        self.zeros, self.steps = np.zeros(size, int), 0
        self.orientation = self.velocity = 0
        """The index of the first entry of the orientation, and of the velocity."""
        self.moments, self.radius = Moments(size), 1.0

    def observe(self, batch: Batch) -> None:
        state = self.spec.state.without_images.encode(batch.next_observation.state)
        if self.steps < DETECTION_STEPS:
            self._detect_entries(
                state, batch.next_observation.achieved_goal - batch.observation.achieved_goal
            )
        self.moments.add(self._in_body_frame(state)[0])
        self.radius = self.task.radius or self.radius

    def normalize(self, features: Array) -> Array:
        state, rotation = self._in_body_frame(features[:, :-2])
        scaled = self.moments.standardize(state).clip(-self.config.clip, self.config.clip)
        offset = np.einsum("ni,nij->nj", features[:, -2:], rotation[:, :2, :2]) / self.radius
        distance = np.linalg.norm(features[:, -2:], axis=1, keepdims=True) / self.radius
        scaled *= 2 * self.zeros <= self.steps
        # The tilt takes three of the orientation's four places, and the distance the last.
        scaled[:, [self.orientation + 3]] = (2 * distance / self.config.sight).clip(max=2) - 1
        return np.hstack([scaled, 2 * offset / (distance + 0.5)], dtype=np.float32)

    def _detect_entries(self, state: Array, move: Array) -> None:
        self.is_unit &= _are_quaternions(state).all(0)
        if not self.is_unit.any():
            raise self.refuse(NO_BODY)
        self.products, self.squares = (
            self.products + state.T @ move,
            self.squares + (state**2).sum(0),
        )
        self.zeros, self.steps = self.zeros + (state == 0).sum(0), self.steps + len(state)
        correlation = self.products / np.sqrt(self.squares + 1e-12)[:, None]
        found = (
            int(self.is_unit.argmax()),
            int((correlation[:-2, 0] + correlation[1:-1, 1]).argmax()),
        )
        if found != (self.orientation, self.velocity):
            (self.orientation, self.velocity), self.moments = found, Moments(len(self.zeros))

    def _in_body_frame(self, state: Array) -> tuple[Array, Array]:
        """Return the state with the up axis and velocity in the torso's frame, and the rotation."""
        state, at, moving = state.copy(), self.orientation, slice(self.velocity, self.velocity + 3)
        rotation = _rotations(state[:, at : at + 4])
        state[:, moving] = np.einsum("ni,nij->nj", state[:, moving], rotation)
        state[:, at : at + 3] = rotation[:, 2]
        return state, rotation


def _are_quaternions(rows: Array) -> Array:
    """Whether each run of four entries is a unit quaternion: [..., size] to [..., size - 3]."""
    if rows.shape[-1] < 4:
        return np.zeros((*rows.shape[:-1], 0), bool)
    return abs(sliding_window_view(np.square(rows, dtype=float), 4, -1).sum(-1) - 1) < 1e-6


def _rotations(quaternions: Array) -> Array:
    """The rotation matrices from the torso's frame to the world's, [..., 3, 3]."""
    w, x, y, z = np.moveaxis(quaternions, -1, 0)
    half = [
        [0.5 - y * y - z * z, x * y - w * z, x * z + w * y],
        [x * y + w * z, 0.5 - x * x - z * z, y * z - w * x],
        [x * z - w * y, y * z + w * x, 0.5 - x * x - y * y],
    ]
    return 2 * np.moveaxis(np.array(half), (0, 1), (-2, -1))

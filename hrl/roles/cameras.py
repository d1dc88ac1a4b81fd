"""Working out which images a level's shared encoder sees, and where their features go."""

from collections.abc import Sequence

import numpy as np

from hrl.core.errors import InputError, unknown
from hrl.core.input_spec import Camera, NetworkConfig, Shot
from hrl.core.spaces import Layout, Leaf, Spec


class Cameras:
    """Gives each image key of the observation a camera, and each goal image the one it shows."""

    def __init__(self, spec: Spec, has_goal_inputs: bool) -> None:
        self._leaves: list[Leaf] = []
        self.cameras: list[Camera] = []
        stacks: dict[Leaf, list[int]] = {}
        for leaf, start in _images(spec.pixels):
            stacks.setdefault(leaf, []).append(start)
        self._observed = [*stacks]
        self.observed = [
            Shot(self._add(leaf, leaf.name, len(starts)), "pixels", leaf, tuple(starts))
            for leaf, starts in stacks.items()
        ]
        """The observation's images. Below an option, they include the goals of the level above."""
        self.observed += [self._goal(x, "state", start) for x, start in _images(spec.state)]
        goals = _images(spec.goal) if has_goal_inputs else []
        self._achieved = [self._goal(x, "achieved_goal", start) for x, start in goals]
        self._desired = [self._goal(x, "goal", start) for x, start in goals]

    def of_goal_input(self, name: str) -> Sequence[tuple[Shot, Shot | None]]:
        """The images of a goal input, each with the one whose features are subtracted, if any."""
        if name == "difference":
            return list(zip(self._desired, self._achieved, strict=True))
        return [(x, None) for x in (self._desired if name == "goal" else self._achieved)]

    def check(self, network: NetworkConfig, path: str) -> None:
        for key in network.encoders:
            if not any(camera.has_name(key) for camera in self.cameras):
                names = [camera.name for camera in self.cameras]
                raise InputError(f"{path}.network.encoders: {unknown('image key', key, names)}")

    def _goal(self, leaf: Leaf, part: str, start: int) -> Shot:
        alike = [x for x in self._observed if _shape(x) == _shape(leaf)]
        shown = leaf if leaf in self._leaves else leaf.camera_among(alike)
        name = ".".join(leaf.path) or "goal"
        camera = self._add(leaf, name, 1) if shown is None else self._leaves.index(shown)
        return Shot(camera, part, leaf, (start,))

    def _add(self, leaf: Leaf, name: str, frames: int) -> int:
        channels, *size = _shape(leaf)
        self._leaves.append(leaf)
        self.cameras.append(Camera(name, (frames * channels, *size), frames, leaf.classes > 0))
        return len(self.cameras) - 1


def _images(layout: Layout) -> list[tuple[Leaf, int]]:
    return [(x, span.start) for x, span in layout.spans if x.visible and x.is_image]


def _shape(leaf: Leaf) -> tuple[int, ...]:
    return leaf.planes(np.zeros((0, leaf.size), np.uint8)).shape[1:]

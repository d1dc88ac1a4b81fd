"""What is drawn by hand: the caption of a frame, and a view of goal space."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from hrl.core.spaces import Array
from hrl.envs.scene import Mark

Color = tuple[int, int, int]
AGENT, GOAL, TRAIL = (30, 160, 70), (220, 50, 50), (150, 200, 165)
ROUTE = (40, 40, 60)
SUBGOALS = ((30, 110, 255), (255, 0, 220), (0, 200, 200), (255, 160, 0))
"""For each link, from the top."""


def caption(frame: Array, words: Sequence[str], success: bool) -> Array:
    """The frame with a strip of text along its top, which turns green on success."""
    image = Image.fromarray(frame)
    draw = ImageDraw.Draw(image, "RGBA")
    size = max(image.width // 30, 8)
    draw.rectangle(
        (0, 0, image.width, 1.6 * size), (20, 130, 50, 220) if success else (0, 0, 0, 170)
    )
    draw.text((size / 2, size / 5), "   ".join(words), "white", ImageFont.load_default(size))
    return np.asarray(image)


def inset(frame: Array, picture: Array) -> Array:
    """The frame with a smaller picture in its lower right corner."""
    frame = frame.copy()
    frame[-len(picture) :, -picture.shape[1] :] = picture
    return frame


class GoalSpace:
    """A map of the two entries that vary most among some points, at one scale for both."""

    def __init__(self, points: Array, walls: Array, radius: float | None, size: int) -> None:
        points = _at_least_two(points)
        if len(walls):
            points = np.concatenate([points, walls.reshape(-1, 2)])
        self._axes = np.sort(np.argsort(-np.ptp(points, axis=0), kind="stable")[:2])
        low, high = points[:, self._axes].min(0), points[:, self._axes].max(0)
        self._centre = (low + high) / 2
        self._scale = 0.8 * size / (float((high - low).max()) + 2 * (radius or 0) or 1.0)
        self._size, self._radius = size, radius
        self._background = Image.new("RGB", (size, size), (245, 245, 240))
        for corners in walls:
            (left, bottom), (right, top) = self._pixels(corners)
            ImageDraw.Draw(self._background).rectangle((left, top, right, bottom), (110, 110, 120))

    def draw(self, trail: Array, goal: Array | None, marks: Sequence[Mark] = ()) -> Array:
        image = self._background.copy()
        draw, dot = ImageDraw.Draw(image), max(self._size / 60, 2)
        path = self._pixels(trail)
        if goal is not None:
            reach = max((self._radius or 0) * self._scale, dot)
            draw.circle(self._pixels(goal[None])[0], reach, outline=GOAL, width=2)
        draw.line(path, TRAIL, width=2)
        for mark in marks:
            for point in self._pixels(mark.points):
                draw.circle(point, 1.3 * dot * mark.size, mark.color)
        draw.circle(path[-1], dot, AGENT)
        return np.asarray(image)

    def _pixels(self, points: Array) -> list[tuple[float, float]]:
        offsets = (_at_least_two(points)[:, self._axes] - self._centre) * self._scale
        return [(self._size / 2 + x, self._size / 2 - y) for x, y in offsets.tolist()]


def _at_least_two(points: Array) -> Array:
    return np.pad(points.astype(np.float64), ((0, 0), (0, max(2 - points.shape[1], 0))))

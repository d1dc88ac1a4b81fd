"""Drawing captions, grids of skills, and maps of goal space."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from hrl.core.spaces import Array
from hrl.envs.adapters.scene import Mark
from hrl.roles import Link

Color = tuple[int, int, int]
AGENT, GOAL, TRAIL = (30, 160, 70), (220, 50, 50), (150, 200, 165)
ROUTE = (0, 200, 200)
SUBGOALS = ((30, 110, 255), (255, 0, 220), (0, 200, 200), (255, 160, 0))
"""The colour of each level's subgoal, from the top."""
PALETTE = (
    (31, 119, 180), (255, 127, 14), (44, 160, 44), (214, 39, 40), (148, 103, 189), (140, 86, 75),
    (227, 119, 194), (23, 190, 207), (188, 189, 34), (90, 90, 90), (0, 0, 128), (255, 200, 120),
    (0, 100, 80), (128, 0, 40), (190, 170, 255), (160, 230, 130),
)  # fmt: skip
"""Colours for options, skills and sets of points."""


def caption(frame: Array, words: Sequence[str], success: bool) -> Array:
    """Add a strip of text along the top of a frame. It turns green on success."""
    image = Image.fromarray(frame)
    draw = ImageDraw.Draw(image, "RGBA")
    size, text = max(image.width // 30, 8), "   ".join(words)
    draw.rectangle(
        (0, 0, image.width, 1.6 * size), (20, 130, 50, 220) if success else (0, 0, 0, 170)
    )
    fitting = min(size, size * (image.width - size) / draw.textlength(text, font_size=size))
    draw.text((size / 2, size / 5), text, "white", font_size=max(fitting, 6))
    return np.asarray(image)


def above_lines(frame: Array, lines: Sequence[str]) -> Array:
    """Add lines of text under a frame."""
    size, width = max(frame.shape[1] // 26, 10), frame.shape[1]
    image = Image.new("RGB", (width, 2 * round(0.75 * size) * len(lines)), (30, 30, 30))
    draw = ImageDraw.Draw(image)
    for index, line in enumerate(" ".join(x.split()) for x in lines):
        fitting = min(size, size * (width - size) / draw.textlength(line, font_size=size))
        draw.text((size / 2, (1.5 * index + 0.2) * size), line, "white", font_size=max(fitting, 6))
    return np.concatenate([frame, np.asarray(image)]) if lines else frame


def beside(frame: Array, picture: Array) -> Array:
    """Widen a frame with a smaller picture at its lower right, where it hides nothing."""
    panel = np.pad(picture, ((len(frame) - len(picture), 0), (0, 0), (0, 0)), constant_values=30)
    return np.concatenate([frame, panel], axis=1)


def beside_plan(frame: Array, steps: Sequence[str], current: int) -> Array:
    """Widen a frame with a list of a plan's steps. The current one is marked, and kept in view."""
    height = len(frame)
    size = max(height // 26, 10)
    image = Image.new("RGB", (17 * size // 2 * 2, height), (30, 30, 30))
    draw, shown = ImageDraw.Draw(image), max(int(height / (1.7 * size)) - 1, 1)
    first = max(min(current - shown // 2, len(steps) - shown), 0)
    draw.text((size / 2, size / 4), "plan", "white", font_size=size)
    for line, index in enumerate(range(first, min(first + shown, len(steps))), 1):
        top, text = 1.7 * size * line, f"{index + 1}. {steps[index]}"
        if index == current:
            draw.rectangle((0, top, image.width, top + 1.6 * size), SUBGOALS[0])
        fitting = min(size, size * (image.width - size) / draw.textlength(text, font_size=size))
        colour = (130, 130, 130) if index < current else (255, 255, 255)
        draw.text((size / 2, top + size / 4), text, colour, font_size=max(fitting, 6))
    return np.concatenate([frame, np.asarray(image)], axis=1)


def framed(planes: Array, size: int, border: Color = SUBGOALS[0]) -> Array:
    """Fit an image, [channels, height, width], into `size`, in a coloured border."""
    colours = planes if len(planes) == 3 else planes.mean(0, keepdims=True).repeat(3, 0)
    image = Image.fromarray(colours.transpose(1, 2, 0).clip(0, 255).astype(np.uint8))
    image = ImageOps.contain(image, (size, size), Image.Resampling.NEAREST)
    ImageDraw.Draw(image).rectangle((0, 0, *np.subtract(image.size, 1)), None, border, 3)
    return np.asarray(image)


def behaviour_name(link: Link, command: Array) -> str:
    kind = "option" if link.separates else "skill"
    if link.actions.discrete:
        return f"{kind} {int(command[0])}"
    if len(command) > 3:  # name the axis that it is nearest to
        axis = int(np.abs(command).argmax())
        return f"{kind} {'-' if command[axis] < 0 else '+'}z{axis}"
    return f"{kind} ({', '.join(f'{round(x, 1) + 0:g}' for x in command.tolist())})"


def timeline(frame: Array, shown: Array, length: int) -> Array:
    """Add a strip under a frame that shows which option or skill was active in each step."""
    width = frame.shape[1]
    colours = np.full((length, 3), 225, np.uint8)
    colours[: len(shown)] = np.array(PALETTE)[shown % len(PALETTE)]
    strip = colours[np.arange(width) * length // width]
    return np.concatenate([frame, np.broadcast_to(strip, (max(width // 20, 2), width, 3))])


def tile(frame: Array, label: str, index: int, count: int) -> Array:
    """Shrink a frame to a labelled tile, so that `count` tiles fit in its original size."""
    side = math.ceil(math.sqrt(count))
    size = (max(frame.shape[1] // side, 1), max(frame.shape[0] // side, 1))
    image, picture = Image.new("RGB", size, PALETTE[index]), Image.fromarray(frame)
    letters = max(size[0] // 11, 8)
    picture.thumbnail((size[0], max(size[1] - letters - 7, 1)), Image.Resampling.LANCZOS)
    image.paste(picture, ((size[0] - picture.width) // 2, letters + 4))
    ImageDraw.Draw(image).text((letters / 2, 0), label, "white", font_size=letters)
    return np.asarray(image)


def grid(tiles: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """Arrange tiles in the middle of a frame of this shape."""
    side, (height, width) = math.ceil(math.sqrt(len(tiles))), tiles[0].shape[:2]
    top = (shape[0] - math.ceil(len(tiles) / side) * height) // 2
    image = Image.new("RGB", (shape[1], shape[0]), (30, 30, 30))
    for index, picture in enumerate(tiles):
        image.paste(Image.fromarray(picture), (index % side * width, top + index // side * height))
    return np.asarray(image)


class GoalMap:
    """A map of the two coordinates that vary most among `points`, both at the same scale."""

    def __init__(self, points: Array, walls: Array, radius: float | None, size: int) -> None:
        points = _at_least_two(points)
        walls = walls if points.shape[1] == 2 else walls[:0]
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

    def chart(self, sets: Mapping[str, Array], joined: bool) -> Image.Image:
        """Draw named sets of points with a legend. If `joined`, each is a path that ends in a dot.

        A set of the shape [N, 2, size] holds lines, each from one point to another.
        """
        image = self._background.copy()
        draw, left, top = ImageDraw.Draw(image), 8.0, 6
        for (name, points), colour in zip(sets.items(), itertools.cycle(PALETTE)):
            for ends in points if points.ndim == 3 else ():
                draw.line(self._pixels(ends), colour)
            pixels = self._pixels(points) if points.ndim == 2 else []
            if joined:
                draw.line(pixels, colour, width=2)
            for point in pixels[-1:] if joined else pixels:
                draw.circle(point, 6 if joined else 3.5 if len(pixels) <= 200 else 1.5, colour)
            if left + (width := draw.textlength(name, font_size=14) + 14) > self._size:
                left, top = 8, top + 16
            draw.text((left, top), name, colour, font_size=14)
            left += width
        return image

    def _pixels(self, points: Array) -> list[tuple[float, float]]:
        offsets = (_at_least_two(points)[:, self._axes] - self._centre) * self._scale
        return [(self._size / 2 + x, self._size / 2 - y) for x, y in offsets.tolist()]


def _at_least_two(points: Array) -> Array:
    return np.pad(points.astype(np.float64), ((0, 0), (0, max(2 - points.shape[1], 0))))

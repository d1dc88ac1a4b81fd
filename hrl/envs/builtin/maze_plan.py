"""The floor plan of a wall maze, and how a point moves in it."""

import textwrap
from collections import deque

import numpy as np

from hrl.core.spaces import Array

THICKNESS = 0.3
Place = tuple[int, int]
_DIRECTIONS = ((0, 1), (1, 0), (0, -1), (-1, 0))
_MARGIN = 1e-3
_ATTEMPTS = 200


class MazePlan:
    """A grid whose odd rows and columns are cells, 1 apart, and whose even ones lie between them.

    Places in it are (row from the bottom, column). The lower left cell's centre is x = y = 0.
    """

    def __init__(self, solid: Array, start: Place, goal: Place) -> None:
        self.distance = int(steps_from(start, solid)[goal]) // 2
        """The length of the path from the start to the goal, in cells."""
        if self.distance < 0:
            raise ValueError("the drawing has no path from S to G")
        self.start, self.goal = ((np.array(place[::-1]) - 1) / 2 for place in (start, goal))
        self.extent = (np.array(solid.shape[::-1]) - 3) / 2
        """The centre of the upper right cell."""
        self._x, self._y = _edges(solid.shape[1]), _edges(solid.shape[0])
        self._spans = _spans(solid, self._x), _spans(solid.T, self._y).transpose(0, 2, 1)
        corners = np.argwhere(solid)[:, None] + np.array([[0], [1]])
        self.walls = np.stack([self._x[corners[..., 1]], self._y[corners[..., 0]]], axis=-1)
        """The two corners of each wall, [walls, 2, 2]."""

    @classmethod
    def generated(cls, size: int, distance: int | None, seed: int) -> "MazePlan":
        """A maze with no loops, from a depth-first walk. The default goal is the farthest cell."""
        rng = np.random.default_rng(seed)
        for _ in range(_ATTEMPTS):
            solid, path = np.ones((2 * size + 1,) * 2, bool), [(1, 1)]
            solid[1, 1] = False
            while path:
                row, column = path[-1]
                ahead = [(row + 2 * i, column + 2 * j) for i, j in _DIRECTIONS]
                ahead = [p for p in ahead if min(p) > 0 and max(p) < 2 * size and solid[p]]
                if not ahead:
                    path.pop()
                    continue
                path.append(cell := ahead[rng.integers(len(ahead))])
                solid[cell] = solid[(row + cell[0]) // 2, (column + cell[1]) // 2] = False
            steps = steps_from((1, 1), solid)
            if len(goals := np.argwhere(steps == (2 * distance if distance else steps.max()))):
                return cls(solid, (1, 1), tuple(goals[rng.integers(len(goals))]))
        raise ValueError(f"no maze of size {size} has a path of {distance} cells. Shorten it")

    @classmethod
    def drawn(cls, text: str) -> "MazePlan":
        """`#` is a wall, a dot or a space is free, `S` is the start and `G` the goal."""
        lines = textwrap.dedent("\n".join(text.lstrip("\ufeff").splitlines())).strip("\n")
        rows = [line.rstrip() for line in lines.upper().splitlines()]
        if strange := set("".join(rows)) - set("#. SG"):
            raise ValueError(f"the drawing holds {min(strange)!r}. Use only #, ., space, S and G")
        if len({len(row) for row in rows}) != 1 or not len(rows) % 2 or not len(rows[0]) % 2:
            raise ValueError(
                "the drawing needs an odd number of lines, all of one odd length, since walls and "
                "cells take turns"
            )
        grid = np.array([list(row) for row in reversed(rows)])
        marks = [np.argwhere(grid == mark) for mark in "SG"]
        if any(len(found) != 1 or not (found % 2).all() for found in marks):
            raise ValueError(
                "the drawing needs one S and one G, in the 2nd, 4th, ... line and column"
            )
        return cls(grid == "#", tuple(marks[0][0]), tuple(marks[1][0]))

    def move(self, points: Array, steps: Array) -> Array:
        """Move points, [..., 2], along x and then along y, as far as the walls allow."""
        x, y = points[..., 0], points[..., 1]
        row = self._y.searchsorted(y) - 1
        low, high = self._spans[0][:, row, self._x.searchsorted(x) - 1]
        x = np.minimum(np.maximum(x + steps[..., 0], low), high)
        low, high = self._spans[1][:, row, self._x.searchsorted(x) - 1]
        return np.array([x, np.minimum(np.maximum(y + steps[..., 1], low), high)]).T


def _edges(bands: int) -> Array:
    index = np.arange(bands + 1)
    return index // 2 - 0.5 + (index % 2 - 0.5) * THICKNESS


def _spans(solid: Array, edges: Array) -> Array:
    """The least and the greatest coordinate in reach along each row, [2, rows, columns]."""
    count = solid.shape[1]
    index = np.arange(count)
    wall_before = np.maximum.accumulate(np.where(solid, index, -1), axis=1)
    wall_after = np.minimum.accumulate(np.where(solid, index, count)[:, ::-1], axis=1)[:, ::-1]
    return np.stack([edges[wall_before + 1] + _MARGIN, edges[wall_after] - _MARGIN])


def steps_from(start: Place, solid: Array) -> Array:
    """The length of the shortest path from `start` to each place, or -1 if there is none."""
    steps, queue = np.full(solid.shape, -1), deque([start])
    steps[start] = 0
    while queue:
        here = queue.popleft()
        for place in ((here[0] + i, here[1] + j) for i, j in _DIRECTIONS):
            inside = 0 <= place[0] < solid.shape[0] and 0 <= place[1] < solid.shape[1]
            if inside and not solid[place] and steps[place] < 0:
                steps[place] = steps[here] + 1
                queue.append(place)
    return steps

"""Rendering an env, with a camera that shows a whole maze."""

import contextlib
import sys
from typing import Any

import numpy as np

from hrl.core.errors import RunError, describe
from hrl.core.spaces import Array
from hrl.envs import gl
from hrl.envs.make import Env, parts


class CannotRender(RunError):
    """The env gives no frames. The message says why, and what would help."""


class Scene:
    """The frames of an env that has been reset and that nothing trains on or scores."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._viewer: Any = None
        renderers = [getattr(part, "mujoco_renderer", None) for part in parts(env)]
        renderer = next(filter(None, renderers), None)
        if env.render_mode != "rgb_array":
            raise CannotRender("the env has no `rgb_array` render mode.")
        if renderer is not None and "mujoco" in sys.modules and gl.choose_backend() is None:
            raise CannotRender(f"no OpenGL back end works. {gl.HOW_TO_GET_GL}")
        self.frame()  # the viewer exists only after a first frame
        self._viewer = getattr(renderer, "viewer", None)
        if self._viewer is not None and (maze := maze_of(env)) is not None:
            camera = self._viewer.cam
            camera.lookat[:], camera.elevation, camera.azimuth = 0, -90, 90
            camera.distance = 1.35 * maze.maze_size_scaling * max(maze.map_length, maze.map_width)

    def frame(self) -> Array:
        """(height, width, 3), uint8."""
        try:
            if self._viewer is not None:
                self._viewer.make_context_current()
            frame = np.asarray(self._env.render())
        except Exception as error:
            raise CannotRender(f"the env's render failed ({describe(error)}).") from error
        if frame.ndim == 2:
            frame = np.stack([frame] * 3, axis=-1)
        if frame.ndim != 3 or frame.shape[2] not in (3, 4):
            raise CannotRender(f"the env's render gave shape {frame.shape}, not an RGB image.")
        if frame.dtype.kind == "f" and frame.max() <= 1:
            frame = frame * 255
        return frame[..., :3].astype(np.uint8)

    def close(self) -> None:
        """Free the GL objects now. Left to the garbage collector, they blank the next renderer."""
        if self._viewer is not None:
            with contextlib.suppress(Exception):
                self._viewer.make_context_current()
                self._viewer.con.free()


def maze_of(env: Env) -> Any:
    """The layout of a Gymnasium-Robotics maze, or None."""
    maze = getattr(env.unwrapped, "maze", None)
    return maze if hasattr(maze, "cell_rowcol_to_xy") else None


def walls_of(env: Env) -> Array:
    """The walls in goal space, (walls, 2 corners, 2). Empty where there are none."""
    if (maze := maze_of(env)) is None:
        return np.empty((0, 2, 2))
    cells = [(i, j) for i, row in enumerate(maze.maze_map) for j, x in enumerate(row) if x == 1]
    centres = np.array([maze.cell_rowcol_to_xy(cell) for cell in cells]).reshape(-1, 1, 2)
    return centres + np.array([[-0.5], [0.5]]) * maze.maze_size_scaling

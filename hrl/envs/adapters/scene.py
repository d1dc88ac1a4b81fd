"""Rendering an env, with markers in its scene and a camera that shows a whole maze."""

import contextlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from hrl.core.errors import RunError, describe
from hrl.core.spaces import Array
from hrl.envs.adapters import gl, ogbench
from hrl.envs.layers import layers, parts

Env = gymnasium.Env[Any, Any]
MAX_MARKS = 300
"""A MuJoCo scene has room for 1000 shapes in all."""


class CannotRender(RunError):
    """The env gives no frames. The message says why, and what would help."""


@dataclass(frozen=True)
class Mark:
    """Points in goal space to draw."""

    points: Array
    color: tuple[int, int, int]
    size: float
    """The size of each point, relative to the env's goal marker."""


class Scene:
    """Renders an env that has been reset. Training and evaluation must not use that env."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._viewer: Any = None
        self._ogbench: Any = env.unwrapped if ogbench.is_ogbench(env) else None
        simulations = [*parts(env), getattr(env.unwrapped, "robot_env", None)]  # Kitchen's is there
        simulations.append(layers(env)[-1])  # the first env of a VectorEnv
        renderer = next(filter(None, (getattr(x, "mujoco_renderer", 0) for x in simulations)), None)
        # OGBench's envs ignore the render mode, and always give an array.
        if env.render_mode != "rgb_array" and self._ogbench is None:
            raise CannotRender("the env has no `rgb_array` render mode.")
        uses_gl = renderer is not None or hasattr(self._ogbench, "_renderer")
        if uses_gl and "mujoco" in sys.modules and gl.choose_backend() is None:
            raise CannotRender(f"no OpenGL back end works. {gl.HOW_TO_GET_GL}")
        self.frame()  # the viewer exists only after a first frame
        self._viewer = getattr(renderer, "viewer", None)
        self._mark_height = getattr(env.unwrapped, "mark_height", None)
        """The height at which to draw goals that are x and y: above the walls, to be seen."""
        self._mark_size = getattr(env.unwrapped, "mark_size", 0.025)
        if self._viewer is not None and (maze := maze_of(env)) is not None:
            cell = maze.maze_size_scaling
            self._mark_height, self._mark_size = maze.maze_height * cell, 0.2 * cell
            camera = self._viewer.cam
            camera.lookat[:], camera.elevation, camera.azimuth = 0, -90, 90
            camera.distance = 1.35 * cell * max(maze.map_length, maze.map_width)

    @property
    def takes_marks(self) -> bool:
        """Whether goals are positions in the env's scene, as in Fetch and the mazes."""
        is_fetch = type(self._env.unwrapped).__module__.startswith("gymnasium_robotics.envs.fetch")
        if self._ogbench is not None:
            return self._env.get_wrapper_attr("shows_position")
        return self._viewer is not None and (is_fetch or self._mark_height is not None)

    def frame(self, marks: Sequence[Mark] = ()) -> Array:
        """Render the env with `marks`, as uint8 [height, width, 3]."""
        if marks and self._ogbench is not None:
            return self._ogbench_frame(marks)
        for mark in marks:
            self._add(mark)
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
        for name in ("custom_renderer", "_renderer"):  # of OGBench's mazes, and of its arm
            if (renderer := getattr(self._ogbench, name, None)) is not None:
                renderer.close()
        if self._viewer is not None:
            with contextlib.suppress(Exception):
                self._viewer.make_context_current()
                self._viewer.con.free()

    def _ogbench_frame(self, marks: Sequence[Mark]) -> Array:
        """OGBench's `render` leaves no place to add marks, so this builds and draws the scene."""
        env, mujoco = self._ogbench, sys.modules["mujoco"]
        env.custom_renderer.update_scene(env.data, camera=env.custom_camera)
        scene, ball = env.custom_renderer.scene, mujoco.mjtGeom.mjGEOM_SPHERE
        for mark in marks:
            size, rgba = np.full(3, 0.6 * mark.size), np.array([*mark.color, 220], np.float32) / 255
            for x, y in mark.points[:MAX_MARKS, :2].tolist():
                place, turn = np.array([x, y, 2.0]), np.eye(3).ravel()
                mujoco.mjv_initGeom(scene.geoms[scene.ngeom], ball, size, place, turn, rgba)
                scene.ngeom += 1
        return env.custom_renderer.render()

    def _add(self, mark: Mark) -> None:
        points, size = mark.points.astype(np.float64), self._mark_size
        if self._mark_height is not None:
            points = np.pad(points, ((0, 0), (0, 1)), constant_values=self._mark_height)
        rgba = np.array([*mark.color, 220]) / 255
        for point in points[:MAX_MARKS]:
            self._viewer.add_marker(pos=point, size=np.full(3, size * mark.size), rgba=rgba)


def maze_of(env: Env) -> Any:
    """Return the layout of a Gymnasium-Robotics maze, or None."""
    maze = getattr(env.unwrapped, "maze", None)
    return maze if hasattr(maze, "cell_rowcol_to_xy") else None


def walls_of(env: Env) -> Array:
    """Return the walls in goal space, as [walls, 2 corners, 2]. Most envs have none."""
    if (maze := maze_of(env)) is None:
        own = getattr(env.unwrapped, "walls", None)
        fits = isinstance(own, np.ndarray) and own.shape[1:] == (2, 2)
        return np.asarray(own) if fits else np.empty((0, 2, 2))
    cells = [(i, j) for i, row in enumerate(maze.maze_map) for j, x in enumerate(row) if x == 1]
    centres = np.array([maze.cell_rowcol_to_xy(cell) for cell in cells]).reshape(-1, 1, 2)
    return centres + np.array([[-0.5], [0.5]]) * maze.maze_size_scaling

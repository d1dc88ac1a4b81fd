"""Scripted controllers for `hrl data collect`. A new one is made for every episode."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hrl.core.errors import InputError
from hrl.core.spaces import Array
from hrl.envs.adapters import ogbench
from hrl.envs.adapters.scene import maze_of
from hrl.envs.builtin import workbench
from hrl.envs.builtin.maze_plan import steps_from
from hrl.envs.make import Env


class Script:
    """A controller for one episode. Call it with (observation, info) for an action."""

    ignores_termination = False
    """Whether its episodes last until the time limit, even past the env's goal."""
    skill: int | None = None
    """The number of the skill that its latest action belongs to. It is kept as `infos/skill`."""

    def __init__(self, env: Env, rng: np.random.Generator) -> None:
        self.env, self.rng = env, rng
        self.options: dict[str, Any] = {}
        """Options to pass to the env's reset."""

    def __call__(self, observation: Any, info: Any) -> Any:
        raise NotImplementedError


class ShortestPath(Script):
    """Steers a point through a maze to the env's goal."""

    def __init__(self, env: Env, rng: np.random.Generator) -> None:
        super().__init__(env, rng)
        inner: Any = env.unwrapped
        self.has_mass = hasattr(inner, "point_env")
        if self.has_mass:
            grid, centre = maze_of(env).maze_map, maze_of(env).cell_rowcol_to_xy
        elif ogbench.is_ogbench(env) and env.observation_space.shape == (2,):
            grid, centre = inner.maze_map, inner.ij_to_xy
        else:
            raise InputError(
                "this script steers a point in a maze. Name one, such as PointMaze_Medium-v3 or "
                "pointmaze-medium-v0."
            )
        self.solid = np.array([[cell == 1 for cell in row] for row in grid])
        self.cells = np.argwhere(~self.solid)
        self.centres = np.array([centre(cell) for cell in self.cells], float)
        self.goal: Array | None = None

    def __call__(self, observation: Any, info: Any) -> Any:
        position = observation["achieved_goal"] if self.has_mass else observation
        self.aim(position, observation["desired_goal"] if self.has_mass else info.get("goal"))
        here, target = self.nearest(position), self.goal
        if self.steps[here] > 0:
            neighbours = np.abs(self.cells - self.cells[here]).sum(1) == 1
            target = self.centres[np.where(neighbours, self.steps, np.inf).argmin()]
        if self.has_mass:
            return np.clip(10 * (target - position) - 1.5 * observation["observation"][2:], -1, 1)
        return (target - position) / max(float(np.linalg.norm(target - position)), 0.2)

    def aim(self, position: Array, goal: Array | None) -> None:
        if goal is not None and (self.goal is None or (goal != self.goal).any()):
            self.goal = np.array(goal)
            steps = steps_from(tuple(self.cells[self.nearest(self.goal)]), self.solid)
            self.steps = steps[tuple(self.cells.T)]

    def nearest(self, point: Array) -> int:
        return int(np.square(self.centres - point).sum(1).argmin())


class Navigate(ShortestPath):
    """Steers a point from one random cell of a maze to the next, ignoring the env's goal."""

    ignores_termination = True

    def __init__(self, env: Env, rng: np.random.Generator) -> None:
        super().__init__(env, rng)
        self.near = np.linalg.norm(self.centres[1:] - self.centres[0], axis=1).min() / 4
        if not self.has_mass:  # by default the env starts only where its five tasks do
            start, goal = (tuple(cell) for cell in rng.choice(self.cells, 2, replace=False))
            self.options = {"task_info": {"init_ij": start, "goal_ij": goal}}

    def aim(self, position: Array, goal: Array | None) -> None:
        if self.goal is None:
            super().aim(position, goal)
        elif np.linalg.norm(position - self.goal) <= self.near:
            super().aim(position, self.rng.choice(self.centres))


class PickAndPlace(Script):
    """Makes a Fetch arm grasp the block from above and carry it to the goal."""

    def __init__(self, env: Env, rng: np.random.Generator) -> None:
        super().__init__(env, rng)
        if "PickAndPlace" not in type(env.unwrapped).__name__:
            raise InputError("this script is for FetchPickAndPlace-v4. Name that env.")

    def __call__(self, observation: Any, info: Any) -> Any:
        state = observation["observation"]
        to_block, opening = state[6:9], state[9:11].sum()
        horizontal, below = np.linalg.norm(to_block[:2]), -to_block[2]
        if horizontal < 0.025 and abs(below) < 0.025 and 0.04 < opening < 0.055:
            move, grip = observation["desired_goal"] - observation["achieved_goal"], -1
        elif horizontal < 0.02 and below < 0.015 and opening > 0.04:
            move, grip = to_block, -1
        else:
            move, grip = (
                to_block + np.array([0, 0, 0.06 * (horizontal > 0.02 or opening < 0.04)]),
                1,
            )
        return np.append(np.clip(12 * move, -1, 1), grip)


class Tinker(Script):
    """Plays at the workbench with no goal: it moves a block, slides the lid or flips the switch.

    Its skills are 0 and 1 for the blocks, 2 for the lid, and 3 for the switch. The pause after each
    has no label.
    """

    ignores_termination = True

    def __init__(self, env: Env, rng: np.random.Generator) -> None:
        super().__init__(env, rng)
        if not isinstance(env.unwrapped, workbench.Workbench):
            raise InputError("this script is for hrl/Workbench-v0. Name that env.")
        self.bench, self.actions = env.unwrapped, self.play()

    def __call__(self, observation: Any, info: Any) -> Any:
        return next(self.actions)

    def play(self) -> Iterator[Array]:
        bench, rng = self.bench, self.rng
        while True:
            thing, in_box = int(rng.integers(4)), rng.random() < 0.5
            self.skill = thing
            place = (
                workbench.BOX + rng.normal(0, 0.1, 2) if in_box else rng.uniform(*workbench.TABLE)
            )
            if thing == workbench.LID and bench.is_on:
                way = workbench.TRAVEL * (bench.lid < workbench.TRAVEL / 2) - bench.lid
                yield from self.carry(bench.handle, bench.handle + np.array([way, 0]))
            elif thing > workbench.LID:
                yield from self.carry(workbench.SWITCH, workbench.SWITCH)
            elif thing < workbench.LID and bench.is_free(place, thing):
                start = bench.blocks[thing].copy()
                yield from () if bench.is_covered(start) else self.carry(start, place)

    def carry(self, start: Array, end: Array) -> Iterator[Array]:
        yield from self.go(start, grip=-1)
        yield np.array([0, 0, 1.0])
        yield from self.go(end, grip=1) if start is not end else ()
        yield np.array([0, 0, -1.0])
        self.skill = -1
        yield np.array([0, 0, -1.0])

    def go(self, place: Array, grip: float) -> Iterator[Array]:
        while (gap := np.linalg.norm(offset := place - self.bench.hand)) > 0.15:
            yield np.append(offset / max(gap, workbench.SPEED), grip)


SCRIPTS = {
    "shortest-path": ShortestPath,
    "navigate": Navigate,
    "pick-and-place": PickAndPlace,
    "tinker": Tinker,
}

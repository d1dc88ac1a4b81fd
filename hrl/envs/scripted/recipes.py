"""OGBench's recipes for its point-maze and manipulation datasets (arXiv 2410.20092).

The oracles are those of the `ogbench` package. The settings are those of its generation scripts.
"""

import importlib
from typing import Any

import numpy as np

from hrl.core.spaces import Array
from hrl.envs.adapters.ogbench_names import Name
from hrl.envs.builtin.maze_plan import steps_from
from hrl.envs.make import make_env

MAZE_NOISE, STITCH_CELLS = 0.5, 4
ARM_NOISE = 0.1
NOISE_SHAPE = np.array([1, 1, 1, 3, 10])
"""The relative noise on x, y, z, the wrist and the gripper in `noisy` data."""
STACKING = {"single": (0, 0), "double": (0, 0.25), "triple": (0.05, 0.35), "quadruple": (0.1, 0.5)}
"""The range from which each episode draws its probability of stacking one cube on another."""
EPISODES = {"triple": 3000, "4x5": 3000, "quadruple": 5000, "4x6": 5000}
"""The number of episodes in the manipulation datasets that have more than 1,000."""


def can_make(name: Name) -> bool:
    """Whether a dataset has a recipe here. The others need a trained expert or missing code."""
    return name.family.removeprefix("visual-").startswith(("pointmaze", "cube", "scene", "puzzle"))


def has_buttons(name: Name) -> bool:
    return "scene" in name.family or "puzzle" in name.family


def size_of(name: Name) -> tuple[int, int]:
    """The published dataset's number of episodes, and of rows in each."""
    if name.kind == "stitch":
        return 5000, 201
    return (500, 2001) if _variant(name) == "giant" else (EPISODES.get(_variant(name), 1000), 1001)


def recipe_for(name: Name) -> "Recipe":
    return MazeRecipe(name) if "maze" in name.family else ArmRecipe(name)


class Recipe:
    """Generates the episodes of one dataset, in an env of its own."""

    def __init__(self, name: Name, **arguments: Any) -> None:
        self.name, self.rows = name, size_of(name)[1]
        arguments |= {"terminate_at_goal": False, "max_episode_steps": self.rows}
        self.env: Any = make_env(f"{name.family}-v0", arguments)
        self.inner: Any = self.env.unwrapped

    def episode(self, seed: int) -> dict[str, Array]:
        """The arrays of OGBench's files, each [rows, ...]. They depend on `seed` alone."""
        self.rng = np.random.default_rng(seed)
        while not self.accepts(table := self._play()):
            pass
        return table

    def options(self) -> dict[str, Any]:
        """The options of the next reset."""
        return {}

    def begin(self, observation: Array, info: dict[str, Any]) -> None:
        """Called after each reset."""

    def act(self, observation: Array, info: dict[str, Any]) -> Array:
        raise NotImplementedError

    def after_step(self, info: dict[str, Any]) -> None:
        """Called after each step, to set a new target if the last one is finished."""

    def accepts(self, table: dict[str, Array]) -> bool:
        return True

    def _play(self) -> dict[str, Array]:
        states = ["qpos", "qvel"] + ["button_states"] * has_buttons(self.name)
        rows = []
        observation, info = self.env.reset(
            seed=int(self.rng.integers(2**31)), options=self.options()
        )
        with self.env.own_stream():  # oracles and new targets draw from NumPy's global generator
            self.begin(observation, info)
            for _ in range(self.rows):
                action = np.clip(self.act(observation, info), -1, 1)
                following, _, _, _, info = self.env.step(action)
                self.after_step(info)
                rows.append([observation, action, *(info[f"prev_{key}"] for key in states)])
                observation = following
        columns = map(np.array, zip(*rows, strict=True))
        return {
            key: values.astype(np.float32) if values.dtype.kind == "f" else values
            for key, values in zip(["observations", "actions", *states], columns, strict=True)
        } | {"terminals": np.arange(self.rows) == self.rows - 1}


class MazeRecipe(Recipe):
    """`navigate` visits one random cell after another. `stitch` moves a few cells and stays."""

    def __init__(self, name: Name) -> None:
        super().__init__(name)
        self.solid = self.inner.maze_map == 1
        self.cells = np.argwhere(~self.solid)
        up, down, left, right = (
            self.solid[tuple((self.cells + step).T)] for step in ([-1, 0], [1, 0], [0, -1], [0, 1])
        )
        in_hallway = (up == down) & (left == right) & (up != left)
        self.goal_cells = self.cells[~in_hallway]
        self._next_cell: dict[Any, Array] = {}

    def options(self) -> dict[str, Any]:
        start, goals = tuple(self.rng.choice(self.cells)), self.goal_cells
        if self.name.kind == "stitch":
            goals = np.argwhere(steps_from(start, self.solid) == STITCH_CELLS)
        goal = tuple(self.rng.choice(goals)) if len(goals) else start
        return {"task_info": {"init_ij": start, "goal_ij": goal}}

    def act(self, observation: Array, info: dict[str, Any]) -> Array:
        here, goal = self.inner.get_xy(), self.inner.cur_goal_xy
        cells = self.inner.xy_to_ij(here), self.inner.xy_to_ij(goal)
        if cells not in self._next_cell:  # the oracle searches the whole maze on every call
            self._next_cell[cells] = self.inner.get_oracle_subgoal(here, goal)[0]
        direction = self._next_cell[cells] - here
        return direction / (np.linalg.norm(direction) + 1e-6) + self.rng.normal(0, MAZE_NOISE, 2)

    def after_step(self, info: dict[str, Any]) -> None:
        if info["success"] and self.name.kind == "navigate":
            self.inner.set_goal(tuple(self.rng.choice(self.goal_cells)))


class ArmRecipe(Recipe):
    """Solves random subtasks: `play` with noisy plans, and `noisy` with noisy feedback control."""

    def __init__(self, name: Name) -> None:
        super().__init__(name, mode="data_collection")
        self.is_scene, self.is_puzzle = "scene" in name.family, "puzzle" in name.family
        self.random_share = 0.2 if self.is_puzzle else 0.1

    def begin(self, observation: Array, info: dict[str, Any]) -> None:
        self.stacking = self.rng.uniform(*STACKING.get(_variant(self.name), (0.5, 0.5)))
        self.noise = self.rng.uniform(0, ARM_NOISE) * NOISE_SHAPE
        self._start_oracle(observation, info)

    def act(self, observation: Array, info: dict[str, Any]) -> Array:
        if self.name.kind == "play":
            return self.oracle.select_action(observation, info)
        if self.rng.random() < self.random_share:
            return self.rng.uniform(-1, 1, len(self.noise))
        return self.rng.normal(self.oracle.select_action(observation, info), self.noise)

    def after_step(self, info: dict[str, Any]) -> None:
        if self.oracle.done:
            self._start_oracle(*self.inner.set_new_target(p_stack=self.stacking))

    def accepts(self, table: dict[str, Array]) -> bool:
        """In the scene, the cube must stay in the camera's view unless it is in the drawer."""
        if not self.is_scene:
            return True
        side, height = table["qpos"][:, 15], table["qpos"][:, 16]
        in_drawer = (height >= 0.06) & (height <= 0.08)
        return bool(((side < 0.29) & ((side > -0.3) | in_drawer)).all())

    def _start_oracle(self, observation: Array, info: dict[str, Any]) -> None:
        """Start the oracle for the subtask that the env has set."""
        target = info["privileged/target_task"]
        settings: dict[str, Any] = {"gripper_always_closed": True} if self.is_puzzle else {}
        if self.name.kind == "play":
            style, settings = "plan", settings | {"noise": ARM_NOISE, "noise_smoothing": 0.5}
        else:
            style, settings = "markov", settings | {"min_norm": 0.4}
            settings |= {"max_step": 100} if self.is_scene and target == "cube" else {}
        module = importlib.import_module(f"ogbench.manipspace.oracles.{style}.{target}_{style}")
        oracle = getattr(module, f"{target.title()}{style.title()}Oracle")
        self.oracle = oracle(env=self.env, **settings)
        self.oracle.reset(observation, info)


def _variant(name: Name) -> str:
    return name.family.rpartition("-")[2]

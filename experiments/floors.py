"""The floors of tasks: the success of random actions and, in mazes, of steering at the goal.

Episodes are those on which the runs of seed 1 are evaluated, and success counts as it does there.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from experiments import ant_routes, manipulation, mazes
from experiments.harness import SEEDS, Measurement, Row
from hrl.core.seeds import spawn
from hrl.envs.make import make_env
from hrl.study import suites

EPISODES, ANT_EPISODES = 50, 20
ROBOTS = (*(f"Fetch{x}-v4" for x in ("Reach", "Push", "PickAndPlace", "Slide")), "HandReach-v3")
UNSTEERED = ("Ant", "Image", "MiniGrid", "play", "Workbench", "panda")
Controller = Callable[[Any, Any], np.ndarray]
"""Gives an action from the offset to the goal, shape [2], and the env's action space."""
Tasks = Iterator[tuple[str, Row, str, list[Row | None]]]
"""Each env with its arguments, and a name and the reset options of a set of episodes."""


def random(offset: None, space: Any) -> np.ndarray:
    return space.sample()


def straight(offset: np.ndarray, space: Any) -> np.ndarray:
    """Push straight at the goal, ignoring walls, and ease off within one unit of it."""
    return offset / max(float(np.linalg.norm(offset)), 1.0)


def offset_in(seen: Any, goal: np.ndarray | None) -> np.ndarray:
    return seen["desired_goal"] - seen["achieved_goal"] if goal is None else goal - seen


def succeeds(
    env: Any, controller: Controller, seed: int, options: Row | None, at_the_end: bool = False
) -> bool:
    seen, info = env.reset(seed=seed, options=options)
    env.action_space.seed(seed)
    goal, over = info.get("goal"), False
    while not over:
        offset = None if controller is random else offset_in(seen, goal)
        seen, _, terminated, truncated, info = env.step(controller(offset, env.action_space))
        over = terminated or truncated
        if info.get("success", info.get("is_success")) and (over or not at_the_end):
            return True
    return False


def tasks() -> Tasks:
    for name in (*(f"PointMaze_{x}-v3" for x in mazes.FAR_GOALS), *mazes.ANT_MAZES):
        yield name, {}, "random pairs", [None]
        yield name, {}, "far pair", [mazes.far_pair(name)]
    for size in ("medium", "large"):
        yield f"pointmaze-{size}-v0", {}, "five tasks", list(mazes.OGBENCH_TASKS.values())
    for size, distance in ((10, 22), (20, 80)):
        for seed in SEEDS:
            settings = {"size": size, "distance": distance, "maze_seed": seed}
            yield "hrl/WallMaze-v0", settings, f"{size}x{size}, seed {seed}", [None]


def detours() -> Tasks:
    for name, task in suites.read("mazes")[0].tasks.items():
        yield name, {}, "detour pairs", task.protocol["eval.scenarios"]["detour"]


def harder() -> Tasks:
    for size in ("giant", "teleport"):
        yield f"pointmaze-{size}-v0", {}, "five tasks", list(mazes.OGBENCH_TASKS.values())
    for name in ("AntMaze_UMaze-v5", "AntMaze_Large-v5"):
        yield name, {}, "detour pairs", mazes.detour_pairs(name)
    for name in ("hrl/KeyChest-v0", "hrl/ImageMaze-v0", "MiniGrid-DoorKey-16x16-v0"):
        yield name, {}, "its own", [None]


def with_objects() -> Tasks:
    for family in manipulation.EPISODES:
        yield f"{family}-play-v0", {}, "five tasks", list(mazes.OGBENCH_TASKS.values())
    for name in (manipulation.BENCH, manipulation.PANDA):
        yield name, {}, "its own", [None]


def measure(listed: Callable[[], Tasks], folder: Path, quick: bool) -> Iterator[Row]:
    for name, settings, episodes, scenarios in listed():
        if quick:
            settings, scenarios = settings | {"max_episode_steps": 5}, scenarios[:1]
        count = 1 if quick else EPISODES // len(scenarios)
        seeds = [spawn(SEEDS[0], "eval", number) % 2**31 for number in range(count)]
        row: Row = {"env": name, "episodes": episodes}
        with contextlib.closing(make_env(name, settings)) as env:
            for controller in [random] if any(x in name for x in UNSTEERED) else [random, straight]:
                outcomes = [succeeds(env, controller, x, y) for y in scenarios for x in seeds]
                row[controller.__name__] = float(np.mean(outcomes))
        yield row


def measure_ants(folder: Path, quick: bool) -> Iterator[Row]:
    seeds = [spawn(SEEDS[0], "eval", x) % 2**31 for x in range(1 if quick else ANT_EPISODES)]
    for name, routes in ant_routes.ROUTES.items():
        with contextlib.closing(make_env(name, {"max_episode_steps": 5} if quick else {})) as env:
            outcomes = {"random": [succeeds(env, random, x, None) for x in seeds]}
            for label, route in zip(("solution", "direct"), routes, strict=True):
                outcomes[label] = [ant_routes.walk(env, route, x)[0] for x in seeds]
        yield {"env": name} | {label: float(np.mean(x)) for label, x in outcomes.items()}


def measure_robots(folder: Path, quick: bool) -> Iterator[Row]:
    seeds = [spawn(SEEDS[0], "eval", x) % 2**31 for x in range(1 if quick else EPISODES)]
    for name in ROBOTS[: 1 if quick else None]:
        with contextlib.closing(make_env(name)) as env:
            outcomes = [succeeds(env, random, x, None, at_the_end=True) for x in seeds]
        yield {"env": name, "random": float(np.mean(outcomes))}


EXPERIMENTS = [
    Measurement("robot_floors", "Random actions on Fetch and the hand.", measure_robots),
    Measurement("floors", __doc__, functools.partial(measure, tasks)),
    Measurement("detours", "The floors of the suite `mazes`.", functools.partial(measure, detours)),
    Measurement("hard_floors", "Those of the harder tasks.", functools.partial(measure, harder)),
    Measurement("arm_floors", "Those with objects.", functools.partial(measure, with_objects)),
    Measurement("ant_floors", "Random actions and scripted routes for the ant.", measure_ants),
]

"""Learning from data that is recorded here: navigation, mixed quality, and demonstrations."""

from collections.abc import Callable
from typing import Any

import numpy as np

import hrl
from experiments.harness import (
    EXAMPLES,
    LAST_STEP,
    RETURN,
    Experiment,
    Recording,
    Row,
    Variant,
    presets,
)
from experiments.mazes import OGBENCH_TASKS

PICK = "FetchPickAndPlace-v4"
DEMOS = Recording("demos.h5", PICK, [{"policy": "pick-and-place", "episodes": 100, "noise": 0.1}])
Policy = Callable[[Any, Any], Any]


def navigation(maze: str) -> Variant:
    env = f"pointmaze-{maze}-v0"
    data = Recording(f"{maze}.npz", env, [{"policy": "navigate", "episodes": 300, "noise": 0.5}])
    return Variant(f"planner-{maze}", "planner", env, 3_000, dataset=data)


def mixed_quality(
    name: str, env: str, preset: str, target: float, policies: list[Policy], **noise: float
) -> Experiment:
    """A preset beside cloning. The data has as many steps of each policy as of random actions."""
    parts = [{"policy": policy, "steps": 10_000, **noise} for policy in (*policies, "random")]
    data = Recording("mixed.h5", env, parts)

    def of_the_data(variant: str, run: hrl.Result) -> Row:
        dataset = hrl.load_dataset(run.path.parent / "data" / data.name)
        return {"return of the data": float(np.sum(dataset.rewards)) / len(dataset.lengths)}

    return Experiment(
        name,
        f"{env}, offline: a step is an update",
        RETURN,
        target,
        presets(f"{preset} bc", env, 6_000, dataset=data),
        every=1_500,
        episodes=20,
        overrides={"eval.num_envs": 20},
        details=of_the_data,
    )


def balance(observation, info):
    """Balance the pendulum near the top. Alone it is a poor policy, since it never swings up."""
    cos, sin, speed = observation
    return np.clip([-10 * np.arctan2(sin, cos) - 2 * speed], -2, 2)


def swing_up(observation, info):
    cos, _, speed = observation
    lacking = 15 * (1 - cos) - speed**2 / 2
    return balance(observation, info) if cos > 0.85 else np.clip([lacking * np.sign(speed)], -2, 2)


def steady(observation, info):
    return int(observation @ [0.05, 0.2, 3, 1] > 0)


def by_angle(observation, info):
    """A poor policy for CartPole, which ignores how fast the pole falls."""
    return int(observation[2] > 0)


EXPERIMENTS = [
    Experiment(
        "offline_mazes",
        "OGBench's point mazes, offline: a step is an update",
        {"eval/tasks": "success over the five tasks"},
        target=0.9,
        every=1_000,
        episodes=10,
        variants=[navigation("medium"), navigation("large")],
        overrides={"eval.scenarios": OGBENCH_TASKS},
        means={"eval/tasks": [f"eval/{task}/success_any" for task in OGBENCH_TASKS]},
    ),
    mixed_quality("offline_pendulum", "Pendulum-v1", "bcq", -300, [swing_up, balance], noise=0.3),
    mixed_quality(
        "offline_cart_pole", "CartPole-v1", "discrete-bcq", 400, [steady, by_angle], epsilon=0.5
    ),
    Experiment(
        "demonstrations",
        f"{PICK}, with 100 demonstrations",
        LAST_STEP,
        target=0.9,
        every=5_000,
        variants=[Variant("her", EXAMPLES / "demonstrations.yaml", PICK, 25_000, dataset=DEMOS)],
    ),
]

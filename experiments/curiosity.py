"""Goal selection in wall mazes, where each seed has its own maze, and a novelty bonus."""

import math

import hrl
from experiments.harness import (
    ANY_STEP,
    EXAMPLES,
    RETURN,
    Experiment,
    Row,
    Variant,
    presets,
)

WALLS, PLANNER = "hrl/WallMaze-v0", EXAMPLES / "wall_planner.yaml"
CAR, TEN_SEEDS = "MountainCar-v0", range(1, 11)
OTHER_SCORES = ("skew-fit", "min-value", "intermediate", "prediction-error", "uniform")
NO_SELECTION = {"agent.goals": None}
"""The baseline is `mega` with no goal selection, so it always pursues the task's goal."""


def coverage(variant: str, run: hrl.Result) -> Row:
    counts = [x for row in run.metrics for key, x in row.items() if key.endswith("/coverage")]
    return {"coverage": counts[-1]} if counts else {}


def first_flag(variant: str, run: hrl.Result) -> Row:
    """Find when training first reaches the flag, which gives a return above -200."""
    steps = [row["step"] for row in run.metrics if row.get("train/return", -200) > -200]
    return {"first flag": min(steps, default=math.inf)}


EXPERIMENTS = [
    Experiment(
        "omega_maze",
        "omega on 10x10 wall mazes, to the end of its budget",
        ANY_STEP,
        target=0.9,
        every=5_000,
        variants=presets("omega", WALLS, 150_000, seeds=range(1, 6)),
        overrides={"eval.num_envs": 50},
        seeded="env_kwargs.maze_seed",
        details=coverage,
    ),
    Experiment(
        "wall_maze",
        "10x10 wall mazes, goal 22 cells away",
        ANY_STEP,
        target=0.9,
        every=5_000,
        variants=[
            Variant("mega", "mega", WALLS, 50_000),
            *(Variant(x, "mega", WALLS, 50_000, {"agent.goals": x}, [1]) for x in OTHER_SCORES),
            Variant("no-selection", "mega", WALLS, 50_000, NO_SELECTION),
            Variant("planner", PLANNER, WALLS, 50_000),
            Variant("hac", EXAMPLES / "wall_hac.yaml", WALLS, 120_000, seeds=[1]),
        ],
        overrides={"eval.num_envs": 50},
        seeded="env_kwargs.maze_seed",
        details=coverage,
    ),
    Experiment(
        "large_wall_maze",
        "20x20 wall mazes, goal 80 cells away",
        ANY_STEP,
        target=0.9,
        every=20_000,
        variants=[Variant("planner", PLANNER, WALLS, 400_000)],
        overrides={"env_kwargs": {"size": 20, "distance": 80}},
        seeded="env_kwargs.maze_seed",
    ),
    Experiment(
        "mountain_car",
        CAR,
        RETURN,
        target=-150,
        every=5_000,
        episodes=10,
        variants=[
            Variant(name, "dqn", CAR, 40_000, settings, TEN_SEEDS)
            for name, settings in (("dqn-rnd", {"agent.stages": ["rnd"]}), ("dqn", {}))
        ],
        overrides={"num_envs": 4, "log.every": 200},
        details=first_flag,
    ),
]

"""Goal selection in wall mazes, where each seed has its own maze, and a novelty bonus."""

import math

import hrl
from experiments import EARLIER_HER, EARLIER_MEGA, mazes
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
AS_MEGA = mazes.FLAT | {"agent.learner.batch_size": 192, "agent.learner.actor_every": 2}
"""The same updates for the baseline."""


def coverage(variant: str, run: hrl.Result) -> Row:
    counts = [x for row in run.metrics for key, x in row.items() if key.endswith("/coverage")]
    return {"coverage": counts[-1]} if counts else {}


def first_flag(variant: str, run: hrl.Result) -> Row:
    """When training first reaches the flag: such an episode pays more than -200."""
    steps = [row["step"] for row in run.metrics if row.get("train/return", -200) > -200]
    return {"first flag": min(steps, default=math.inf)}


EXPERIMENTS = [
    Experiment(
        "omega_maze",
        "omega on 10x10 wall mazes, to the end of its budget",
        ANY_STEP,
        target=0.9,
        every=5_000,
        variants=presets("omega", WALLS, 150_000, seeds=range(1, 6), stop_at_target=False),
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
            Variant("mega", EARLIER_MEGA, WALLS, 150_000),
            Variant("omega", EARLIER_MEGA, WALLS, 150_000, {"agent.goals.omega": True}),
            *(
                Variant(x, EARLIER_MEGA, WALLS, 80_000, {"agent.goals": x}, [1])
                for x in OTHER_SCORES
            ),
            Variant("planner", PLANNER, WALLS, 150_000),
            Variant("hac", EXAMPLES / "wall_hac.yaml", WALLS, 150_000, seeds=[1]),
            Variant("her", EARLIER_HER, WALLS, 150_000, AS_MEGA, seeds=[1]),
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
        variants=[Variant("planner", PLANNER, WALLS, 500_000)],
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
            Variant(name, "dqn", CAR, 40_000, settings, TEN_SEEDS, stop_at_target=False)
            for name, settings in (("dqn-rnd", {"agent.stages": ["rnd"]}), ("dqn", {}))
        ],
        overrides={"num_envs": 4, "log.every": 200},
        details=first_flag,
    ),
]

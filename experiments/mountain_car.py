"""How soon `dqn` first reaches the flag in training, with and without a novelty bonus."""

import math

import hrl
from experiments.harness import Experiment, Row, Variant

ENV, SEEDS = "MountainCar-v0", range(1, 11)


def first_flag(variant: str, run: hrl.Result) -> Row:
    """An episode that pays more than -200 has ended at the flag."""
    steps = [row["step"] for row in run.metrics if row.get("train/return", -200) > -200]
    return {"first flag": min(steps, default=math.inf)}


EXPERIMENT = Experiment(
    name="mountain_car",
    title=ENV,
    metrics={"eval/return": "return"},
    target=-150,
    variants=[
        Variant("dqn-rnd", "dqn", ENV, 40_000, {"agent.stages": ["rnd"]}, SEEDS, False),
        Variant("dqn", "dqn", ENV, 40_000, {}, SEEDS, False),
    ],
    overrides={"num_envs": 4, "log.every": 200, "eval.every": 5_000, "eval.episodes": 10},
    details=first_flag,
)

if __name__ == "__main__":
    EXPERIMENT.main()

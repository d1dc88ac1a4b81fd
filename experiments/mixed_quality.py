"""What the two batch-constrained experiments share: data of which only a third is any good."""

from collections.abc import Callable
from typing import Any

import numpy as np

import hrl
from experiments.harness import Experiment, Recording, Row, Variant

Policy = Callable[[Any, Any], Any]


def experiment(
    name: str, env: str, preset: str, target: float, policies: list[Policy], **noise: float
) -> Experiment:
    """The data has as many steps of each policy, with noise, as of random actions."""
    parts = [{"policy": policy, "steps": 10_000, **noise} for policy in (*policies, "random")]
    data = Recording("mixed.h5", env, parts)

    def of_the_data(variant: str, run: hrl.Result) -> Row:
        dataset = hrl.load_dataset(run.path.parent / "data" / data.name)
        return {"return of the data": float(np.sum(dataset.rewards)) / len(dataset.lengths)}

    return Experiment(
        name=name,
        title=f"{env}, offline: a step is an update",
        metrics={"eval/return": "return"},
        target=target,
        variants=[
            Variant(x, x, env, 6000, stop_at_target=False, dataset=data) for x in (preset, "bc")
        ],
        overrides={"eval.every": 1500, "eval.episodes": 20, "eval.num_envs": 20},
        details=of_the_data,
    )

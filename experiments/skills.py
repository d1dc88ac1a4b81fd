"""Skills learned with no reward from a fixed start, and then a new master over them, frozen."""

import statistics
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial import ConvexHull

import hrl
from experiments import mazes
from experiments.harness import EXAMPLES, QUICK, WINDOW, Experiment, Row, Variant
from hrl.envs.make import make_env

ENV, START, EPISODES = "PointMaze_Open-v3", {"reset_cell": (2, 3)}, 48
ACCURACY = "eval/below/diayn/accuracy"


def areas(act: Callable[[Any], Any], begin: Callable[[int], None], count: int) -> list[float]:
    """Of the convex hull of where episodes are after 50 steps, and at their end after 300."""
    env, places = make_env(ENV), np.zeros((300, count, 2))
    for episode in range(count):
        seen, _ = env.reset(seed=episode, options=START)
        begin(episode)
        for step in range(300):
            seen, *_ = env.step(act(seen))
            places[step, episode] = seen["achieved_goal"]
    return [ConvexHull(places[step], qhull_options="QJ").volume for step in (49, 299)]


def spread(variant: str, run: hrl.Result) -> Row:
    if variant not in ("diayn", "metra"):
        return {}
    policy, rng = hrl.load_policy(run.path), np.random.default_rng(0)
    count = 4 if run.step == QUICK["steps"] else EPISODES
    ours = areas(
        policy, lambda n: policy.reset(n % 8 if variant == "diayn" else rng.normal(size=2)), count
    )
    random = areas(lambda _: rng.uniform(-1, 1, 2), lambda _: None, count)
    names = [f"{who} area at {step}" for who in ("skills", "random") for step in (50, 300)]
    found = dict(zip(names, ours + random, strict=True))
    if variant == "diayn":
        found["accuracy"] = statistics.mean(row[ACCURACY] for row in run.evaluations[-WINDOW:])
    return found


def master_over(method: str) -> Variant:
    scoring = {"eval.every": 20_000, "eval.episodes": 50, "eval.num_envs": 25}
    settings = {"reset_options": START, **scoring}
    skills = Variant(method, method, ENV, 120_000, settings, stop_at_target=False)
    source = EXAMPLES / f"master_over_{method}.yaml"
    return Variant(
        f"over-{method}", source, ENV, 200_000, mazes.scoring("Open", 20_000), below=skills
    )


EXPERIMENT = Experiment(
    name="skills",
    title=f"A new master over frozen skills, {ENV}",
    metrics=mazes.METRICS,
    target=0.9,
    variants=[master_over("diayn"), master_over("metra")],
    overrides={},
    details=spread,
)

if __name__ == "__main__":
    EXPERIMENT.main()

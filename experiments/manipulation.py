"""`object-planner` on OGBench's arms, on PandaStack and at the workbench, beside flat agents."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import hrl
from experiments.harness import (
    SEEDS,
    SUCCESS,
    Experiment,
    Made,
    Measurement,
    Recording,
    Row,
    Runs,
    Variant,
)
from experiments.ogbench import FRESH, SCORES
from hrl.envs.make import make_env
from hrl.study import suites

EPISODES = {
    "cube-double": 300, "cube-triple": 300, "scene": 250,
    "puzzle-3x3": 100, "puzzle-4x4": 120, "puzzle-4x5": 120, "puzzle-4x6": 150,
}  # fmt: skip
"""The episodes of 1,000 steps in each dataset. The published files have 1,000 to 5,000."""
WHOLE = ("cube-double", "scene", "puzzle-4x4")
"""The datasets that are also run with whole observations as goals."""
TIMED = ("cube-triple", "scene", "puzzle-4x6")
"""The datasets on which the search is timed: the largest of each kind."""
ENVS = [*((x, f"{x}-play-oraclerep-v0") for x in EPISODES), *((x, f"{x}-play-v0") for x in WHOLE)]
AGENTS = {"object-planner": ({}, FRESH), "play": ({"eval.episodes": 10}, SEEDS[:1])}
ARMS = Experiment(
    "arms",
    "OGBench's arms, on play data made here: five tasks of 20 episodes, at the end.",
    SUCCESS,
    target=0,
    variants=[
        Variant(f"{preset}-{env}", preset, env, 30_000, overrides, seeds, dataset=data)
        for preset, (overrides, seeds) in AGENTS.items()
        for family, env in ENVS
        for data in [Made(f"{family}-play-v0", EPISODES[family])]
    ],
    every=10**6,
    episodes=20,
    overrides={"eval.num_envs": 10},
    also=SCORES,
)
BENCH, PANDA = "hrl/Workbench-v0", "experiments.panda:make"
PLAY, LITTLE_PLAY = (
    Recording(f"{count}.h5", BENCH, [{"policy": "tinker", "episodes": count, "noise": 0.1}], 600)
    for count in (100, 25)
)
STACKS = Recording(
    "stacks.h5", PANDA, [{"policy": "experiments.panda:stack", "episodes": 200, "noise": 0.05}], 200
)
OFTEN, ONE = {"eval.every": 1000}, SEEDS[:1]
PRACTICE = {"data.offline_steps": 5000, "eval.every": 5000}
WORKBENCH = Experiment(
    "workbench",
    BENCH,
    SUCCESS,
    target=0.9,
    variants=[
        Variant("from-play", "object-planner", BENCH, 4000, OFTEN, dataset=PLAY),
        Variant("play", "play", BENCH, 20_000, {"eval.every": 5000}, ONE, dataset=PLAY),
        Variant("practice", "object-planner", BENCH, 50_000, PRACTICE, dataset=LITTLE_PLAY),
        Variant("no-dataset", "object-planner", BENCH, 200_000, seeds=ONE),
    ],
    every=40_000,
)
STACKING = Experiment(
    "panda_stack",
    "PandaStack-v3, at a tolerance of 0.035",
    SUCCESS,
    target=0.9,
    variants=[
        Variant(
            "from-demos", "object-planner", PANDA, 30_000, {"eval.every": 10_000}, dataset=STACKS
        ),
        Variant("play", "play", PANDA, 40_000, {"eval.every": 10_000}, ONE, dataset=STACKS),
        Variant("no-dataset", "object-planner", PANDA, 500_000, seeds=ONE),
        Variant("her", "her", PANDA, 500_000, seeds=ONE),
    ],
    every=100_000,
    episodes=100,
)


def measure_arms(folder: Path, quick: bool, kept: Sequence[Row] = ()) -> Iterator[Row]:
    """A row for each run. A quick check trains only the first."""
    experiment = replace(ARMS, variants=ARMS.variants[: 1 if quick else None])
    yield from kept
    for row in experiment.curves(experiment.train_all(folder, quick, kept)):
        yield {(SCORES | SUCCESS).get(key, key): x for key, x in row.items()}


def measure_plans(folder: Path, quick: bool) -> Iterator[Row]:
    """The slowest first decision of each dataset's five tasks, which searches for a whole plan."""
    runs, seed = Runs(), FRESH[0]
    variants = {variant.name: variant for variant in ARMS.variants}
    for family in TIMED[: 1 if quick else None]:
        variant = variants[f"object-planner-{family}-play-oraclerep-v0"]
        ARMS.train(variant, seed, folder.with_name(f"{'quick-' * quick}{ARMS.name}"), quick, runs)
        policy, seconds = hrl.load_policy(runs[variant.name, seed].path), []
        with make_env(variant.env) as env:
            for task in range(1, 6):
                observation, info = env.reset(seed=0, options={"task_id": task})
                policy.reset()
                start = time.perf_counter()
                policy(observation, info)
                seconds.append(time.perf_counter() - start)
        yield {"env": variant.env, "seconds": max(seconds)}


def markdown(rows: Iterable[Row]) -> str:
    """The table in docs/results.md, with the published scores that the suites hold."""
    published = {
        env: max(scores.values())
        for suite in ("ogbench-manipulation", "ogbench-oraclerep")
        for env, scores in suites.read(suite)[0].published.scores.items()
    }
    last = {(row["variant"], int(row["seed"])): float(row["success"]) for row in rows}
    lines = [
        "| dataset | goals | episodes | `object-planner` | each seed | `play` | published best |"
    ]
    lines.append("|---" * 7 + "|")
    for family, env in ENVS:
        scores = [last[f"object-planner-{env}", seed] for seed in FRESH]
        cells = [
            f"{family}-play",
            "coordinates" if "oraclerep" in env else "whole observations",
            str(EPISODES[family]),
            f"**{sum(scores) / len(scores):.2f}**",
            ", ".join(f"{score:.2f}" for score in scores),
            f"{last[f'play-{env}', 1]:.2f}",
            f"{published[env]:.2f}" if env in published else "",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


EXPERIMENTS = [
    Measurement("arms", ARMS.title, measure_arms, can_keep=True),
    Measurement("plans", "The time that a search takes on OGBench's arms.", measure_plans),
    WORKBENCH,
    STACKING,
]

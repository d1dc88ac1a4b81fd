"""OGBench's datasets, made here, by its protocol: five tasks of 50 episodes, at the end."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from experiments import scrambled
from experiments.harness import Experiment, Made, Measurement, Row, Variant
from hrl.study import suites

SCORES = {f"eval/task{number}/success": f"task{number}" for number in range(1, 6)}
MEDIUM, LARGE = Made("pointmaze-medium-navigate-v0"), Made("pointmaze-large-navigate-v0")
STITCH = Made("pointmaze-large-stitch-v0")
HARDER = [
    Made(f"pointmaze-{x}-{y}-v0") for x in ("giant", "teleport") for y in ("navigate", "stitch")
]
CUBE, NOISY_CUBE = Made("cube-single-play-v0"), Made("cube-single-noisy-v0", 200)
FRESH = (4, 5, 6)
"""The seeds for tasks on which some of the seeds 1 to 3 were used in tuning."""
HIQL = {"agent.below.network.octaves": 3}


def run(
    preset: str, data: Made, updates: int, settings: Mapping[str, Any] | None = None
) -> Variant:
    name, overrides = f"{preset}-{data.name}", {"eval.every": updates, **(settings or {})}
    return Variant(name, preset, data.name, updates, overrides, dataset=data)


VARIANTS = [
    run("gcbc", MEDIUM, 10_000),
    run("gcivl", MEDIUM, 15_000),
    run("gciql", MEDIUM, 20_000),
    run("crl", MEDIUM, 10_000),
    run("qrl", MEDIUM, 10_000),
    run("hiql", MEDIUM, 15_000, HIQL),
    run("hiql", LARGE, 15_000, HIQL),
    run("qrl", LARGE, 10_000),
    run("qrl", STITCH, 10_000),
    *(run("latent-planner", data, 8_500) for data in HARDER[:2]),
    *(replace(run("latent-planner", data, 8_500), seeds=FRESH) for data in HARDER[2:]),
    replace(run("latent-planner", HARDER[1], 8_500, scrambled.SETTINGS), name="scrambled"),
    run("play", CUBE, 40_000),
    run("play", NOISY_CUBE, 20_000),
]
RUNS = Experiment(
    "ogbench",
    __doc__,
    {"eval/success": "success"},
    target=0,
    variants=VARIANTS,
    every=1,
    overrides={"eval.num_envs": 25},
    also=SCORES,
)


def measure(folder: Path, quick: bool, kept: Sequence[Row] = ()) -> Iterator[Row]:
    """A row for each evaluation. A quick check trains only the first."""
    experiment = replace(RUNS, variants=VARIANTS[: 1 if quick else None])
    yield from kept
    for row in experiment.curves(experiment.train_all(folder, quick, kept)):
        yield {(SCORES | {"eval/success": "success"}).get(key, key): x for key, x in row.items()}


def _size(variant: Variant) -> str:
    episodes = getattr(variant.dataset, "episodes", None)
    return f", {episodes} episodes" if episodes else ""


def markdown(rows: Iterable[Row]) -> str:
    """The table in docs/results.md, with the published scores that the suite holds."""
    point, arms = (suites.read(f"ogbench-{x}")[0].published for x in ("point", "manipulation"))
    published = {**point.scores, **arms.scores}
    last = {(row["variant"], int(row["seed"])): row for row in rows}
    lines = ["| dataset | preset | updates | mean | each seed | published | published best |"]
    lines.append("|---" * 7 + "|")
    for x in VARIANTS:
        runs, theirs = [last[x.name, seed] for seed in x.seeds], published[x.env]
        scores = [float(row["success"]) for row in runs]
        own = theirs.get(x.source.upper())
        cells = [
            x.env.removesuffix("-v0") + ", scrambled" * (x.name == "scrambled") + _size(x),
            f"`{x.source}`",
            f"{int(runs[0]['step']) / 1000:g}k",
            f"**{sum(scores) / len(scores):.2f}**",
            ", ".join(f"{score:.2f}" for score in scores),
            "" if own is None else f"{own:.2f}",
            f"{max(theirs.values()):.2f}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


EXPERIMENTS = [Measurement("ogbench", __doc__, measure, can_keep=True)]

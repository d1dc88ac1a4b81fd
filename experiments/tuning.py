"""Tries flat agents on the hierarchies' tasks, on one seed. The best of each is the baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from experiments import hierarchies, ogbench, scrambled, subtasks
from experiments.flat import BODY, CURIOUS, THINGS, horizon, offline_horizon
from experiments.harness import Experiment, Made, Measurement, Row
from hrl.store.record import git_commit

SEED = 100
TASKS = {x.name: x for x in (*hierarchies.EXPERIMENTS, *subtasks.EXPERIMENTS, ogbench.RUNS)}
Candidates = dict[str, tuple[str, dict]]
"""The preset and the settings of each, by name."""


def trial(
    task: str, candidates: Candidates, steps: int = 0, data: Made | None = None
) -> Experiment:
    """By default with the budget and the data of the task's first variant."""
    like = TASKS[task].variants[0]
    like = replace(like, env=data.name, dataset=data) if data else like
    like = replace(like, steps=steps or like.steps, seeds=[SEED])
    variants = [
        replace(like, name=name, source=preset, overrides=x | {"eval.every": like.steps})
        for name, (preset, x) in candidates.items()
    ]
    return replace(TASKS[task], name=data.name if data else task, variants=variants)


def hindsight(*gammas: float, rate: float | None = None, **more: object) -> Candidates:
    return {f"{x}-{g}": (x, horizon(g, rate) | more) for x in ("her", "omega") for g in gammas}


OFFLINE = {
    "qrl": ("qrl", {}),
    "gcivl": ("gcivl", {}),
    "gcivl-0.995-octaves": ("gcivl", offline_horizon(0.995) | {"agent.network.octaves": 3}),
}
GIANT, TELEPORT = ({x: OFFLINE[x]} for x in ("qrl", "gcivl"))
"""The one try on each maze's `navigate` data."""
SCRAMBLED = {"qrl-scrambled": ("qrl", scrambled.SETTINGS)}
ANTS = hindsight(0.99, rate=0.25, num_envs=20, **BODY)
TRIALS = [
    trial("large_maze", hindsight(0.96, 0.99, rate=0.5)),
    trial("ant_maze", ANTS),
    trial("legged", {"her-0.99": ANTS["her-0.99"]}),  # the better one in the U maze
    trial(
        "image_maze",
        {
            x: (x, {"task.radius": 0.5} | (offline_horizon(0.9) if x != "gcbc" else {}))
            for x in ("gcbc", "gcivl", "gciql")
        },  # in hindsight, only an equal image is the goal
        3_000,
    ),
    trial(
        "key_chest", {"her-0.96": ("her", horizon(0.96, 0.1)), **hindsight(0.99, rate=0.1)}, 300_000
    ),
    trial(
        "door_key",
        {
            "dqn-rnd": ("dqn", CURIOUS | horizon(0.99, 0.1)),
            "ppo": ("ppo", THINGS | horizon(0.99)),
            "ppo-rnd": ("ppo", CURIOUS | horizon(0.99)),
        },
    ),
    *(
        trial("ogbench", candidates, 10_000, data)
        for data, candidates in zip(
            ogbench.HARDER, (GIANT, OFFLINE | SCRAMBLED, TELEPORT, OFFLINE), strict=True
        )
    ),
]


def measure(folder: Path, quick: bool, kept: Sequence[Row] = ()) -> Iterator[Row]:
    """A quick check tries only the first task."""
    commit, dash, dirty = str(git_commit()).partition("-")
    commit = commit[:10] + dash + dirty
    for experiment in TRIALS[: 1 if quick else None]:
        yield from (own := [row for row in kept if row["task"] == experiment.name])
        done = [{"variant": row["candidate"], "seed": SEED} for row in own]
        for (name, _), run in experiment.train_all(folder / experiment.name, quick, done).items():
            last = run.evaluations[-1]
            scores = {"success": last[next(iter(experiment.metrics))]}
            if "eval/success_any" in experiment.also:
                scores["on random pairs"] = last["eval/success_any"]
            which = {"task": experiment.name, "candidate": name, "commit": commit}
            yield {**which, "steps": run.step, **scores}


EXPERIMENTS = [Measurement("tuning", __doc__, measure, can_keep=True)]

"""Learning from navigation data, on OGBench's point mazes and their five tasks."""

from collections.abc import Sequence

from experiments.harness import SEEDS, Experiment, Recording, Variant

TASKS = {f"task{n}": {"task_id": n} for n in range(1, 6)}
UPDATES = 15_000


def variants(maze: str, presets: list[str], seeds: Sequence[int] = SEEDS) -> list[Variant]:
    env = f"pointmaze-{maze}-v0"
    data = Recording(f"{maze}.npz", env, [{"policy": "navigate", "episodes": 300, "noise": 0.5}])
    budgets = {preset: 3000 if preset == "planner" else UPDATES for preset in presets}
    return [
        Variant(f"{x}-{maze}", x, env, n, {"eval.every": n // 3}, seeds, False, dataset=data)
        for x, n in budgets.items()
    ]


EXPERIMENT = Experiment(
    name="offline_mazes",
    title="OGBench's point mazes, offline: a step is an update",
    metrics={"eval/tasks": "success over the five tasks"},
    means={"eval/tasks": [f"eval/{task}/success_any" for task in TASKS]},
    target=0.9,
    variants=[
        *variants("medium", ["gcbc", "hiql", "planner"]),
        *variants("medium", ["gciql", "crl"], seeds=[1]),
        *variants("large", ["planner"]),
        *variants("large", ["hiql"], seeds=[1]),
    ],
    overrides={"eval.episodes": 10, "eval.scenarios": TASKS},
)

if __name__ == "__main__":
    EXPERIMENT.main()

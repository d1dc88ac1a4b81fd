"""Learning from navigation data, on OGBench's point mazes and their five tasks."""

from experiments.harness import Experiment, Recording, Variant

TASKS = {f"task{n}": {"task_id": n} for n in range(1, 6)}
UPDATES = 15_000


def variants(maze: str, presets: list[str]) -> list[Variant]:
    env = f"pointmaze-{maze}-v0"
    data = Recording(f"{maze}.npz", env, [{"policy": "navigate", "episodes": 300, "noise": 0.5}])
    budgets = {preset: 3000 if preset == "planner" else UPDATES for preset in presets}
    return [
        Variant(
            f"{x}-{maze}", x, env, n, {"eval.every": n // 3}, stop_at_target=False, dataset=data
        )
        for x, n in budgets.items()
    ]


EXPERIMENT = Experiment(
    name="offline_mazes",
    title="OGBench's point mazes, offline: a step is an update",
    metrics={"eval/tasks": "success over the five tasks"},
    means={"eval/tasks": [f"eval/{task}/success_any" for task in TASKS]},
    target=0.9,
    variants=[
        *variants("medium", ["gcbc", "gciql", "crl", "hiql", "planner"]),
        *variants("large", ["hiql", "planner"]),
    ],
    overrides={"eval.episodes": 10, "eval.scenarios": TASKS},
)

if __name__ == "__main__":
    EXPERIMENT.main()

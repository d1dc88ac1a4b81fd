"""A flat agent and the three subgoal hierarchies, on one maze."""

from experiments import mazes
from experiments.harness import Experiment, Variant

ENV = "PointMaze_Medium-v3"
FOR_MAZES = mazes.FLAT | {"agent.learner.gamma": 0.99, "agent.learner.updates_per_step": 0.1}
"""A second try for the flat baseline: it looks further ahead, and updates as the others do."""

EXPERIMENT = Experiment(
    name="medium_maze",
    title=ENV,
    metrics=mazes.METRICS,
    target=0.85,
    variants=[
        Variant("planner", "planner", ENV, 300_000, {"eval.every": 10_000}),
        Variant("hac", "hac", ENV, 300_000),
        Variant("her", "her", ENV, 300_000, mazes.FLAT, seeds=[1]),
        Variant("her-gamma-0.99", "her", ENV, 300_000, FOR_MAZES, seeds=[1]),
        Variant("hiro", "hiro", ENV, 300_000, seeds=[1]),
    ],
    overrides=mazes.scoring("Medium", every=20_000),
)

if __name__ == "__main__":
    EXPERIMENT.main()

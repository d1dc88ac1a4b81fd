"""The planner against flat hindsight on the large maze, and on a walker from another maze."""

from experiments import mazes
from experiments.harness import Experiment, Variant

ENV = "PointMaze_Large-v3"
UNSCORED = {"eval.every": 0, "eval.scenarios": {}}
FAR_SIGHTED = mazes.FLAT | {"agent.learner.gamma": 0.995}
WALKER = Variant("walker", "planner", "PointMaze_Open-v3", 10_000, UNSCORED, stop_at_target=False)

EXPERIMENT = Experiment(
    name="large_maze",
    title=ENV,
    metrics=mazes.METRICS,
    target=0.9,
    variants=[
        Variant("planner", "planner", ENV, 60_000, stop_at_target=False),
        Variant(
            "reused-walker", "planner", ENV, 50_000, {"agent.below.frozen": True}, below=WALKER
        ),
        Variant("her", "her", ENV, 60_000, mazes.FLAT, seeds=[1]),
        Variant("her-gamma-0.995", "her", ENV, 60_000, FAR_SIGHTED, seeds=[1]),
    ],
    overrides=mazes.scoring("Large", every=10_000),
)

if __name__ == "__main__":
    EXPERIMENT.main()

"""`planner`, unchanged, on the smaller point mazes."""

from experiments import mazes
from experiments.harness import Experiment, Variant

EXPERIMENT = Experiment(
    name="planner_mazes",
    title="The planner on the smaller point mazes",
    metrics=mazes.METRICS,
    target=0.9,
    variants=[
        Variant(maze, "planner", f"PointMaze_{maze}-v3", 60_000, mazes.scoring(maze, every=5_000))
        for maze in ("Open", "UMaze", "Medium")
    ],
    overrides={},
)

if __name__ == "__main__":
    EXPERIMENT.main()

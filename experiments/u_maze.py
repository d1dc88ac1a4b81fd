"""`her`, unchanged, on the smallest maze with a detour."""

from experiments import mazes
from experiments.harness import Experiment, Variant

EXPERIMENT = Experiment(
    name="u_maze",
    title="PointMaze_UMaze-v3",
    metrics=mazes.METRICS,
    target=0.9,
    variants=[Variant("her", "her", "PointMaze_UMaze-v3", 150_000)],
    overrides=mazes.scoring("UMaze", every=5_000),
)

if __name__ == "__main__":
    EXPERIMENT.main()

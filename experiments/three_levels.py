"""HAC on three levels."""

from experiments import mazes
from experiments.harness import EXAMPLES, Experiment, Variant

EXPERIMENT = Experiment(
    name="three_levels",
    title="HAC on three levels, PointMaze_UMaze-v3",
    metrics=mazes.METRICS,
    target=0.9,
    variants=[Variant("hac-3", EXAMPLES / "three_levels.yaml", "PointMaze_UMaze-v3", 300_000)],
    overrides=mazes.scoring("UMaze", every=10_000),
)

if __name__ == "__main__":
    EXPERIMENT.main()

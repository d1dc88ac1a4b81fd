"""`hiro` with and without its off-policy correction."""

from experiments import mazes
from experiments.harness import Experiment, Variant

ENV = "PointMaze_UMazeDense-v3"

EXPERIMENT = Experiment(
    name="hiro",
    title=ENV,
    metrics=mazes.METRICS,
    target=0.9,
    variants=[
        Variant("hiro", "hiro", ENV, 300_000),
        Variant("no-correction", "hiro", ENV, 300_000, {"agent.stages": ["value-range"]}),
    ],
    overrides=mazes.scoring("UMaze", every=20_000),
)

if __name__ == "__main__":
    EXPERIMENT.main()

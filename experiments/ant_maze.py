"""An ant learns to walk and to cross the U maze, and then that walker maps the medium one."""

from experiments import mazes
from experiments.harness import EXAMPLES, Experiment, Variant

ANT = EXAMPLES / "ant_maze.yaml"
U_MAZE = Variant("u-maze", ANT, "AntMaze_UMaze-v5", 300_000, mazes.scoring("UMaze", every=20_000))
REUSED = {**mazes.scoring("Medium", every=40_000), "agent.below.frozen": True}

EXPERIMENT = Experiment(
    name="ant_maze",
    title="Ant mazes",
    metrics=mazes.METRICS,
    target=0.8,
    variants=[
        U_MAZE,
        Variant("medium", ANT, "AntMaze_Medium-v5", 120_000, REUSED, seeds=[1], below=U_MAZE),
    ],
    overrides={},
)

if __name__ == "__main__":
    EXPERIMENT.main()

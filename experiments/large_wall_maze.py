"""The planner under goal selection, where the goal is 80 cells away. Each seed has its own maze."""

from experiments.harness import EXAMPLES, Experiment, Variant

EXPERIMENT = Experiment(
    name="large_wall_maze",
    title="20x20 wall mazes, goal 80 cells away",
    metrics={"eval/success_any": "success"},
    target=0.9,
    variants=[Variant("planner", EXAMPLES / "wall_planner.yaml", "hrl/WallMaze-v0", 500_000)],
    overrides={
        "eval.every": 20_000,
        "eval.episodes": 50,
        "env_kwargs": {"size": 20, "distance": 80},
    },
    seeded="env_kwargs.maze_seed",
)

if __name__ == "__main__":
    EXPERIMENT.main()

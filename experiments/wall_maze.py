"""Goal selection where the goal is 22 cells away. Each seed has its own maze."""

import hrl
from experiments import mazes
from experiments.harness import EXAMPLES, Experiment, Row, Variant

ENV, STEPS, BRIEF = "hrl/WallMaze-v0", 150_000, 80_000
OTHER_SCORES = ("min-value", "intermediate", "prediction-error", "uniform")
AS_MEGA = mazes.FLAT | {"agent.learner.batch_size": 192, "agent.learner.actor_every": 2}
"""The same updates for the baseline."""


def coverage(variant: str, run: hrl.Result) -> Row:
    counts = [x for row in run.metrics for key, x in row.items() if key.endswith("/coverage")]
    return {"coverage": counts[-1]} if counts else {}


EXPERIMENT = Experiment(
    name="wall_maze",
    title="10x10 wall mazes, goal 22 cells away",
    metrics={"eval/success_any": "success"},
    target=0.9,
    variants=[
        Variant("mega", "mega", ENV, STEPS),
        Variant("omega", "omega", ENV, STEPS),
        Variant("skew-fit", "skew-fit", ENV, BRIEF, seeds=[1]),
        *(Variant(x, "mega", ENV, BRIEF, {"agent.goals": x}, seeds=[1]) for x in OTHER_SCORES),
        Variant("planner", EXAMPLES / "wall_planner.yaml", ENV, STEPS),
        Variant("hac", EXAMPLES / "wall_hac.yaml", ENV, STEPS, seeds=[1]),
        Variant("her", "her", ENV, STEPS, AS_MEGA, seeds=[1]),
    ],
    overrides={"eval.every": 5_000, "eval.episodes": 50, "eval.num_envs": 50},
    seeded="env_kwargs.maze_seed",
    details=coverage,
)

if __name__ == "__main__":
    EXPERIMENT.main()

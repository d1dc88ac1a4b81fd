"""What the maze experiments share: every maze is scored on random pairs and on a far pair."""

from typing import Any

FAR_GOALS = {"Open": (3, 5), "UMaze": (3, 1), "Medium": (6, 6), "Large": (7, 10)}
METRICS = {"eval/success_any": "success, random pairs", "eval/far/success_any": "success, far pair"}


def scoring(maze: str, every: int) -> dict[str, Any]:
    far = {"reset_cell": (1, 1), "goal_cell": FAR_GOALS[maze]}
    return {
        "eval.every": every,
        "eval.episodes": 50,
        "eval.num_envs": 25,
        "eval.scenarios.far": far,
        # Success counts on any step, so an episode may end at the goal. Training keeps the default.
        "eval.env_kwargs.continuing_task": False,
    }


FLAT = {
    "agent.learner.gamma": 0.98,
    "agent.learner.tau": 0.05,
    "agent.learner.batch_size": 256,
    "agent.learner.updates_per_step": 0.5,
    "agent.learner.actor_every": 1,
    "agent.learner.averaged_over": None,
    "agent.relabel.still_share": 0.25,
    "agent.losses.0.weight": 0.1,
    "agent.explore.0": {"type": "gaussian", "std": 0.2},
    "agent.explore.1.p": 0.1,
    "agent.explore.2.steps": 5000,
}
"""`her` as the flat baseline: white noise, and updates nearer in number to the hierarchies'."""

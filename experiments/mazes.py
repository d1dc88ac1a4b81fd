"""What the maze experiments share: a maze is scored on random pairs, and on far ones."""

import re
from typing import Any

from experiments.harness import Experiment, Variant
from hrl.study import suites

FAR_GOALS = {"Open": (3, 5), "UMaze": (3, 1), "Medium": (6, 6), "Large": (7, 10)}
ANT_MAZES = ("AntMaze_UMaze-v5", "AntMaze_Medium-v5")
OGBENCH_TASKS = {f"task{n}": {"task_id": n} for n in range(1, 6)}
METRICS = {"eval/success_any": "success, random pairs", "eval/far/success_any": "success, far pair"}
SCORING = {
    "eval.num_envs": 25,
    # Success counts on any step, so an episode may end at the goal. Training keeps the default.
    "eval.env_kwargs.continuing_task": False,
}


def far_pair(env: str) -> dict[str, Any]:
    """The reset options for an env such as `PointMaze_UMazeDense-v3`."""
    (maze,) = re.findall("|".join(FAR_GOALS), env)
    return {"reset_cell": (1, 1), "goal_cell": FAR_GOALS[maze]}


def detour_pairs(env: str) -> list[dict[str, Any]]:
    """The detour pairs of the suite `mazes`. An ant's maze has the same cells as the point's."""
    (maze,) = re.findall("|".join(FAR_GOALS), env)
    task = suites.read("mazes")[0].tasks[f"PointMaze_{maze}-v3"]
    return task.protocol["eval.scenarios"]["detour"]


def on_detours(
    name: str, env: str, target: float, every: int, variants: list[Variant]
) -> Experiment:
    """The target is for detour pairs, and random pairs are scored beside them."""
    overrides = SCORING | {"eval.scenarios.detour": detour_pairs(env)}
    metrics = {"eval/detour/success_any": "success, detour pairs"}
    also = {"eval/success_any": METRICS["eval/success_any"]}
    return Experiment(name, env, metrics, target, variants, every, overrides=overrides, also=also)


def scoring(env: str) -> dict[str, Any]:
    return SCORING | {"eval.scenarios.far": far_pair(env)}

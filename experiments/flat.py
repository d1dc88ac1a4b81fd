"""Settings that suit flat agents to the hierarchies' tasks. `tuning` chooses among them."""

from typing import Any

from experiments.harness import EXAMPLES

BODY = {"task.failure": "hrl.modules:flipped", "task.action_scale": 0.4}
"""The failure test and the action scale of `legged-planner`."""
THINGS = {"wrappers": ["minigrid.wrappers:FullyObsWrapper", f"{EXAMPLES}/door_key.py:Things"]}
"""What the hierarchy sees of DoorKey."""
CURIOUS = THINGS | {"agent.stages": ["rnd"], "num_envs": 20}


def horizon(gamma: float, updates_per_step: float | None = None) -> dict[str, Any]:
    """A discount, and perhaps as many updates as the hierarchy's lower level makes."""
    rate = {"agent.learner.updates_per_step": updates_per_step} if updates_per_step else {}
    return {"agent.learner.gamma": gamma} | rate


def offline_horizon(gamma: float) -> dict[str, Any]:
    return horizon(gamma) | {"agent.relabel.geometric": gamma}

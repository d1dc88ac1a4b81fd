"""The work that is timed. Peers import this file, so it imports nothing from hrl."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium

from experiments import HERE

HER = str(HERE / "benchmark/her.yaml")
ENVS, CAPACITY, START = 8, 1_000_000, 400
"""Learning starts after `START` steps, when every Fetch env has finished an episode."""
ROLLOUT, EPOCHS = 1024, 10
PUSH, LANES = "FetchPush-v4", 4096
STEPS, UPDATES, MEMORY = "steps a second", "bare updates a second", "peak MB"
OVERHEAD = "share of the time in acting, storing and sampling"
"""The figures of a turn. Bare updates leave out sampling, acting and envs."""


@dataclass(frozen=True)
class Case:
    """Work that other libraries can do too. Goal envs are learned with hindsight."""

    method: str
    env: str
    hidden: tuple[int, ...]
    batch_size: int
    updates_per_step: float
    steps: int
    """The steps in one timed turn."""
    warm_up: int
    """Steps before the first turn: 400 gradient steps or more, by when all compiling is over."""
    envs: int = ENVS

    def make_env(self) -> gymnasium.Env:
        if self.env == PUSH:
            importlib.import_module("gymnasium_robotics")
        return gymnasium.make(self.env, disable_env_checker=True)


@dataclass(frozen=True)
class PresetCase:
    """Work for hrl alone. Offline, a step is an update."""

    preset: str
    env: str
    steps: int
    warm_up: int
    overrides: Mapping[str, Any] = field(default_factory=dict)
    offline: bool = False


def hiql(width: int, batch_size: int) -> PresetCase:
    sizes = {"hidden": [width] * 3, "batch_size": batch_size}
    overrides = {f"agent.below.learner.{key}": value for key, value in sizes.items()}
    return PresetCase("hiql", "PointMaze_Medium-v3", 100, 400, overrides, offline=True)


AS_OGBENCH = {"hidden": [512] * 3, "batch_size": 1024, "values": 2, "subgoal_space": 10}
"""OGBench's HIQL has two value networks and a learned subgoal code, which the preset lacks."""
LARGE = {f"agent.below.learner.{key}": value for key, value in AS_OGBENCH.items()}
VECTOR = {"num_envs": LANES, "collect.backend": "vector"}
NO_UPDATES, BELOW = VECTOR | {"agent.learner.start": 10**12}, {"agent.below.learner.start": 10**12}
CASES: dict[str, Case | PresetCase] = {
    "ddpg-her": Case("ddpg", PUSH, (64, 64), 256, 1, 800, START + 8000),
    "sac-her": Case("sac", PUSH, (256, 256, 256), 256, 1, 96, START + 400),
    "ppo": Case("ppo", "CartPole-v1", (64, 64), 256, 0, 6 * ROLLOUT, 25 * ROLLOUT),
    "dqn": Case("dqn", "CartPole-v1", (64, 64), 128, 0.25, 8000, START + 10_000),
    "sac-1": Case("sac", "Pendulum-v1", (64, 64), 100, 1, 4000, START + 5000, envs=1),
    "ppo-1": Case("ppo", "CartPole-v1", (64, 64), 256, 0, 4 * ROLLOUT, 12 * ROLLOUT, envs=1),
    "planner": PresetCase("planner", "PointMaze_Large-v3", 5000, 12_000),
    "hac": PresetCase("hac", "PointMaze_Medium-v3", 5000, 15_000),
    "her": PresetCase(HER, PUSH, 500, 11_000),
    "hiql": hiql(256, 256),
    "hiql-large": PresetCase("hiql", "PointMaze_Medium-v3", 256, 256, LARGE, offline=True),
    "lanes": PresetCase(HER, "hrl/WallMaze-v0", 50 * LANES, 50 * LANES, NO_UPDATES),
    "lanes-hac": PresetCase("hac", "hrl/WallMaze-v0", 50 * LANES, 50 * LANES, NO_UPDATES | BELOW),
    "lanes-planner": PresetCase(
        "planner", "hrl/WallMaze-v0", 50 * LANES, 50 * LANES, VECTOR | BELOW
    ),
}
"""A turn of `lanes` is one whole episode, so that it includes a reset."""

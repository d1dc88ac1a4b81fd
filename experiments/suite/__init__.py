"""Presets, unchanged, on tasks that differ in kind, scored at the end of their budgets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gymnasium.envs.registration import parse_env_id

from experiments.harness import ANY_STEP, RETURN, Experiment, Measurement, Row, Variant
from experiments.suite.envs import IDS

SEEDS = range(1, 6)
EVALUATIONS = 5
FLOOR = "random"


@dataclass(frozen=True)
class Task:
    """An env, and the budget of each preset that is scored on it."""

    env: str
    budgets: Mapping[str, int]
    has_goals: bool = True
    """With a goal the score is success on any step, and otherwise the return."""

    @property
    def name(self) -> str:
        return parse_env_id(self.env)[1]

    def experiment(self) -> Experiment:
        metric, episodes = (ANY_STEP, 50) if self.has_goals else (RETURN, 10)
        floor = {"eval.stochastic": True, "num_envs": 1}
        variants = [Variant(FLOOR, {"agent": {"policy": "random"}}, self.env, 1, floor, SEEDS)]
        for preset, steps in self.budgets.items():
            scoring = {"eval.every": steps // EVALUATIONS}
            variants.append(Variant(preset, preset, self.env, steps, scoring, SEEDS))
        at_once = {"eval.num_envs": episodes}
        return Experiment(self.name, self.env, metric, 0, variants, 1, episodes, at_once)


TASKS = [
    Task(IDS["Table"], {"planner": 10_000, "her": 6_000}),
    Task(IDS["Puck"], {"her": 6_000}),
    Task(IDS["Pits"], {"her": 15_000}),
    Task(IDS["Dials"], {"her": 10_000}),
    Task(IDS["Arm"], {"her": 6_000}),
    Task(IDS["Parking"], {"her": 25_000}),
    Task(IDS["Corridor"], {"mega": 45_000, "omega": 45_000}),
    Task(IDS["Rooms"], {"planner": 40_000}),
    Task("hrl/FourRooms-v0", {"option-critic": 40_000}),
    Task("CartPole-v1", {"ppo": 100_000, "option-critic": 40_000}, has_goals=False),
    Task("Acrobot-v1", {"ppo": 40_000, "option-critic": 40_000}, has_goals=False),
    Task("Pendulum-v1", {"ppo": 50_000}, has_goals=False),
]


def measure(folder: Path, quick: bool, kept: Sequence[Row] = ()) -> Iterator[Row]:
    """A row for each evaluation. A quick check trains one run on each task."""
    for task in TASKS:
        experiment, known = task.experiment(), [row for row in kept if row["task"] == task.name]
        if quick:
            experiment = replace(experiment, variants=experiment.variants[-1:])
        yield from known
        for row in experiment.curves(experiment.train_all(folder / task.name, quick, known)):
            score = row.pop(*experiment.metrics)
            yield {"task": task.name, **row, "score": score}


EXPERIMENTS = [Measurement("suite", __doc__, measure, can_keep=True)]

"""What choosing goals costs, and how fast the wall maze steps. Run it on an idle machine.

It reaches into the trainer, to fill replay without the hours that training would take.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import gymnasium
import numpy as np
import torch

from experiments.harness import Row, measurement
from hrl.run.loop.training import Training
from hrl.run.resolve import resolve

ENV, TURNS, COPIES = "hrl/WallMaze-v0", 5, 256


def filled(preset: str, rows: int, env: str = ENV, **overrides: object) -> Training:
    """A training whose replay is full of copies of its first episodes."""
    training = Training(resolve(preset, {"agent.capacity": rows, **overrides}, env=env))
    lanes, replay = np.arange(training.config.num_envs), training.agent.level.replay
    for _ in range(50):
        training.advance()
    steps = [replay.gather(replay.at(lanes, np.full(len(lanes), t))) for t in range(50)]
    while replay.written.min() < replay.length:
        for step in steps:
            replay.add(step, lanes)
    for _ in range(100):  # past the start of learning
        training.advance()
    return training


def seconds(work: Callable[[], object], times: int) -> float:
    began = time.perf_counter()
    for _ in range(times):
        work()
    return time.perf_counter() - began


def spread(what: str, values: list[float]) -> Row:
    return {
        "what": what,
        "median": statistics.median(values),
        "least": min(values),
        "most": max(values),
    }


def train_on(training: Training, steps: int) -> None:
    for _ in range(steps // training.config.num_envs):
        training.advance()
    training.drain_metrics()


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    torch.set_num_threads(1)
    sizes, turns, steps = ([1000], 1, 100) if quick else ([100_000, 1_000_000], TURNS, 1000)
    for rows in sizes:
        runs = {name: filled(name, rows) for name in ("mega", "omega")}
        runs["floor"] = filled("mega", rows, **{"agent.goals": None})
        times = [
            {name: seconds(lambda run=run: train_on(run, steps), 1) for name, run in runs.items()}
            for _ in range(turns)
        ]
        for name in ("mega", "omega"):
            ratios = [turn[name] / turn["floor"] for turn in times]
            yield spread(f"{name}: time over that with no selector, {rows} rows", ratios)
    many = gymnasium.make_vec(ENV, COPIES)
    many.reset(seed=0)
    actions = many.action_space.sample()
    rates = [COPIES * 500 / seconds(lambda: many.step(actions), 500) for _ in range(turns)]
    yield spread(f"wall maze: steps a second, {COPIES} copies", rates)


def main(argv: list[str] | None = None) -> None:
    measurement("speed", __doc__, measure, argv)


if __name__ == "__main__":
    main()

"""What choosing goals costs, and how fast the wall maze steps. Run it on an idle machine.

It reaches into the trainer, to fill replay without the hours that training would take.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import gymnasium
import numpy as np
import torch

from experiments.harness import RESULTS, Row, write_table
from hrl.run.folder import git_commit, versions
from hrl.run.resolve import resolve
from hrl.run.training import Training

ENV, TURNS, COPIES = "hrl/WallMaze-v0", 5, 256


def filled(preset: str, rows: int, **overrides: object) -> Training:
    """A training whose replay is full of copies of its first episodes."""
    training = Training(resolve(preset, {"agent.capacity": rows, **overrides}, env=ENV))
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


def thousand_steps(training: Training) -> None:
    for _ in range(1000 // training.config.num_envs):
        training.advance()
    training.drain_metrics()


def measure(sizes: list[int], turns: int) -> Iterator[Row]:
    for rows in sizes:
        runs = {name: filled(name, rows) for name in ("mega", "omega")}
        runs["floor"] = filled("mega", rows, **{"agent.goals": None})
        times = [
            {name: seconds(lambda run=run: thousand_steps(run), 1) for name, run in runs.items()}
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few rows, as a check")
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="where a quick table goes")
    args = parser.parse_args(argv)
    torch.set_num_threads(1)
    rows = measure([1000], 1) if args.quick else measure([100_000, 1_000_000], TURNS)
    table = (args.runs / "quick-speed" if args.quick else RESULTS) / "speed.csv"
    write_table(table, list(rows), [f"{git_commit()} {versions()}"])
    print(table.read_text(), end="")


if __name__ == "__main__":
    main()

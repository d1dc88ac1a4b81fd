"""What choosing goals costs, and how fast the wall maze steps. Run it on an idle machine."""

from collections.abc import Iterator
from pathlib import Path

import gymnasium
import torch

from experiments.clock import filled, seconds, spread, train_on
from experiments.harness import Row

ENV, TURNS, COPIES = "hrl/WallMaze-v0", 5, 256


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    torch.set_num_threads(1)
    sizes, turns, steps = ([1000], 1, 100) if quick else ([100_000, 1_000_000], TURNS, 1000)
    for rows in sizes:
        runs = {name: filled(name, rows, ENV) for name in ("mega", "omega")}
        runs["floor"] = filled("mega", rows, ENV, **{"agent.goals": None})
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

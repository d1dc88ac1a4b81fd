"""Memory and speed over two million steps, long after replay is full. It needs Linux, and quiet.

A shared machine's own speed drifts by more than the change that is looked for. So the run takes
turns with a twin that ages a tenth as fast, and its speed is given over the twin's.
"""

import contextlib
import resource
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import hrl
from experiments.clock import train_on
from experiments.harness import Row
from hrl.config.resolve import resolve
from hrl.training.step import Training

ENV, ENVS, PARTS, TWIN_SHARE = "hrl/WallMaze-v0", 50, 10, 10
MIN_CAPACITY = 3_000
"""Hindsight needs room in replay for a whole episode of each env."""
SETTINGS = {
    "num_envs": ENVS,
    "collect.backend": "vector",
    "agent.learner": {"type": "ddpg", "hidden": [64, 64], "updates_per_step": 0.01},
    "eval.episodes": 1,
    "video.every": 0,
}


def megabytes() -> int:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return round(pages * resource.getpagesize() / 1e6)


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    steps, turn = (5_000, 500) if quick else (2_000_000, 10_000)
    capacity, marks = max(steps // 20, MIN_CAPACITY), []
    small = {**SETTINGS, "agent.capacity": max(capacity // TWIN_SHARE, MIN_CAPACITY)}
    twin = Training(resolve("her", small, env=ENV))

    def take_turn(rows: list[Row]) -> bool:
        began = time.perf_counter()
        train_on(twin, turn // TWIN_SHARE)
        marks.append((rows[-1]["step"], began, time.perf_counter(), megabytes()))
        return False

    shutil.rmtree(folder, ignore_errors=True)
    with contextlib.closing(twin):
        hrl.train(
            "her",
            ENV,
            steps=steps + ENVS,
            out=folder / "run",
            wandb="off",
            overrides={**SETTINGS, "agent.capacity": capacity, "eval.every": turn},
            until=take_turn,
            quiet=True,
        )
    step, began, ended, memory = np.array(marks[: steps // turn]).T
    for part in np.split(np.arange(len(step)), PARTS)[1:]:  # replay fills in the first
        own, twins = (began[part] - ended[part - 1]).sum(), (ended - began)[part].sum()
        yield {
            "step": int(step[part[-1]]),
            "steps a second": round(len(part) * turn / own),
            "speed over the twin's": float(twins * TWIN_SHARE / own),
            "MB": int(memory[part[-1]]),
        }

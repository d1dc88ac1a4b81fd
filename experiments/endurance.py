"""Memory and speed over two million steps, long after replay is full. It needs Linux, and quiet."""

import itertools
import resource
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import hrl
from experiments.harness import Row, measurement

PARTS = 10


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    steps, marks = 2000 if quick else 2_000_000, []

    def mark(rows: list[Row]) -> bool:
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
        marks.append((rows[-1]["step"], time.perf_counter(), resident / 1e6))
        return False

    settings = {
        "num_envs": 50,
        "collect.backend": "vector",
        "agent.capacity": steps // 20,
        "agent.learner": {"type": "ddpg", "hidden": [64, 64], "updates_per_step": 0.01},
        "eval.every": steps // PARTS,
        "video.every": 0,
    }
    shutil.rmtree(folder, ignore_errors=True)
    budget = steps + settings["num_envs"]
    hrl.train(
        "her",
        "hrl/WallMaze-v0",
        steps=budget,
        out=folder / "run",
        wandb="off",
        overrides=settings,
        until=mark,
        quiet=True,
    )
    for (before, then, _), (step, now, megabytes) in itertools.pairwise(marks):
        yield {
            "step": step,
            "steps a second": round((step - before) / (now - then)),
            "MB": round(megabytes),
        }


def main(argv: list[str] | None = None) -> None:
    measurement("endurance", __doc__, measure, argv)


if __name__ == "__main__":
    main()

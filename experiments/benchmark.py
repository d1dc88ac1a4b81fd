"""hrl and its peers on the same work, in turns. It needs the extra `peers`, and idle Linux."""

import contextlib
import importlib.metadata
import itertools
from collections.abc import Iterator
from pathlib import Path

import torch

from experiments.harness import Row, measurement
from experiments.peers import CASES, ENVS
from experiments.peers.serve import Contestant
from experiments.speed import spread
from hrl.core import machine

WORKERS = {"hrl": (0, 1, 2), "stable_baselines3": (0, ENVS), "tianshou": (0, ENVS)}
"""The numbers of env processes to try. The peers have one for each env, or none."""
LIBRARIES = list(WORKERS)
TURNS = 5


def race(case: str, contestants: dict[str, Contestant], quick: bool) -> Iterator[Row]:
    """Each library first finds its best setting of workers and threads."""
    steps, best = 8 if quick else CASES[case].steps, {}
    for name, one in contestants.items():
        settings = [(0, 1)] if quick else itertools.product(WORKERS[name], {1, machine.cores()})
        rates = {x: one.turn(case, *x, steps)[0] for x in settings}
        best[name] = max(rates, key=rates.get)
    turns = [
        {name: one.turn(case, *best[name], steps) for name, one in contestants.items()}
        for _ in range(1 if quick else TURNS)
    ]
    for name, (workers, threads) in best.items():
        what = f"{case}: steps a second, {name} {importlib.metadata.version(name)}"
        setting = {"workers": workers, "threads": threads, "peak MB": round(turns[-1][name][1])}
        yield spread(what, [turn[name][0] for turn in turns]) | setting
    for name in LIBRARIES[1:]:
        yield spread(f"{case}: hrl over {name}", [x["hrl"][0] / x[name][0] for x in turns])


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    for library in LIBRARIES[1:]:
        machine.extra("peers", library, "the benchmark")
    from experiments.peers import floors

    with contextlib.ExitStack() as stack:
        started = {x: stack.enter_context(contextlib.closing(Contestant(x))) for x in LIBRARIES}
        for case in ["ddpg-her"] if quick else CASES:
            yield from race(case, started, quick)
    torch.set_num_threads(1)
    yield from floors.overhead(*((1, 10) if quick else (TURNS, 500)))
    yield from floors.sampling(*((1, 2000) if quick else (TURNS, 1_000_000)))


def main(argv: list[str] | None = None) -> None:
    measurement("benchmark", __doc__, measure, argv)


if __name__ == "__main__":
    main()

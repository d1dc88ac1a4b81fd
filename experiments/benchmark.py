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
TURNS = 7


@contextlib.contextmanager
def started() -> Iterator[dict[str, Contestant]]:
    with contextlib.ExitStack() as stack:
        yield {x: stack.enter_context(contextlib.closing(Contestant(x))) for x in LIBRARIES}


def best_settings() -> dict[str, dict[str, tuple[int, int]]]:
    """For each case and library, the fastest numbers of workers and of threads."""
    best: dict[str, dict[str, tuple[int, int]]] = {case: {} for case in CASES}
    with started() as contestants:
        for case, (name, one) in itertools.product(CASES, contestants.items()):
            settings = itertools.product(WORKERS[name], {1, machine.cores()})
            rates = {x: one.turn(case, *x, CASES[case].steps)[0] for x in settings}
            best[case][name] = max(rates, key=rates.get)
    return best


def race(case: str, best: dict[str, tuple[int, int]], steps: int, count: int) -> Iterator[Row]:
    """In new processes, so that memory is this work's alone. A first turn warms them up."""
    with started() as contestants:
        _, *turns = [
            {name: one.turn(case, *best[name], steps) for name, one in contestants.items()}
            for _ in range(count + 1)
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

    settings = {"dqn": dict.fromkeys(LIBRARIES, (0, 1))} if quick else best_settings()
    for case, best in settings.items():
        yield from race(case, best, *((8, 1) if quick else (CASES[case].steps, TURNS)))
    torch.set_num_threads(1)
    yield from floors.overhead(*((1, 10) if quick else (TURNS, 500)))
    yield from floors.sampling(*((1, 2000) if quick else (TURNS, 1_000_000)))


def main(argv: list[str] | None = None) -> None:
    measurement("benchmark", __doc__, measure, argv)


if __name__ == "__main__":
    main()

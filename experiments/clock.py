"""Helpers for the timings, which drive the trainer directly for some steps at a time."""

import statistics
import time
from collections.abc import Callable

import numpy as np

from experiments.harness import Row
from hrl.config.resolve import resolve
from hrl.training.step import Training


def filled(preset: str, rows: int, env: str, **overrides: object) -> Training:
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

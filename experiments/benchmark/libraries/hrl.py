"""hrl as a contestant. It drives the training step directly, with no run folder."""

import tempfile
import time
from typing import Any

import torch

import hrl
from experiments.benchmark.cases import (
    CAPACITY,
    EPOCHS,
    LANES,
    OVERHEAD,
    PUSH,
    ROLLOUT,
    START,
    UPDATES,
    Case,
    PresetCase,
)
from hrl.config.resolve import resolve
from hrl.training.step import Training


def agent_of(case: Case) -> dict[str, Any]:
    learner = {"type": case.method, "hidden": case.hidden, "batch_size": case.batch_size}
    agent = {"learner": learner, "capacity": CAPACITY}
    if case.method == "ppo":
        learner |= {"rollout": ROLLOUT, "epochs": EPOCHS}
    else:
        learner |= {"updates_per_step": case.updates_per_step, "start": START}
    if case.method == "dqn":
        learner |= {"double": False, "dueling": False}
        agent["explore"] = "epsilon"
    elif case.env == PUSH:
        agent |= {"relabel": "her", "explore": "gaussian" if case.method == "ddpg" else None}
    return agent


class Work:
    overrides: tuple[tuple[str, Any], ...] = ()

    def __init__(self, case: Case | PresetCase, device: str) -> None:
        self.device, self.updates = device, 0.0
        settings = {"device": device, "steps": 10**9}
        settings |= self.overrides
        with tempfile.TemporaryDirectory() as scratch:
            if isinstance(case, Case):
                source, settings = {"agent": agent_of(case)}, {"num_envs": case.envs} | settings
            else:
                source, settings = case.preset, settings | dict(case.overrides)
                if case.offline:
                    data = hrl.collect("navigate", case.env, out=f"{scratch}/data.h5", episodes=20)
                    settings["dataset"] = str(data)
            self.training = Training(resolve(source, settings, env=case.env))

    def run(self, steps: int) -> dict[str, float]:
        training, clock = self.training, self.training.stopwatch
        clock.lap("waiting")
        clock.seconds.clear()
        began = time.perf_counter()
        training.run_to(training.step + steps)
        counts = [x for key, x in training.drain_metrics().items() if key.endswith("/updates")]
        if self.device == "cuda":
            torch.cuda.synchronize()
        before, self.updates = self.updates, sum(counts)
        if training.config.num_envs == LANES:
            return {
                "ms for a step of all lanes": 1e3 * (time.perf_counter() - began) * LANES / steps
            }
        if self.device == "cpu" and training.agent.below and not training.config.dataset:
            spent = sum(clock.seconds[x] for x in ("acting", "storing", "sampling"))
            return {OVERHEAD: spent / (time.perf_counter() - began)}
        if self.device == "cuda" or self.updates == before:  # a GPU works while the host goes on
            return {}
        return {UPDATES: (self.updates - before) / clock.seconds["updates"]}

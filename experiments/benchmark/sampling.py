"""What drawing a relabelled batch costs, beside Stable-Baselines3's hindsight buffer."""

import functools
from collections.abc import Iterator

import numpy as np
import torch

from experiments.benchmark.cases import CASES, ENVS, START
from experiments.benchmark.settings import Settings
from experiments.clock import filled, seconds, spread
from experiments.harness import Row

CASE = CASES["ddpg-her"]


def sampling(row: str, settings: Settings) -> Iterator[Row]:
    """Batches of 256 as tensors, not normalised. Replay is full of copies of the first episodes."""
    from experiments.benchmark.libraries import stable_baselines3

    torch.set_num_threads(1)
    turns, rows = settings.turns, 2000 if settings.quick else 1_000_000
    draws, plain = (
        {},
        {"agent.learner.start": 10**9, "agent.normalizer": None, "agent.stages": None},
    )
    for name, size in (("full", rows), ("tenth", rows // 10)):
        agent = filled("ddpg-her", size, CASE.env, **plain).agent
        draws[name] = functools.partial(agent.trainer.loaders[agent.level.get("learner")].rows, 256)
    draws["together"] = functools.partial(draws["full"].func, 256 * ENVS)
    peer = stable_baselines3.Work(CASE, "cpu")
    peer.run(START)
    buffer, known = peer.model.replay_buffer, START // ENVS
    copies = rows // START
    for name, value in vars(buffer).items():
        for array in value.values() if isinstance(value, dict) else [value]:
            if isinstance(array, np.ndarray) and array.shape[:2] == buffer.ep_start.shape:
                array[: copies * known] = np.concatenate([array[:known]] * copies)
                if name == "ep_start":
                    array[: copies * known] += np.arange(copies).repeat(known)[:, None] * known
    draws["peer"] = functools.partial(buffer.sample, 256)
    times = [{name: seconds(draw, 100) for name, draw in draws.items()} for _ in range(turns)]
    for what, values in {
        "Stable-Baselines3's time over ours, one batch a call": [
            x["peer"] / x["full"] for x in times
        ],
        f"the same, {ENVS} a call as in training": [
            ENVS * x["peer"] / x["together"] for x in times
        ],
        "our time over that from a tenth as many rows": [x["full"] / x["tenth"] for x in times],
        "our ms for one batch": [10 * x["full"] for x in times],
    }.items():
        yield spread(f"{row}: {what}", values)

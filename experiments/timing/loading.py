"""How long a dataset of 1M steps takes to become a replay, and how much memory. Linux only.

Each format is loaded in a process of its own, which reaches into the trainer to time just that.
"""

import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import hrl
from experiments.harness import Row
from hrl.config.resolve import resolve
from hrl.training.step import Training

CASES = {
    "FetchPush-v4": ("her", {"observation": 25, "achieved_goal": 3, "desired_goal": 3}, 4),
    "HalfCheetah-v5": ("bcq", 17, 6),
}
FORMATS = {
    "FetchPush-v4": ["hrl", "minari"],
    "HalfCheetah-v5": ["hrl", "d4rl", "ogbench", "arrays", "minari"],
}
LENGTH = 1000


def made_up(env: str, episodes: int) -> tuple[hrl.Dataset, int]:
    """Random float32 numbers in the env's shapes, and their bytes, each observation once."""
    (_, seen, actions), rng, arrays = CASES[env], np.random.default_rng(0), []

    def numbers(more: int, *shape: int) -> np.ndarray:
        arrays.append(rng.random((episodes * (LENGTH + more), *shape), np.float32))
        return arrays[-1]

    seen = (
        {k: numbers(1, n) for k, n in seen.items()} if isinstance(seen, dict) else numbers(1, seen)
    )
    ends = np.full(episodes, LENGTH), np.zeros(episodes, bool)
    data = hrl.Dataset(seen, numbers(0, actions), *ends, numbers(0))
    return data, sum(array.nbytes for array in arrays)


def memory(kind: str) -> int:
    return 1024 * int(re.search(rf"{kind}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def load(env: str, small: str, path: str) -> None:
    """A small dataset goes first, so that imports and envs are not counted."""
    settings = {"num_envs": 1, "agent.capacity": 100}
    Training(resolve(CASES[env][0], settings, env=env, dataset=small))
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before, began = memory("VmRSS"), time.perf_counter()
    Training(resolve(CASES[env][0], settings, env=env, dataset=path))
    print(json.dumps([time.perf_counter() - began, memory("VmHWM") - before]))


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    for env, formats in {"HalfCheetah-v5": ["hrl"]}.items() if quick else FORMATS.items():
        for format in formats:
            paths = [folder / "data" / f"{env}-{format}-{n}" for n in ("small", "large")]
            for path, episodes in zip(paths, (1, 2 if quick else 1000), strict=True):
                data, size = made_up(env, episodes)
                if not path.exists():
                    hrl.save_dataset(data, path, format)
            code = f"import sys, {__spec__.name} as x; x.load(*sys.argv[1:])"
            answer = subprocess.check_output([sys.executable, "-c", code, env, *paths])
            seconds, peak = json.loads(answer.splitlines()[-1])
            found = {"seconds": seconds, "own MB": size / 1e6, "peak over own": peak / size}
            yield {"env": env, "format": format, **found}

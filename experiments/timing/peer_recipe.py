"""What RL Zoo's TQC with hindsight would take on these cores. It needs the extra `peers`."""

from collections.abc import Iterator
from pathlib import Path

import torch

from experiments.benchmark.cases import CASES
from experiments.clock import seconds
from experiments.harness import Row
from hrl.core import machine

PUBLISHED = {"FetchPush": 197_000, "FetchPickAndPlace": 231_000}
"""RL Zoo's env steps to 0.9 success, on the tasks' first versions."""
START, STEPS = 100, 2000


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    contrib = machine.extra("peers", "sb3_contrib", "this timing")
    from stable_baselines3 import HerReplayBuffer

    model = contrib.TQC(
        "MultiInputPolicy", CASES["ddpg-her"].make_env(), learning_rate=1e-3, batch_size=2048,
        gamma=0.95, tau=0.05, learning_starts=START, replay_buffer_class=HerReplayBuffer,
        policy_kwargs={"net_arch": [512, 512, 512], "n_critics": 2}, device="cpu",
    )  # fmt: skip
    model.learn(START)
    steps, threads = 1 if quick else STEPS, torch.get_num_threads()
    torch.set_num_threads(machine.cores())
    rate = steps / seconds(lambda: model.learn(steps, reset_num_timesteps=False), 1)
    torch.set_num_threads(threads)
    for task, needed in PUBLISHED.items():
        yield {
            "task": task,
            "steps timed": steps,
            "steps a second": rate,
            "hours": needed / rate / 3600,
        }

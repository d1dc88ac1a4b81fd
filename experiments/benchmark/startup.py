"""The time from a command's start to its first step of training, beside that of bare imports."""

import re
import subprocess
import sys
import time
from collections.abc import Iterator

from experiments.benchmark.cases import PUSH
from experiments.benchmark.contestant import environment
from experiments.benchmark.settings import Settings
from experiments.clock import spread
from experiments.harness import Row

MARK = "import time; print('ready at', time.time(), flush=True)"
IMPORTS = f"import torch, gymnasium, gymnasium_robotics; gymnasium.make({PUSH!r}); {MARK}"
TRAIN = f"""
from hrl.cli import main
from hrl.run.loop.training import Training

def marked(self, advance=Training.advance):
    advance(self)
    {MARK}

Training.advance = marked
main()
"""
BRIEF = f"train her --env {PUSH} --steps 10 eval.episodes=1 eval.max_steps=1 video.every=0"


def seconds_until_ready(settings: Settings, code: str, *arguments: str) -> float:
    began = time.time()
    printed = subprocess.check_output(
        [sys.executable, "-c", code, *arguments],
        text=True, env=environment(), cwd=settings.folder, timeout=settings.seconds_left(),
    )  # fmt: skip
    return float(re.search(r"ready at (\S+)", printed)[1]) - began


def startup(name: str, settings: Settings) -> Iterator[Row]:
    """W&B is offline, as it is by default. A first turn fills the caches, and does not count."""
    floors, ours = [], []
    for turn in range(settings.turns + (not settings.quick)):
        more = f"device={settings.device} --wandb offline --out startup-{turn}"
        floors.append(seconds_until_ready(settings, IMPORTS))
        ours.append(seconds_until_ready(settings, TRAIN, *BRIEF.split(), *more.split()))
    floors, ours = floors[-settings.turns :], ours[-settings.turns :]
    yield spread(f"{name}: seconds to the first step, hrl", ours)
    ratios = [a / b for a, b in zip(ours, floors, strict=True)]
    yield spread(f"{name}: time over that of importing torch and making the env", ratios)

"""What a short run waits for: its first step of training, and the compiler."""

import re
import subprocess
import sys
import time
from collections.abc import Iterator

from experiments.benchmark.cases import HER, PUSH
from experiments.benchmark.contestant import environment
from experiments.benchmark.settings import Settings
from experiments.clock import spread
from experiments.harness import Row

MARK = "import time; print('ready at', time.time(), flush=True)"
IMPORTS = f"import torch, gymnasium, gymnasium_robotics; gymnasium.make({PUSH!r}); {MARK}"
TRAIN = f"""
from hrl.cli import main
from hrl.run.signals import StopSignals

def marked(self, check=StopSignals.check):  # the loop calls it before each step
    check(self)
    {MARK}

StopSignals.check = marked
main()
"""
BRIEF = f"--env {PUSH} --steps 20 eval.episodes=1 eval.max_steps=1 video.every=0"
SHORT = "--env FetchReach-v4 --wandb off eval.every=0 video.every=0"
SHORT_STEPS = (1220, 4000)
"""The first run ends as soon as it has compiled, which is the worst case."""


def seconds_until_ready(settings: Settings, code: str, *arguments: str) -> float:
    """A command, which has `arguments`, is ready at its second mark: after its first step."""
    began = time.time()
    printed = subprocess.check_output(
        [sys.executable, "-c", code, *arguments],
        text=True, env=environment(), cwd=settings.folder, timeout=settings.seconds_left(),
    )  # fmt: skip
    return float(re.findall(r"ready at (\S+)", printed)[bool(arguments)]) - began


def startup(name: str, settings: Settings) -> Iterator[Row]:
    """W&B is offline, as it is by default. A first turn fills the caches, and does not count."""
    floors, ours = [], []
    for turn in range(settings.turns + (not settings.quick)):
        more = f"device={settings.device} --wandb offline --out startup-{turn}"
        floors.append(seconds_until_ready(settings, IMPORTS))
        ours.append(seconds_until_ready(settings, TRAIN, "train", HER, *f"{BRIEF} {more}".split()))
    floors, ours = floors[-settings.turns :], ours[-settings.turns :]
    yield spread(f"{name}: seconds to the first step, hrl", ours)
    ratios = [a / b for a, b in zip(ours, floors, strict=True)]
    yield spread(f"{name}: time over that of importing torch and making the env", ratios)


def short_runs(name: str, settings: Settings) -> Iterator[Row]:
    """Whole commands, with nothing in the cache of compiled updates. At most three turns."""

    def seconds(steps: int, turn: int, compiled: bool) -> float:
        out = settings.folder / f"{name}-{steps}-{turn}-{compiled}"
        more = f"--steps {steps} agent.compile={str(compiled).lower()} --out"
        began = time.monotonic()
        subprocess.run(
            [sys.executable, "-m", "hrl", "train", HER, *SHORT.split(), *more.split(), out],
            env=environment() | {"XDG_CACHE_HOME": f"{out}-cache"},
            check=True, capture_output=True, timeout=settings.seconds_left(),
        )  # fmt: skip
        return time.monotonic() - began

    for steps in [20] if settings.quick else SHORT_STEPS:
        turns = range(min(settings.turns, 3))
        ratios = [seconds(steps, turn, True) / seconds(steps, turn, False) for turn in turns]
        yield spread(f"{name}: time of {steps:,} steps over that with no compiling", ratios)

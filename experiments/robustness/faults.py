"""A run that is killed again and again, and meets other faults, ends as an undisturbed one does."""

import json
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from experiments.harness import Row

SETTINGS = (
    "train hac --env hrl/WallMaze-v0 --wandb off video.every=0 log.every=100 eval.every=1000 "
    "eval.episodes=2 checkpoint.every=200 agent.learner.hidden=[16] agent.below.learner.hidden=[16]"
)
STEPS_PER_KILL = 1000


def launch(out: Path, steps: int, **options: object) -> subprocess.Popen:
    line = [sys.executable, "-m", "hrl", *SETTINGS.split(), "--out", out, "--steps", str(steps)]
    return subprocess.Popen(
        line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options
    )


def finish(process: subprocess.Popen, status: int, message: str = "") -> None:
    said = process.communicate()[1]
    require(process.returncode == status and message in said and "Traceback" not in said, said)


def require(condition: bool, what: str) -> None:
    if not condition:
        sys.exit(f"failed: {what}")


def wait(process: subprocess.Popen, condition: Callable[[], bool]) -> None:
    while not condition():
        require(process.poll() is None, "the run ended before its fault")
        time.sleep(0.0005)


def training(out: Path, steps: int) -> subprocess.Popen:
    """A launch that is past its imports, and has the folder."""
    record, since = out / "run.json", time.time()
    process = launch(out, steps)
    wait(process, lambda: record.exists() and record.stat().st_mtime > since)
    return process


def saved(out: Path) -> dict[str, bytes]:
    return {x.parent.name: x.read_bytes() for x in out.glob("checkpoints/*-step-*/*.safetensors")}


def outcome(out: Path) -> tuple[bytes, list[Row]]:
    rows = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    return (out / "policy/weights.safetensors").read_bytes(), [x | {"time": 0} for x in rows]


def no_room() -> None:
    """Writes fail from here on, as they do on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    kills, rng = 2 if quick else 50, random.Random(0)
    calm, stormy, steps = folder / "calm", folder / "stormy", 4000 + STEPS_PER_KILL * kills
    shutil.rmtree(folder, ignore_errors=True)
    finish(launch(calm, steps), 0)
    pace = json.loads((calm / "metrics.jsonl").read_text().splitlines()[-1])["time"] / steps
    partial, in_saves = stormy / "checkpoints" / ".partial", 0
    for number in range(kills):
        process = training(stormy, steps)
        time.sleep(rng.uniform(0, 0.8 * STEPS_PER_KILL * pace))
        if number % 2:  # aim at a save, the second if one was left half made
            wait(process, lambda: not partial.exists())
            wait(process, partial.exists)
            time.sleep(rng.uniform(0, 0.005))
        process.kill()
        finish(process, -9)
        in_saves += partial.exists()
    yield {"what": "kills", "value": kills}
    yield {"what": "kills inside a checkpoint's save", "value": in_saves}

    first = training(stormy, steps)
    wait(first, lambda: len(list(stormy.glob("checkpoints/*-step-*"))) >= 2)
    first.send_signal(signal.SIGSTOP)
    finish(launch(stormy, steps), 2, "another process is training")
    first.terminate()
    first.send_signal(signal.SIGCONT)
    finish(first, 143, "after a checkpoint")
    yield {"what": "a second writer is refused", "value": True}

    before = saved(stormy)
    finish(launch(stormy, steps, preexec_fn=no_room), 1, "is kept")
    require(saved(stormy) == before, "failed writes changed a checkpoint")
    yield {"what": "failed writes stop the run and keep its checkpoints", "value": True}

    newest = stormy / "checkpoints" / max(before) / "state.safetensors"
    newest.write_bytes(before[max(before)][:-100])
    finish(launch(stormy, steps), 0, "damaged")
    yield {"what": "a truncated checkpoint is named and passed over", "value": True}

    require(outcome(stormy) == outcome(calm), "the weights or the metric rows differ")
    yield {"what": "metric rows, all equal, as the weights are", "value": len(outcome(calm)[1])}

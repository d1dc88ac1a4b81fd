"""A sweep on Slurm, one of whose runs is pre-empted, gives the policies of a local sweep.

It needs a Slurm with `PreemptMode=REQUEUE`, whose partition `urgent` pre-empts its default one.
The quick mode stays local.
"""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hrl
from experiments.harness import Row


def policies(out: Path, steps: int, **settings: object) -> list[bytes]:
    overrides = {"video.every": 0, "eval.every": 0}
    runs = hrl.sweep(
        "ppo",
        "CartPole-v1",
        out=out,
        seeds="0-1",
        steps=steps,
        wandb="off",
        overrides=overrides,
        **settings,
    )
    if any(run.state != "done" for run in runs):
        sys.exit(f"failed: {runs}")
    return [(run.path / "policy/weights.safetensors").read_bytes() for run in runs]


def measure(folder: Path, quick: bool) -> Iterator[Row]:
    shutil.rmtree(folder, ignore_errors=True)
    steps, out = 100 if quick else 60_000, folder / "slurm"
    local = policies(folder / "local", steps)
    yield {"what": "runs", "value": len(local)}
    if quick:
        return
    with ThreadPoolExecutor() as pool:
        swept = pool.submit(policies, out, steps, executor="slurm")
        while not swept.done() and not any(out.glob("*/seed-0/metrics.jsonl")):
            time.sleep(0.2)
        time.sleep(2)
        subprocess.run(["srun", "--partition=urgent", "--exclusive", "true"], check=True)
        on_slurm = swept.result()
    resumed = sum("resuming" in log.read_text() for log in out.glob("*/seed-*.log"))
    if not resumed or on_slurm != local:
        sys.exit(f"failed: {resumed} runs resumed; equal policies: {on_slurm == local}")
    yield {"what": "runs pre-empted, requeued and resumed", "value": resumed}
    yield {"what": "policies equal to the local ones", "value": len(local)}
    yield {"what": "version", "value": subprocess.check_output(["sbatch", "-V"], text=True).strip()}

"""One library at work in a process of its own, which is told line by line what to time."""

import contextlib
import gc
import importlib
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import torch

from experiments.peers import CASES, ENVS, START


class Contestant:
    def __init__(self, library: str) -> None:
        ours = {k: x for k, x in os.environ.items() if not k.endswith("_NUM_THREADS")}
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, library],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=ours,
        )  # fmt: skip

    def turn(self, case: str, workers: int, threads: int, steps: int) -> tuple[float, float]:
        """Steps a second and peak megabytes. Work goes on from the last turn with these envs."""
        print(json.dumps([case, workers, threads, steps]), file=self._process.stdin, flush=True)
        return tuple(json.loads(self._process.stdout.readline()))

    def close(self) -> None:
        self._process.communicate()


def megabytes() -> float:
    """This process's peak, and what its workers hold now that it does not share."""

    def entries(pid: str, file: str, pattern: str) -> int:
        return sum(
            map(int, re.findall(rf"{pattern}:\s*(\d+)", Path("/proc", pid, file).read_text()))
        )

    children = Path(f"/proc/self/task/{os.getpid()}/children")
    workers = children.read_text().split() if children.exists() else []
    held = [entries(pid, "smaps_rollup", r"Private_\w+") for pid in workers]
    return (entries("self", "status", "VmHWM") + sum(held)) / 1024


def serve(library: str) -> None:
    answers, current, work = sys.stdout, None, None
    with contextlib.redirect_stdout(sys.stderr):
        module = importlib.import_module(f"experiments.peers.{library}")
        for case, workers, threads, steps in map(json.loads, sys.stdin):
            torch.set_num_threads(threads)
            if (case, workers) != current:
                if work is not None:
                    work.close()
                work = None
                gc.collect()
                current, work = (case, workers), module.Work(CASES[case], workers)
                work.run(START + 2 * ENVS)
            began = time.perf_counter()
            work.run(steps)
            rate = steps / (time.perf_counter() - began)
            print(json.dumps([rate, megabytes()]), file=answers, flush=True)
        if work is not None:
            work.close()


if __name__ == "__main__":
    serve(sys.argv[1])

"""Runs one library in its own process, which reads one timing command from each line of input."""

import contextlib
import importlib
import json
import os
import re
import select
import subprocess
import sys
import time
from pathlib import Path

from experiments import ROOT
from experiments.benchmark.cases import CASES, MEMORY, STEPS


def environment() -> dict[str, str]:
    """The variables of a child process that uses one thread and imports from this clone."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    return os.environ | threads | {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": ""}


class Contestant:
    """The parent's handle on a process that runs one library on one case."""

    def __init__(self, library: str, case: str, device: str) -> None:
        for_jax = {"JAX_PLATFORMS": device, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, library, case, device],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
            env=environment() | for_jax,
        )  # fmt: skip

    def begin(self, steps: int, cores: list[int]) -> None:
        print(json.dumps([steps, cores]), file=self._process.stdin, flush=True)

    def figures(self, timeout: float) -> dict[str, float]:
        """Waits for the turn that was begun."""
        if not select.select([self._process.stdout], [], [], timeout)[0]:
            raise subprocess.TimeoutExpired(self._process.args, timeout)
        if not (answer := self._process.stdout.readline()):
            raise subprocess.CalledProcessError(self._process.wait(), self._process.args)
        return json.loads(answer)

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def keep_to(cores: list[int]) -> None:
    """Pin every thread of this process, and those that it starts later, to these cores."""
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


def serve(library: str, case: str, device: str) -> None:
    answers, work = os.fdopen(os.dup(1), "w"), None
    os.dup2(2, 1)  # RLtools prints from C++
    with contextlib.redirect_stdout(sys.stderr):
        for steps, cores in map(json.loads, sys.stdin):
            keep_to(cores)  # before the import, at which JAX sizes its pool of threads
            if work is None:
                module = importlib.import_module(f"experiments.benchmark.libraries.{library}")
                work = module.Work(CASES[case], device)
            began = time.perf_counter()
            more = work.run(steps) or {}
            rate = steps / (time.perf_counter() - began)
            peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
            print(json.dumps({STEPS: rate, MEMORY: peak / 1024, **more}), file=answers, flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])

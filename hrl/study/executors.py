"""Where a sweep's jobs run. Each executor yields a job when it has ended, for whatever reason."""

import abc
import subprocess
import time
from collections.abc import Callable, Generator, Mapping
from pathlib import Path
from typing import Any

from hrl.core import machine
from hrl.core.errors import InputError, describe, unknown
from hrl.envs.backends import actors
from hrl.study.job import Job

Check = Callable[[], None]
"""Called while waiting. It raises to stop the sweep."""


class Executor(abc.ABC):
    """Checks its options when it is made, which is before any run starts."""

    known: tuple[str, ...] = ()

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = dict(options)
        for key in options:
            if key not in self.known:
                raise InputError(unknown("executor option", key, self.known))

    @abc.abstractmethod
    def execute(self, jobs: list[Job], out: Path, check: Check) -> Generator[Job, None, None]:
        """When it is left early, it stops the jobs that are under way."""


class Local(Executor):
    """As many at once as there are cores for."""

    known = ("cores",)

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self.cores = options.get("cores", machine.cores())
        if type(self.cores) is not int or self.cores < 1:
            raise InputError(f"cores must be a whole number from 1 up, not {self.cores!r}.")

    def execute(self, jobs: list[Job], out: Path, check: Check) -> Generator[Job, None, None]:
        waiting, running = list(jobs), dict[Job, subprocess.Popen[bytes]]()
        try:
            while waiting or running:
                check()
                free = self.cores - sum(job.cores for job in running)
                if waiting and (waiting[0].cores <= free or not running):
                    job = waiting.pop(0)
                    running[job] = job.start()
                    continue
                time.sleep(0.1)
                for job in [job for job, process in running.items() if process.poll() is not None]:
                    job.ended(running.pop(job).returncode)
                    yield job
        finally:
            for process in running.values():
                process.terminate()
            for process in running.values():
                process.wait()


class Ray(Executor):
    """A task for each run. One whose node is lost is tried again, and resumes."""

    known = ("address", "gpus")

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self.gpus = options.get("gpus", 0)
        if type(self.gpus) not in (int, float) or self.gpus < 0:
            raise InputError(f"gpus must be a number from 0 up, not {self.gpus!r}.")
        actors.require()

    def execute(self, jobs: list[Job], out: Path, check: Check) -> Generator[Job, None, None]:
        with actors.cluster(self.options.get("address")) as ray:
            nodes = [node["Resources"] for node in ray.nodes()]
            most = max(node.get("CPU", 0) for node in nodes) or float("inf")
            if self.gpus and not self.options.get("address") and not any("GPU" in x for x in nodes):
                raise InputError("Ray finds no GPU here. Drop the option `gpus`.")
            task = ray.remote(num_gpus=self.gpus)(_run)
            owed = {task.options(num_cpus=min(job.cores, most)).remote(job): job for job in jobs}
            try:
                while owed:
                    check()
                    for ended in ray.wait(list(owed), timeout=0.2)[0]:
                        try:
                            ray.get(ended)
                        except ray.exceptions.RayError as error:
                            owed[ended].fail(describe(getattr(error, "cause", None) or error))
                        yield owed.pop(ended)
            finally:
                for reference in owed:
                    ray.cancel(reference)
                if owed:
                    ray.wait(list(owed), num_returns=len(owed), timeout=60)


def _run(job: Job) -> int:
    return job.run()

"""Running a sweep's jobs on this machine or on a Ray cluster."""

import abc
import dataclasses
import logging
import math
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from typing import Any

import torch

from hrl.config.resolve import Overrides, read_overrides
from hrl.core import machine
from hrl.core.errors import InputError, describe, unknown
from hrl.envs.backends import actors
from hrl.study.failures import SCHEDULER
from hrl.study.job import Job

Check = Callable[[], None]
"""A function that an executor calls while it waits. It raises to stop the sweep."""
CLUSTER_CAPACITY = 8
"""The default number of runs that a search keeps on a cluster at once."""
log = logging.getLogger("hrl")


class Executor(abc.ABC):
    """Runs jobs somewhere. It checks its options when it is made, before any run starts."""

    option_names: tuple[str, ...] = ()
    """The names of its options, besides `runs_per_gpu`, which every executor takes."""
    runs_per_gpu: int | None = None

    def __init__(self, options: Overrides) -> None:
        self.options = dict(read_overrides(options))
        for key in self.options:
            if key not in (known := (*self.option_names, "runs_per_gpu")):
                raise InputError(unknown("executor option", key, known))
        self.runs_per_gpu = self.count("runs_per_gpu")

    def count(self, key: str) -> int | None:
        """Return an option that must be a positive whole number, or None if it is not given."""
        value = self.options.get(key)
        if value is not None and (type(value) is not int or value < 1):
            raise InputError(f"{key} must be a whole number from 1 up, not {value!r}.")
        return value

    def check_devices(self, devices: Iterable[str]) -> None:
        if self.runs_per_gpu and set(devices) == {"cpu"}:
            raise InputError("runs_per_gpu needs runs on a GPU. Add device=cuda, or drop it.")

    def needs_gpu(self, job: Job) -> bool:
        """Tell whether to ask a cluster for a GPU: on `cuda`, and with `runs_per_gpu` on `auto`."""
        return job.device.startswith(("cuda", "auto") if self.runs_per_gpu else "cuda")

    def capacity(self, cores: int) -> int:
        """Return how many runs of this many cores each are worth starting at once."""
        return CLUSTER_CAPACITY

    @abc.abstractmethod
    def execute(self, jobs: list[Job], out: Path, check: Check) -> Generator[Job, None, None]:
        """Yield each job once it has ended, for any reason. Closing this stops the other jobs.

        The caller may append to `jobs` whenever it is given one. Those are run too.
        """


class Local(Executor):
    """Runs as many jobs at once as there are cores for, and spreads them over the GPUs."""

    option_names = ("cores",)

    def __init__(self, options: Overrides) -> None:
        super().__init__(options)
        self.cores = self.count("cores") or machine.cores()

    def capacity(self, cores: int) -> int:
        return max(self.cores // cores, 1)

    def execute(self, jobs: list[Job], out: Path, check: Check) -> Generator[Job, None, None]:
        waiting, running = list(jobs), dict[Job, subprocess.Popen[bytes]]()
        taken = len(jobs)
        try:
            while waiting or running or taken < len(jobs):
                check()
                waiting, taken = waiting + jobs[taken:], len(jobs)
                if (job := self._next(waiting, list(running))) is not None:
                    running[job] = job.start()
                    continue
                time.sleep(0.1)
                for job in [job for job, process in running.items() if process.poll() is not None]:
                    job.record_exit(running.pop(job).returncode)
                    yield job
        finally:
            for process in running.values():
                process.terminate()
            for process in running.values():
                process.wait()

    def _next(self, waiting: list[Job], running: list[Job]) -> Job | None:
        """Take from `waiting` the first job that can start now, with its GPU chosen."""
        free, load = self.cores - sum(x.cores for x in running), Counter(x.gpu for x in running)
        gpus = range(torch.cuda.device_count())
        for position, job in enumerate(waiting):
            gpu = None
            if job.device != "cpu" and gpus:
                named = job.device.partition(":")[2]
                gpu = int(named) if named else min(gpus, key=load.__getitem__)
                if load[gpu] >= (self.runs_per_gpu or math.inf):
                    continue  # a later job may need another GPU, or none
            if job.cores > free and running:
                return None
            return dataclasses.replace(waiting.pop(position), gpu=gpu)
        return None


class Ray(Executor):
    """Runs each job as a Ray task. A task whose node is lost is tried again, and resumes."""

    option_names = ("address", "gpus")

    def __init__(self, options: Overrides) -> None:
        super().__init__(options)
        self.gpus = self.options.get("gpus")
        if self.gpus is not None:
            if type(self.gpus) not in (int, float) or not 0 <= self.gpus < math.inf:
                raise InputError(f"gpus must be a number from 0 up, not {self.gpus!r}.")
            if self.runs_per_gpu:
                raise InputError("gpus and runs_per_gpu both set a run's share. Drop one of them.")
        actors.require()

    def execute(self, jobs: list[Job], out: Path, check: Check) -> Generator[Job, None, None]:
        with actors.cluster(self.options.get("address")) as ray:
            task, pending, taken = ray.remote(lambda job: job.run()), dict[Any, Job](), 0
            try:
                while pending or taken < len(jobs):
                    check()
                    if new := jobs[taken:]:
                        taken += len(new)
                        for job, resources in self._resources(new, ray).items():
                            pending[task.options(**resources).remote(job)] = job
                    for ended in ray.wait(list(pending), timeout=0.2)[0]:
                        try:
                            ray.get(ended)
                        except ray.exceptions.RayError as error:
                            cause = describe(getattr(error, "cause", None) or error)
                            pending[ended].fail(f"{SCHEDULER} {cause}")
                        yield pending.pop(ended)
            finally:
                for reference in pending:
                    ray.cancel(reference)
                if pending:
                    ray.wait(list(pending), num_returns=len(pending), timeout=60)

    def _resources(self, jobs: list[Job], ray: Any) -> dict[Job, dict[str, float]]:
        """Return the CPUs and GPUs that each job's Ray task reserves."""
        share = max(10_000 // (self.runs_per_gpu or 1), 1) / 10_000  # Ray counts in these steps
        gpus = {
            job: share * self.needs_gpu(job) if self.gpus is None else self.gpus for job in jobs
        }
        nodes = [node["Resources"] for node in ray.nodes()]
        most = max(node.get("CPU", 0) for node in nodes) or math.inf
        if any(gpus.values()) and not any("GPU" in node for node in nodes):
            if not self.options.get("address"):
                raise InputError("Ray finds no GPU here. Use device=cpu, without `gpus`.")
            log.warning("the Ray cluster has no GPU now. Runs that need one will wait.")
        return {job: {"num_cpus": min(job.cores, most), "num_gpus": gpus[job]} for job in jobs}

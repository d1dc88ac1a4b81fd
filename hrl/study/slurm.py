"""Sweeps as a Slurm job array, through submitit."""

import contextlib
import getpass
import shutil
import subprocess
import time
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any

from hrl.core import machine
from hrl.core.errors import InputError, describe
from hrl.study.executors import Check, Executor
from hrl.study.job import STOPPED, Job
from hrl.study.status import status_of

DEFAULTS = {"time": 24 * 60, "job_name": "hrl", "signal_delay_s": 120}
LOGS, MOST_TIMEOUTS = ".slurm", 50
TO_BE_KILLED = 120.0


def _submitit() -> Any:
    return machine.extra("slurm", "submitit", "--executor slurm")


class Task:
    """What runs on the node. Before its time is up, it saves the run and asks to be requeued."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.process: subprocess.Popen[bytes] | None = None

    def __call__(self) -> int:
        self.process = process = self.job.start()
        while (status := process.poll()) is None:  # `wait` holds a lock that `checkpoint` needs
            time.sleep(0.2)
        self.job.ended(status)
        if status in STOPPED:  # pre-empted: a job that ended by itself would not be requeued
            time.sleep(TO_BE_KILLED)
        return status

    def checkpoint(self) -> Any:
        if (process := self.process) is not None:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(TO_BE_KILLED)
        return _submitit().helpers.DelayedSubmission(Task(self.job))


class Slurm(Executor):
    """Its options are submitit's: `partition`, `time` in minutes, `mem`, `gres`, and so on."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.known = tuple(sorted(_submitit().SlurmExecutor._valid_parameters()))
        super().__init__(options)
        if type(self.options.get("time", 1)) is not int:
            raise InputError(f"time must be whole minutes, such as 240, not {options['time']!r}.")
        if shutil.which("sbatch") is None:
            raise InputError("there is no sbatch here. Run this on a login node of the cluster.")

    def execute(self, jobs: list[Job], out: Path, check: Check) -> Generator[Job, None, None]:
        """Jobs that an earlier launch left in the queue are waited for, not sent again."""
        queued, ids = _queued() or set(), dict[str, Job]()
        for job in jobs:
            with contextlib.suppress(OSError):
                if (earlier := job.member.job_file.read_text()) in queued:
                    ids[earlier] = job
        ids |= self._submit([job for job in jobs if job not in ids.values()], out)
        began = time.monotonic()
        try:
            while ids:
                for _ in range(int(min(10 + time.monotonic() - began, 150))):  # ever more rarely
                    check()
                    time.sleep(0.2)
                if (now := _queued()) is not None:
                    for ended in [number for number in ids if number not in now]:
                        job = ids.pop(ended)
                        if status_of(job.member).state == "waiting":
                            job.fail(f"job {ended} ended before it trained. See {out / LOGS}.")
                        yield job
        finally:
            if ids:
                subprocess.run(["scancel", *ids], check=False)

    def _submit(self, jobs: list[Job], out: Path) -> dict[str, Job]:
        if not jobs:
            return {}
        submitit = _submitit()
        folder = out / LOGS
        executor = submitit.SlurmExecutor(folder, max_num_timeout=MOST_TIMEOUTS)
        more = {"requeue": True, **self.options.get("additional_parameters", {})}
        cores = {"cpus_per_task": max(job.cores for job in jobs)}
        executor.update_parameters(
            **DEFAULTS | cores | self.options | {"additional_parameters": more}
        )
        try:
            sent = executor.submit_array([Task(job) for job in jobs])
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"Slurm refused the jobs: {describe(error)} Check --option.") from None
        for job, submitted in zip(jobs, sent, strict=True):
            job.member.job_file.write_text(submitted.job_id)
        return {submitted.job_id: job for job, submitted in zip(jobs, sent, strict=True)}


def _queued() -> set[str] | None:
    """This user's jobs, or None while Slurm does not answer."""
    command = [
        "squeue",
        "--noheader",
        "--array",
        "--all",
        "--format=%i",
        f"--user={getpass.getuser()}",
    ]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    return set(answer.stdout.split()) if answer.returncode == 0 else None

"""Running a sweep's jobs as Slurm job arrays, through submitit."""

import contextlib
import getpass
import hashlib
import itertools
import logging
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import Any

from hrl.config.resolve import Overrides, read_overrides
from hrl.core import machine
from hrl.core.errors import InputError, describe
from hrl.study.executors import Check, Executor
from hrl.study.job import STOPPED, Job
from hrl.study.status import status_of

DEFAULTS = {"time": 24 * 60, "job_name": "hrl", "signal_delay_s": 120}
ARRAY_SIZE = 1000
"""The most tasks in one array, unless the cluster allows fewer. Slurm's default limit is 1001."""
LOGS, MOST_TIMEOUTS = ".slurm", 50
TO_BE_KILLED = 120.0
log = logging.getLogger("hrl")


def _submitit() -> Any:
    return machine.extra("slurm", "submitit", "--executor slurm")


class Task:
    """What one Slurm job runs on its node: one run, or several that share a GPU."""

    def __init__(self, jobs: list[Job]) -> None:
        self.jobs = jobs
        self.processes: list[subprocess.Popen[bytes]] = []

    def __call__(self) -> list[int]:
        for job in self.jobs:
            self.processes.append(job.start())
        running = dict(zip(self.jobs, self.processes, strict=True))
        while running:
            time.sleep(0.2)  # `wait` would hold a lock that `checkpoint` needs
            for job in [job for job, process in running.items() if process.poll() is not None]:
                job.ended(running.pop(job).returncode)
        statuses = [process.returncode for process in self.processes]
        if set(statuses) & set(STOPPED):  # pre-empted: a job that ends by itself is not requeued
            time.sleep(TO_BE_KILLED)
        return statuses

    def checkpoint(self) -> Any:
        """submitit calls this before time is up. It saves the runs, and asks for a requeue."""
        for process in self.processes:
            process.terminate()
        deadline = time.monotonic() + TO_BE_KILLED
        for process in self.processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
        return _submitit().helpers.DelayedSubmission(Task(self.jobs))


class Slurm(Executor):
    """Its options are submitit's: `partition`, `time` in minutes, `mem`, `gres`, and so on."""

    def __init__(self, options: Overrides) -> None:
        self.known = tuple(sorted(_submitit().SlurmExecutor._valid_parameters()))
        options = options if isinstance(options, Mapping | str) else list(options)  # read twice
        super().__init__(options)
        if type(self.options.get("time", 1)) is not int:
            raise InputError(
                f"time must be whole minutes, such as 240, not {self.options['time']!r}."
            )
        self.count("array_parallelism")
        self.parameters = _parameters(read_overrides(options))
        if shutil.which("sbatch") is None:
            raise InputError("there is no sbatch here. Run this on a login node of the cluster.")

    def execute(self, jobs: list[Job], out: Path, check: Check) -> Generator[Job, None, None]:
        ids, taken = dict[str, list[Job]](), 0
        began, logs = time.monotonic(), _log_folder(out)
        try:
            while ids or taken < len(jobs):
                if new := jobs[taken:]:
                    taken += len(new)
                    yield from self._send(new, ids, logs, check)
                    continue
                for _ in range(int(min(10 + time.monotonic() - began, 150))):  # ever more rarely
                    check()
                    time.sleep(0.2)
                now = _queued()
                for ended in [number for number in ids if now is not None and number not in now]:
                    for job in ids.pop(ended):
                        if status_of(job.member).state == "waiting":
                            job.fail(f"job {ended} ended before it trained. See {out / LOGS}.")
                        yield job
        finally:
            if ids:
                subprocess.run(["scancel", *ids], check=False)
            elif logs != out / LOGS:
                logs.unlink()

    def _send(
        self, jobs: list[Job], ids: dict[str, list[Job]], logs: Path, check: Check
    ) -> Iterator[Job]:
        """Queue `jobs` and add them to `ids`, by job id. Yield those that Slurm refuses.

        Jobs that an earlier launch left in the queue are added, and not sent again.
        """
        queued, new = _queued() or set(), []
        for job in jobs:
            file = job.member.job_file
            if file.is_file() and (earlier := file.read_text()) in queued:
                ids.setdefault(earlier, []).append(job)
            else:
                new.append(job)
        for tasks, parameters in self._arrays(new):
            check()
            try:
                ids |= _submit(tasks, parameters, logs)
            except InputError as error:
                if not ids:
                    raise
                for job in itertools.chain(*tasks):  # perhaps the user's queue is full
                    job.fail(str(error))
                    yield job

    def _arrays(self, jobs: list[Job]) -> Iterator[tuple[list[list[Job]], dict[str, Any]]]:
        """The job arrays to send: the runs of each task, and the parameters for submitit."""
        if not jobs:
            return
        on_gpu, size = self.on_gpu(jobs), _array_size()
        gpu_tasks = _groups([job for job in jobs if job in on_gpu], self.runs_per_gpu or 1)
        cpu_tasks = [[job] for job in jobs if job not in on_gpu]
        arrays = _groups(gpu_tasks, size) + _groups(cpu_tasks, size)
        for tasks in arrays:
            parameters: dict[str, Any] = DEFAULTS | self.parameters
            if "cpus_per_gpu" not in parameters:
                cores = max(sum(job.cores for job in task) for task in tasks)
                parameters.setdefault("cpus_per_task", cores)
            if "array_parallelism" in parameters:  # Slurm applies it to each array
                parameters["array_parallelism"] = (
                    parameters["array_parallelism"] // len(arrays) or 1
                )
            if tasks[0][0] in on_gpu:
                parameters = _with_gpu(parameters)
            yield tasks, parameters


def _parameters(options: list[tuple[str, Any]]) -> dict[str, Any]:
    """The user's options in the types that submitit takes. Those that are lists add up."""
    found: dict[str, Any] = {"additional_parameters": {"requeue": True}}
    for key, value in options:
        if key == "runs_per_gpu" or value is None or (value is False and key != "use_srun"):
            continue
        if key == "additional_parameters":
            if not isinstance(value, Mapping):
                raise InputError(f"{key} maps sbatch's flags to values, such as {{nice: 10}}.")
            found[key] |= value
        elif key in ("setup", "teardown", "srun_args"):
            if not isinstance(value, list | tuple):
                try:
                    value = shlex.split(str(value)) if key == "srun_args" else [value]
                except ValueError as error:
                    raise InputError(f"cannot read {key}: {error}.") from None
            found[key] = [*found.get(key, ()), *map(str, value)]
        else:
            found[key] = value
    return found


def _with_gpu(parameters: dict[str, Any]) -> dict[str, Any]:
    """Ask for one GPU, unless the parameters already ask for some."""
    flags = parameters | parameters["additional_parameters"]
    gres = str(flags.get("gres", ""))
    if "gpu" in gres or any("gpus" in re.split("[-_]", flag) for flag in flags):
        return parameters
    more = {**parameters["additional_parameters"], "gres": f"{gres},gpu:1".lstrip(",")}
    return parameters | {"additional_parameters": more}


def _submit(tasks: list[list[Job]], parameters: dict[str, Any], logs: Path) -> dict[str, list[Job]]:
    """Send one array, and return each task's runs by its job id."""
    submitit = _submitit()
    executor = submitit.SlurmExecutor(logs, max_num_timeout=MOST_TIMEOUTS)
    executor.update_parameters(**parameters)
    try:
        sent = executor.submit_array([Task(jobs) for jobs in tasks])
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"Slurm refused the jobs: {describe(error)} Check --option.") from None
    ids = {submitted.job_id: jobs for submitted, jobs in zip(sent, tasks, strict=True)}
    for number, jobs in ids.items():
        for job in jobs:
            job.member.job_file.write_text(number)
    return ids


def _log_folder(out: Path) -> Path:
    """A path to the folder of Slurm's logs that has no `%` in it.

    Slurm and submitit both take `%` for a placeholder, and submitit has no escape for it. So such
    a folder is reached by a link, which lies in its nearest parent with no `%`.
    """
    (logs := out / LOGS).mkdir(exist_ok=True)
    if "%" not in str(out):
        return logs
    parent = next(parent for parent in out.parents if "%" not in str(parent))
    link = parent / f"{LOGS}-{hashlib.sha256(bytes(out)).hexdigest()[:8]}"
    try:
        if not link.is_symlink():
            link.symlink_to(logs)
    except OSError as error:
        raise InputError(
            f"Slurm cannot log to a path with a %, and hrl cannot make the link {link} "
            f"({error.strerror}). Choose an --out with no %."
        ) from None
    return link


def _groups(items: list[Any], size: int) -> list[list[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _array_size() -> int:
    """The most tasks that this cluster takes in one array."""
    limits = re.findall(
        r"(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", _ask("scontrol", "show", "config") or ""
    )
    return min([ARRAY_SIZE, *map(int, limits)]) or 1  # 0 means that arrays are turned off


def _queued() -> set[str] | None:
    """The ids of this user's jobs, or None while Slurm does not answer."""
    flags = ("--noheader", "--array", "--all", "--format=%i", f"--user={getpass.getuser()}")
    answer = _ask("squeue", *flags)
    return None if answer is None else set(answer.split())


def _ask(*command: str) -> str | None:
    """The output of one of Slurm's commands, or None if it failed."""
    with contextlib.suppress(FileNotFoundError, subprocess.CalledProcessError):
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return None

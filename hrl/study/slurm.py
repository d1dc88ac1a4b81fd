"""Running a sweep's jobs as Slurm job arrays, through submitit."""

import contextlib
import getpass
import hashlib
import itertools
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import Any

from hrl.config.resolve import Overrides, read_overrides
from hrl.core import machine
from hrl.core.errors import InputError, describe
from hrl.study.executors import Check, Executor
from hrl.study.failures import SCHEDULER
from hrl.study.job import STOPPED, Job
from hrl.study.status import status_of

DEFAULTS = {"time": 24 * 60, "job_name": "hrl", "signal_delay_s": 120}
ARRAY_SIZE = 1000
"""The most jobs in one array, unless the cluster allows fewer. Slurm's default limit is 1001."""
LOGS, MAX_REQUEUES = ".slurm", 50
KILL_DELAY = 120.0
"""The seconds that Slurm may take to kill a job after it has signalled it."""
FORWARD_SIGNAL = """forward_signal() {{
  trap 'kill -s {signal} $!' {signal}
  "$@" &
  while kill -0 $! 2>/dev/null; do wait $!; done
  wait $!
}}"""
"""A shell function that runs a command, and passes Slurm's warning of the time limit on to it."""


def _submitit() -> Any:
    return machine.extra("slurm", "submitit", "--executor slurm")


class JobGroup:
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
                job.record_exit(running.pop(job).returncode)
        statuses = [process.returncode for process in self.processes]
        if set(statuses) & set(STOPPED):  # pre-empted: a job that ends by itself is not requeued
            time.sleep(KILL_DELAY)
        return statuses

    def checkpoint(self) -> Any:
        """Save the runs and ask for a requeue. submitit calls this before the time is up."""
        for process in self.processes:
            process.terminate()
        deadline = time.monotonic() + KILL_DELAY
        for process in self.processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
        return _submitit().helpers.DelayedSubmission(JobGroup(self.jobs))


class Slurm(Executor):
    """Sends job arrays. Its options are submitit's: `partition`, `time`, `mem` and so on."""

    def __init__(self, options: Overrides) -> None:
        self.option_names = tuple(sorted(_submitit().SlurmExecutor._valid_parameters()))
        options = options if isinstance(options, Mapping | str) else list(options)  # read twice
        super().__init__(options)
        if type(self.options.get("time", 1)) is not int:
            raise InputError(f"time must be whole minutes, as in 240, not {self.options['time']}.")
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
                            job.fail(f"{SCHEDULER} job {ended} never trained. See {out / LOGS}.")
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
        for groups, parameters in self._arrays(new):
            check()
            try:
                ids |= _submit(groups, parameters, logs)
            except InputError as error:
                if not ids:
                    raise
                for job in itertools.chain(*groups):  # perhaps the user's queue is full
                    job.fail(f"{SCHEDULER} {error}")
                    yield job

    def _arrays(self, jobs: list[Job]) -> Iterator[tuple[list[list[Job]], dict[str, Any]]]:
        """Yield each array to send: the runs of each of its jobs, and submitit's parameters."""
        if not jobs:
            return
        on_gpu = _chunks(list(filter(self.needs_gpu, jobs)), self.runs_per_gpu or 1)
        on_cpu, size = [[job] for job in jobs if not self.needs_gpu(job)], _array_size()
        arrays = _chunks(on_gpu, size) + _chunks(on_cpu, size)
        for groups in arrays:
            parameters: dict[str, Any] = DEFAULTS | self.parameters
            if "cpus_per_gpu" not in parameters:
                cores = max(sum(job.cores for job in group) for group in groups)
                parameters.setdefault("cpus_per_task", cores)
            if limit := parameters.get("array_parallelism"):  # Slurm applies it to each array
                parameters["array_parallelism"] = limit // len(arrays) or 1
            yield groups, _with_gpu(parameters) if self.needs_gpu(groups[0][0]) else parameters


def _parameters(options: list[tuple[str, Any]]) -> dict[str, Any]:
    """Convert the user's options to the types that submitit takes. Repeated lists add up."""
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


def _submit(
    groups: list[list[Job]], parameters: dict[str, Any], logs: Path
) -> dict[str, list[Job]]:
    """Send one array, and return the runs of each of its jobs by job id."""
    submitit, python = _submitit(), shlex.quote(sys.executable)
    if parameters.get("use_srun") is False:
        # Slurm signals only job steps, and without srun there is none. `B:` signals the script.
        name = submitit.JobEnvironment.USR_SIG
        flags = {"signal": f"B:{name}@{parameters['signal_delay_s']}"}
        parameters["additional_parameters"] = flags | parameters["additional_parameters"]
        parameters["setup"] = [*parameters.get("setup", ()), FORWARD_SIGNAL.format(signal=name)]
        python = f"forward_signal {python}"
    executor = submitit.SlurmExecutor(logs, max_num_timeout=MAX_REQUEUES, python=python)
    executor.update_parameters(**parameters)
    try:
        sent = executor.submit_array([JobGroup(jobs) for jobs in groups])
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"Slurm refused the jobs: {describe(error)} Check --option.") from None
    ids = {submitted.job_id: jobs for submitted, jobs in zip(sent, groups, strict=True)}
    for number, jobs in ids.items():
        for job in jobs:
            job.member.job_file.write_text(number)
    return ids


def _log_folder(out: Path) -> Path:
    """Return a path without `%` to the folder of Slurm's logs.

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


def _chunks(items: list[Any], size: int) -> list[list[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _array_size() -> int:
    """Return the most jobs that this cluster takes in one array."""
    config = _ask("scontrol", "show", "config") or ""
    limits = re.findall(r"(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", config)
    return min([ARRAY_SIZE, *map(int, limits)]) or 1  # 0 means that arrays are turned off


def _queued() -> set[str] | None:
    """Return the ids of this user's jobs, or None while Slurm does not answer."""
    flags = ("--noheader", "--array", "--all", "--format=%i", f"--user={getpass.getuser()}")
    answer = _ask("squeue", *flags)
    return None if answer is None else set(answer.split())


def _ask(*command: str) -> str | None:
    """Return the output of one of Slurm's commands, or None if it failed."""
    with contextlib.suppress(FileNotFoundError, subprocess.CalledProcessError):
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return None
